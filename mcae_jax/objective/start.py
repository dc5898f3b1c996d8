"""A first chart of the manifold, which does not fold it."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from mcae_jax.core.arrays.rows import MOST_ROWS, by_name, distinct_sample, float_type
from mcae_jax.core.limits import MOST_COLUMNS, check_limit
from mcae_jax.noise.axes import bulk_edge, fit_axes
from mcae_jax.noise.spectral import SMALLEST_SHARE
from mcae_jax.objective.charts import standardised, unroll
from mcae_jax.objective.rows import check_dimension, flat_rows, given_levels

# The weakest axis of signal must stand this far above the noise's, or weaker ones may hide there.
CLIFF = 2


class Start(NamedTuple):
    """The result of `warm_start`.

    Attributes:
        rows: the rows to train on. Where the signal clearly lies in a subspace, they lack the noise
            outside it. Otherwise they are the given ones.
        codes: each row's latent point, with mean 0 and a mean variance of 1.
    """

    rows: np.ndarray
    codes: np.ndarray


def warm_start(rows: ArrayLike, latent_dim: int, noise: ArrayLike) -> Start:
    """Initial codes that do not fold the manifold, and rows to train on. Call it outside `jit`.

    No penalty repairs an encoder that has put the rows in the wrong order, so pull it towards the
    result's `codes` for the first steps. They are the Isomap embedding of the linearly denoised
    rows, which suits up to about four dimensions. The codes of a closed manifold go round it once,
    as an angle does.

    Args:
        rows: all the training rows, without gaps.
        latent_dim: the manifold's dimension.
        noise: the standard deviation of their noise, as one number or one per value of a sample.

    Examples:
        >>> t = np.linspace(0, 5, 50)
        >>> codes = warm_start(np.stack([np.cos(t), np.sin(t)], axis=1), 1, noise=0).codes[:, 0]
        >>> round(abs(float(np.corrcoef(codes, t)[0, 1])), 2)
        1.0
    """
    flat, shape = flat_rows(rows, True)
    check_limit("there are {} rows", len(flat), MOST_ROWS)
    check_limit("a row has {} values", flat.shape[1], MOST_COLUMNS)
    check_dimension(latent_dim, flat)
    levels = given_levels("noise", by_name(noise, rows), flat)
    charted, flat = linearly_denoised(flat, levels, latent_dim)
    codes = standardised(unroll(charted / (charted.std() or 1), latent_dim))
    dtype = float_type(np.asarray(rows))
    return Start(flat.astype(dtype).reshape(-1, *shape), codes.astype(dtype))


def linearly_denoised(
    flat: np.ndarray, levels: np.ndarray, latent_dim: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to chart, and `Start`'s rows."""
    noisy, charted, flat = (levels > 0) & (np.ptp(flat, axis=0) > 0), flat.copy(), flat.copy()
    if noisy.any():
        unit = np.maximum(levels, SMALLEST_SHARE * flat.std(axis=0))[noisy]
        whitened, ids = flat[:, noisy] / unit, distinct_sample(flat)
        axes, edge = fit_axes(whitened[ids]), bulk_edge(noisy.sum() / (len(ids) - 1))
        if axes.rank >= latent_dim:
            charted[:, noisy] = unit * axes.shrink(whitened)
            if axes.variances[axes.rank - 1] > CLIFF * edge:
                flat[:, noisy] = unit * axes._replace(gains=axes.gains > 0).shrink(whitened)
    return charted, flat
