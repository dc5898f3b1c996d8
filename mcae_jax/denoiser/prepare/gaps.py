"""Cells that are missing or were clipped, as the linear model sees them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import norm, truncnorm

from mcae_jax.denoiser.axes import Axes
from mcae_jax.denoiser.noise.kinds import Shared
from mcae_jax.denoiser.noise.model import NoiseModel

# Enough for rows that have lost half of their cells.
FILL_ITERATIONS = 60
# Below 1, so that a row with fewer cells than axes still has one likeliest filling.
LARGEST_GAIN = 1 - 1e-5


def fill(axes: Axes, rows: np.ndarray) -> np.ndarray:
    """The rows with each NaN replaced by its mean given the rest of its row."""
    filled, holed = rows.astype(np.float64), np.isnan(rows).any(axis=1)
    gaps = np.isnan(rows[holed])
    centred = np.where(gaps, 0, rows[holed] - axes.mean)
    centred = _likeliest(partial(precision_times, axes), centred, gaps)
    filled[holed] = np.where(gaps, centred + axes.mean, rows[holed])
    return filled


def whitened_past_gaps(noise: NoiseModel, axes: Axes, centred: np.ndarray) -> np.ndarray:
    """With shared noise, what is new in the cell after a gap is measured from the gap's filling."""
    rows, holed = noise.whiten(centred), np.isnan(centred).any(axis=1)
    if isinstance(kind := noise.kind, Shared) and holed.any():
        gaps, mean = np.isnan(centred[holed]), noise.unwhiten(axes.mean)

        def precision(offsets: np.ndarray) -> np.ndarray:
            return kind.transposed(precision_times(axes, noise.whiten(offsets)) / noise.unit)

        offsets = _likeliest(precision, np.where(gaps, 0, centred[holed] - mean), gaps)
        rows[holed] = np.where(gaps, np.nan, noise.whiten(mean + offsets))
    return rows


def _likeliest(
    precision: Callable[[np.ndarray], np.ndarray], centred: np.ndarray, gaps: np.ndarray
) -> np.ndarray:
    """Conjugate gradients with a step size per row, so that no row depends on another."""
    residual = direction = -precision(centred) * gaps
    size = start = _row_dot(residual, residual)
    for _ in range(FILL_ITERATIONS):
        active = size > 1e-12 * start
        if not active.any():
            break
        image = precision(direction) * gaps
        step = active * size / np.where(active, _row_dot(direction, image), 1)
        centred, residual = centred + step * direction, residual - step * image
        before, size = size, _row_dot(residual, residual)
        direction = residual + active * size / np.where(active, before, 1) * direction
    return centred


def draw_fill(axes: Axes, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Like `fill`, but a random draw, so that a filled cell is as noisy as a measured one."""
    gains = axes.gains.clip(max=LARGEST_GAIN)
    signal = random.normal(size=(len(rows), len(gains))) * np.sqrt(gains / (1 - gains))
    sample = signal @ axes.vectors.T + random.normal(size=rows.shape)
    return np.where(np.isnan(rows), sample + fill(axes, rows - sample), rows)


def clipped_sides(rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """−1 for a cell on the lower limit, 1 on the upper one and 0 elsewhere."""
    return (rows == limits[1]).astype(np.int8) - (rows == limits[0])


def unclip(
    rows: np.ndarray,
    sides: np.ndarray,
    clean: np.ndarray,
    random: np.random.Generator | None = None,
) -> np.ndarray:
    """What clipped cells held before, given an estimate of `clean`: a draw, or else the mean."""
    cells = sides != 0
    beyond = (sides[cells] * (rows[cells] - clean[cells])).clip(0, 30)
    if random is None:
        noise = np.exp(norm.logpdf(beyond) - norm.logsf(beyond))
    else:
        noise = truncnorm.rvs(beyond, np.inf, random_state=random)
    restored = rows.copy()
    restored[cells] += sides[cells] * (noise - beyond)
    return restored


def precision_times(axes: Axes, centred: np.ndarray) -> np.ndarray:
    return centred - (centred @ axes.vectors * axes.gains.clip(max=LARGEST_GAIN)) @ axes.vectors.T


def _row_dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sum(a * b, axis=1, keepdims=True)
