"""What the estimator works out before it trains, for a user's own training loop."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from sklearn.utils import check_array

from mcae_jax.core.arrays.rows import float_type
from mcae_jax.core.errors import InputError
from mcae_jax.core.limits import check_limit
from mcae_jax.denoiser.assessment.folds import FOLDS
from mcae_jax.denoiser.axes import bulk_edge, fit_axes
from mcae_jax.denoiser.estimator_settings import Settings, checked_noise
from mcae_jax.denoiser.inputs import MOST_ROWS, by_name, check_columns, distinct_sample
from mcae_jax.denoiser.noise.spectral import SMALLEST_SHARE
from mcae_jax.denoiser.prepare.kind import prepare
from mcae_jax.denoiser.stages.manifold.charts import unroll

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


def estimate_noise(rows: ArrayLike) -> np.ndarray:
    """Each column's deviation of independent noise, in the shape of a sample.

    NaN marks a gap. Columns that are mostly one value, or codes of up to 12 values, get 0. Where
    the rows cannot tell noise from a column's own variation, the level is only an upper bound, and
    a warning says so. Call it outside `jit`.

    >>> rows = np.random.default_rng(0).normal(0, 0.1, (500, 20)) + np.linspace(0, 1, 500)[:, None]
    >>> round(float(estimate_noise(rows).mean()), 2)
    0.1
    """
    flat, shape = _flat(rows, "allow-nan")
    flat = flat[distinct_sample(flat)]
    columns, noise = prepare(flat, Settings(noise_kind="gaussian"), np.random.default_rng(0))[:2]
    if unshown := np.sum(~noise.smoothed & ~columns.discrete):
        warnings.warn(
            f"noise could not be shown in {unshown} column(s), so their level is an upper bound",
            stacklevel=2,
        )
    if columns.discrete.mean() > 0.5:
        warnings.warn("most columns look like flags or codes, so their level is 0", stacklevel=2)
    levels = np.zeros(flat.shape[1], np.float32)
    levels[columns.varying] = noise.unit * ~columns.discrete
    return levels.reshape(shape)


def warm_start(rows: ArrayLike, latent_dim: int, noise: ArrayLike) -> Start:
    """Latent points that do not fold the manifold, and rows to train on. Call it outside `jit`.

    No penalty undoes a chart that joins the rows in the wrong order, so pull the encoder to `codes`
    for the first steps. They are Isomap's of the linearly denoised rows, which suits up to about
    four dimensions. A closed manifold, such as a circle, has no such chart.

    Args:
        rows: all the training rows, without gaps.
        latent_dim: the manifold's dimension.
        noise: their deviation of noise: one number, or one per value of a sample.

    >>> t = np.linspace(0, 5, 50)
    >>> codes = warm_start(np.stack([np.cos(t), np.sin(t)], axis=1), 1, noise=0).codes[:, 0]
    >>> round(abs(float(np.corrcoef(codes, t)[0, 1])), 2)
    1.0
    """
    flat, shape = _flat(rows, True)
    check_limit("there are {} rows", len(flat), MOST_ROWS)
    most = min(np.count_nonzero(np.ptp(flat, axis=0)), len(flat) - 1)
    if not isinstance(latent_dim, Integral) or not 1 <= latent_dim <= most:
        raise InputError(
            f"latent_dim must be a whole number from 1 to {most}, which is what these rows span, "
            f"not {latent_dim!r}"
        )
    if isinstance(noise, str):
        raise InputError(f"noise must be numbers, such as estimate_noise gives, not {noise!r}")
    levels = np.zeros(flat.shape[1]) + checked_noise(by_name(noise, rows), flat.shape[1])
    noisy, charted = (levels > 0) & (np.ptp(flat, axis=0) > 0), flat.copy()
    if noisy.any():
        unit = np.maximum(levels, SMALLEST_SHARE * flat.std(axis=0))[noisy]
        whitened, ids = flat[:, noisy] / unit, distinct_sample(flat)
        axes, edge = fit_axes(whitened[ids]), bulk_edge(noisy.sum() / (len(ids) - 1))
        if axes.rank >= latent_dim:
            charted[:, noisy] = unit * axes.shrink(whitened)
            if axes.variances[axes.rank - 1] > CLIFF * edge:
                flat[:, noisy] = unit * axes._replace(gains=axes.gains > 0).shrink(whitened)
    codes = unroll(charted / (charted.std() or 1), latent_dim)
    codes -= codes.mean(axis=0)
    codes /= codes.std() or 1
    dtype = float_type(np.asarray(rows))
    return Start(flat.astype(dtype).reshape(-1, *shape), codes.astype(dtype))


def _flat(rows: Any, finite: bool | str) -> tuple[np.ndarray, tuple[int, ...]]:
    array = check_array(
        rows,
        dtype=float,
        allow_nd=True,
        copy=True,
        ensure_all_finite=finite,
        ensure_min_samples=FOLDS,
    )
    check_columns(flat := array.reshape(len(array), -1), None)
    return flat, array.shape[1:]
