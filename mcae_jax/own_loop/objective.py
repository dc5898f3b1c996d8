"""Fits the parts of an `Objective` to the rows."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.inputs import (
    by_name,
    distinct_sample,
)
from mcae_jax.denoiser.models.manifold.charts import LANDMARKS
from mcae_jax.denoiser.models.manifold.search import LOW_DIMENSION
from mcae_jax.losses.alpha import auto_alpha
from mcae_jax.losses.objective import Chart, Objective, Subspace
from mcae_jax.noise.axes import fit_axes, spectrum
from mcae_jax.noise.spectral import SMALLEST_SHARE
from mcae_jax.own_loop.noise import given_levels, measured_levels
from mcae_jax.own_loop.rows import check_dimension, flat_rows, sampled_rows
from mcae_jax.own_loop.start import chart_codes, linearly_denoised

# Each curvature point costs a decoder pass for every latent dimension, and more points gain little.
JACOBIAN_COLUMNS, MOST_POINTS = 256, 8
# This power of a Wiener filter's gains. The whole filter would flatten the manifold's weaker bends.
SHRINKAGE = 1 / 3
# Of a level of noise. Weak signal makes a measured one up to this much too high.
SURE_SHARE = 0.92
# Of the noise left in the targets, which is all that flattening can remove. A curvature that the
# network cannot shed, such as a sigmoid output's, then has little pull on the fit.
KNEE_SHARE = 0.05
# Rows are matched to a chart's landmarks along this many principal axes.
CHART_AXES = 32


def mcae_objective(
    rows: ArrayLike,
    latent_dim: int,
    *,
    noise: ArrayLike | None = None,
    alpha: float | None = None,
) -> Objective:
    """The whole loss of an autoencoder for these rows, with nothing to tune. Call it outside `jit`.

    The result is the pure function `objective(encode, decode, batch, key, step=step)`, which
    returns the loss and a dict of its terms. `encode` and `decode` take one sample, and `step`
    counts from 0. It is also a pytree, with the attributes `noise` and `alpha`.

    The targets are the batch projected onto the principal components that stand out from the noise,
    and the inputs are the targets with fresh noise. The decoder's curvature is penalised at a few
    points of every fourth step, with a bounded gradient. For up to four dimensions, the first 500
    steps also pull the encoder towards the coordinates from `warm_start`.

    Args:
        rows: all the training rows, without gaps, in the units of the batches.
        latent_dim: the manifold's dimension.
        noise: the standard deviation of their noise, as one number or one per value of a sample. By
            default it comes from `estimate_noise`.
        alpha: the weight of curvature. By default it comes from `auto_alpha` for the targets, and
            is 0 if the rows give no evidence of noise.

    Examples:
        >>> noise = np.random.default_rng(0).normal(0, 0.1, (500, 20))
        >>> rows = np.linspace(0, 1, 500)[:, None] + noise
        >>> round(float(mcae_objective(rows, 1).noise.mean()), 2)
        0.1
    """
    if alpha is not None and not (_is_a_number(alpha) and 0 <= alpha < np.inf):
        raise InputError(f"alpha must be a number, 0 or more, not {alpha!r}")
    noise, count, sample = by_name(noise, rows), *sampled_rows(rows)
    flat, shape = flat_rows(sample, True)
    flat = flat[distinct_sample(flat)]
    check_dimension(latent_dim, flat)
    levels, is_shown = measured_levels(flat) if noise is None else (given_levels(noise, flat), True)
    # Fresh noise is a regulariser, so an upper bound will do. But targets lose only sure noise.
    sure = SURE_SHARE * levels * is_shown
    subspace = _signal_subspace(flat, sure, latent_dim)
    targets = np.asarray(subspace(flat), float) if subspace else flat
    variance = targets.var(axis=0).sum()
    # α goes as a length to the fourth power, which float32 could not hold on the way.
    size = variance**0.5
    usual = float(auto_alpha((targets - targets.mean(axis=0)) / size, sure / size))
    usual *= variance**2 * len(sample) / count
    alpha = usual if alpha is None else float(alpha)
    if max(alpha, variance) > np.finfo(np.float32).max:
        raise InputError("the rows are too large for a loss in float32; scale them to about 1")
    # In proportion to α, so that a given α weighs the same penalty.
    knee = KNEE_SHARE * _noise_left(subspace, sure) * alpha / usual if alpha * usual else variance
    is_charted = latent_dim <= LOW_DIMENSION
    objective = Objective(
        noise=levels.reshape(shape),
        alpha=np.float64(alpha),
        variance=variance,
        knee=min(knee, variance),
        explained=explained_share(targets, latent_dim),
        subspace=subspace,
        chart=_chart(targets, flat, levels * is_shown, latent_dim) if is_charted else None,
        points=min(max(JACOBIAN_COLUMNS // latent_dim, 1), MOST_POINTS),
    )
    return jax.tree.map(np.asarray, objective)


def explained_share(rows: np.ndarray, latent_dim: int) -> np.float64:
    """Of the variance of flat rows, by PCA."""
    variances = spectrum(rows - rows.mean(axis=0))[0]
    return np.float64(variances[:latent_dim].sum() / (variances.sum() or 1))


def _is_a_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"


def _signal_subspace(flat: np.ndarray, levels: np.ndarray, latent_dim: int) -> Subspace | None:
    noisy = (levels > 0) & (np.ptp(flat, axis=0) > 0)
    if noisy.sum() <= latent_dim:
        return None
    unit = np.where(noisy, np.maximum(levels, SMALLEST_SHARE * flat.std(axis=0)), 1)
    axes = fit_axes((flat / unit)[:, noisy])
    rank = min(max(axes.rank, latent_dim + 1), axes.vectors.shape[1])
    gains = np.where(axes.gains > 0, axes.gains**SHRINKAGE, 1)[:rank]
    vectors = np.zeros((len(noisy), rank))
    vectors[noisy] = axes.vectors[:, :rank]
    return Subspace(flat.mean(axis=0), unit, vectors, gains, noisy)


def _noise_left(subspace: Subspace | None, levels: np.ndarray) -> np.float64:
    """The summed variance of the targets' noise."""
    if subspace is None:
        return np.sum(levels**2)
    return subspace.unit**2 @ subspace.axes**2 @ subspace.gains**2


def _chart(targets: np.ndarray, flat: np.ndarray, levels: np.ndarray, latent_dim: int) -> Chart:
    """The codes come from the whole Wiener filter, since any noise can short-circuit the graph."""
    mean, ids = targets.mean(axis=0), sample_ids(len(targets), LANDMARKS)
    landmarks, charted = targets[ids] - mean, linearly_denoised(flat, levels, latent_dim)[0]
    axes = spectrum(landmarks)[1][:, :CHART_AXES]
    return Chart(mean, axes, landmarks @ axes, chart_codes(charted[ids], latent_dim))
