"""Checks the rows that a user's own loop trains on."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import jax.numpy as jnp
import numpy as np
from sklearn.utils import check_array

from mcae_jax.core.arrays.rows import FEWEST_ROWS, check_layout, dense_table, is_table, sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.objective.topology import code_size, normalised

CHARTS, CLOSED_CHARTS = ("auto", "flat", "pca", "isomap", None), ("auto", "pca", "isomap")
# Larger data is sampled down to this many rows and values.
SAMPLED_ROWS, SAMPLED_VALUES = 5000, 16_000_000


def flat_rows(rows: Any, finite: bool | str) -> tuple[np.ndarray, tuple[int, ...]]:
    array = check_array(
        dense_table(rows),
        dtype=float,
        allow_nd=True,
        copy=True,
        ensure_all_finite=finite,
        ensure_min_samples=FEWEST_ROWS,
    )
    return array.reshape(len(array), -1), array.shape[1:]


def sampled_rows(rows: Any) -> tuple[int, np.ndarray, Any]:
    """The count of rows, and as many as are needed with their numbers. Others may stay on disk."""
    if isinstance(rows, Mapping):
        raise InputError("rows must be one array; concatenate the leaves, and split them in encode")
    rows = rows if hasattr(rows, "shape") and not is_table(rows) else np.asarray(rows)
    rows = np.asarray(rows, np.float32) if rows.dtype == jnp.bfloat16 else rows
    check_layout(rows, "rows")
    most = min(SAMPLED_ROWS, max(SAMPLED_VALUES // math.prod(rows.shape[1:]), 256))
    return rows.shape[0], (ids := sample_ids(rows.shape[0], most)), rows[ids]


def check_dimension(latent_dim: int, flat: np.ndarray) -> None:
    most = min(np.count_nonzero(np.ptp(flat, axis=0)), len(flat) - 1)
    if most == 0:
        raise InputError("all the rows are the same, so they show no manifold")
    if not isinstance(latent_dim, Integral) or not 1 <= latent_dim <= most:
        raise InputError(
            f"latent_dim must be a whole number from 1 to {most}, which is what these rows span, "
            f"not {latent_dim!r}"
        )


def given_levels(name: str, levels: Any, flat: np.ndarray) -> np.ndarray:
    array = np.ravel(levels)
    if array.dtype.kind not in "iuf" or not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"{name} must be numbers, 0 or more, such as estimate_noise gives")
    if np.ndim(levels) and len(array) != flat.shape[1]:
        raise InputError(f"{name} has {len(array)} levels for {flat.shape[1]} columns")
    return np.zeros(flat.shape[1]) + array


def given_chart(
    chart: Any, count: int, ids: np.ndarray, dimension: int, topology: str | None
) -> Any:
    """A name, None, or the codes of the rows `ids` among `count`."""
    names, size = CLOSED_CHARTS if topology else CHARTS, code_size(topology, dimension)
    if chart is None or isinstance(chart, str):
        if chart in names:
            return chart
    elif topology in ("circle", "torus") and np.size(chart) == count * dimension:
        if np.ptp(chart) > 4 * np.pi:
            raise InputError("chart must hold angles in radians, not degrees, and modulo 2π")
        chart = np.stack([np.cos(chart), np.sin(chart)], axis=-1)
    if np.ndim(chart) == 0 or np.size(chart) != count * size or len(chart) != count:
        raise InputError(f"chart must be one of {names}, or an array of shape {(count, size)}")
    codes = np.asarray(chart, float).reshape(count, size)[ids]
    if not np.isfinite(codes).all() or not np.ptp(codes, axis=0).all():
        raise InputError("each coordinate of chart must be finite, and vary among the rows")
    return normalised(codes, topology) if topology else (codes - codes.mean(0)) / codes.std(0)
