"""Each column's level of noise, among gaps and outliers."""

import warnings

import numpy as np
from jax.typing import ArrayLike

from mcae_jax.arrays.tables import distinct_sample
from mcae_jax.denoiser.inputs import check_columns
from mcae_jax.denoiser.prepare import prepare
from mcae_jax.denoiser.settings import Settings
from mcae_jax.noise.model import measured_levels
from mcae_jax.objective.fit import flat_rows


def estimate_noise(rows: ArrayLike) -> np.ndarray:
    """The standard deviation of each column's independent noise, in the shape of a sample.

    NaN marks a missing value. Columns that are mostly one value, or categorical with up to 12
    values, get 0. Where the rows cannot separate noise from a column's own variation, the result is
    only an upper bound, and a warning says so. Call it outside `jit`.

    Examples:
        >>> noise = np.random.default_rng(0).normal(0, 0.1, (500, 20))
        >>> rows = np.linspace(0, 1, 500)[:, None] + noise
        >>> round(float(estimate_noise(rows).mean()), 2)
        0.1
    """
    flat, shape = flat_rows(rows, "allow-nan")
    check_columns(flat, None)
    settings, random = Settings(noise_kind="gaussian"), np.random.default_rng(0)
    levels, is_measured = measured_levels(
        flat[distinct_sample(flat)], lambda block: prepare(block, settings, random)[:2]
    )
    if bounded := np.sum((levels > 0) & ~is_measured):
        warnings.warn(
            f"noise could not be shown in {bounded} column(s), so their level is an upper bound",
            stacklevel=2,
        )
    if np.sum(levels > 0) < np.sum(np.nanmax(flat, axis=0) > np.nanmin(flat, axis=0)) / 2:
        warnings.warn("most columns look like flags or codes, so their level is 0", stacklevel=2)
    return levels.astype(np.float32).reshape(shape)
