"""Each column's level of noise, measured or given."""

import warnings
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.inputs import (
    MOST_COLUMNS,
    check_columns,
    distinct_sample,
)
from mcae_jax.denoiser.prepare.kind import prepare
from mcae_jax.denoiser.settings import Settings, checked_noise
from mcae_jax.own_loop.rows import flat_rows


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
    levels, is_shown = measured_levels(flat[distinct_sample(flat)])
    if unshown := np.sum((levels > 0) & ~is_shown):
        warnings.warn(
            f"noise could not be shown in {unshown} column(s), so their level is an upper bound",
            stacklevel=2,
        )
    if np.sum(levels > 0) < np.sum(np.nanmax(flat, axis=0) > np.nanmin(flat, axis=0)) / 2:
        warnings.warn("most columns look like flags or codes, so their level is 0", stacklevel=2)
    return levels.astype(np.float32).reshape(shape)


def measured_levels(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's level of noise, and whether that is shown or only an upper bound."""
    levels, is_shown = np.zeros(flat.shape[1]), np.zeros(flat.shape[1], bool)
    for ids in np.array_split(np.arange(flat.shape[1]), -(-flat.shape[1] // MOST_COLUMNS)):
        settings, random = Settings(noise_kind="gaussian"), np.random.default_rng(0)
        columns, noise = prepare(flat[:, ids], settings, random)[:2]
        levels[ids[columns.varying]] = noise.unit * ~columns.discrete
        is_shown[ids[columns.varying]] = noise.smoothed
    return levels, is_shown


def given_levels(noise: Any, flat: np.ndarray) -> np.ndarray:
    if isinstance(noise, str):
        raise InputError(f"noise must be numbers, such as estimate_noise gives, not {noise!r}")
    return np.zeros(flat.shape[1]) + np.asarray(checked_noise(noise, flat.shape[1]))
