"""Checks the rows that a user's own loop trains on."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import jax.numpy as jnp
import numpy as np
from sklearn.utils import check_array

from mcae_jax.core.arrays.rows import check_layout, dense_table, sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.inference.folds import FOLDS
from mcae_jax.denoiser.inputs import (
    is_table,
)

# Larger data is sampled down to this many rows and values.
SAMPLED_ROWS, SAMPLED_VALUES = 5000, 16_000_000


def flat_rows(rows: Any, finite: bool | str) -> tuple[np.ndarray, tuple[int, ...]]:
    array = check_array(
        dense_table(rows),
        dtype=float,
        allow_nd=True,
        copy=True,
        ensure_all_finite=finite,
        ensure_min_samples=FOLDS,
    )
    return array.reshape(len(array), -1), array.shape[1:]


def sampled_rows(rows: Any) -> tuple[int, Any]:
    """The number of rows, and as many as are needed. The others may stay on disk."""
    if isinstance(rows, Mapping):
        raise InputError("rows must be one array; concatenate the leaves, and split them in encode")
    rows = rows if hasattr(rows, "shape") and not is_table(rows) else np.asarray(rows)
    rows = np.asarray(rows, np.float32) if rows.dtype == jnp.bfloat16 else rows
    check_layout(rows, "rows")
    most = min(SAMPLED_ROWS, max(SAMPLED_VALUES // math.prod(rows.shape[1:]), 256))
    return rows.shape[0], rows[sample_ids(rows.shape[0], most)]


def check_dimension(latent_dim: int, flat: np.ndarray) -> None:
    most = min(np.count_nonzero(np.ptp(flat, axis=0)), len(flat) - 1)
    if most == 0:
        raise InputError("all the rows are the same, so they show no manifold")
    if not isinstance(latent_dim, Integral) or not 1 <= latent_dim <= most:
        raise InputError(
            f"latent_dim must be a whole number from 1 to {most}, which is what these rows span, "
            f"not {latent_dim!r}"
        )
