"""Checks of what users pass beside their rows, and results in the kind that the rows came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from mcae_jax.arrays.rows import MOST_ROWS, sample_ids
from mcae_jax.arrays.tables import is_table
from mcae_jax.denoiser.clips import Clip, find_clips
from mcae_jax.display import listed
from mcae_jax.errors import MOST_COLUMNS, InputError, check_limit

FLOATS = [np.float64, np.float32]


def check_columns(rows: np.ndarray, names: Sequence[str] | None) -> None:
    check_limit("a row has {} values", rows.shape[1], MOST_COLUMNS)
    empty = np.isnan(rows[sample_ids(len(rows), MOST_ROWS)]).all(axis=0)
    for column in np.flatnonzero(empty).tolist():
        name = column if names is None else names[column]
        raise InputError(f"column {name!r} is missing in every row; leave it out")


def check_shape(what: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise InputError(f"{what} must have shape {wanted}, not {shape}")


def numbered_groups(groups: Any, count: int) -> np.ndarray | None:
    if groups is None:
        return None
    if np.shape(groups) != (count,):
        raise InputError(f"groups needs one label for each of the {count} rows")
    return pd.factorize(np.asarray(groups), use_na_sentinel=False)[0]


def clips_of(count: int, groups: Any, times: Any, temporal: bool = True) -> list[Clip]:
    if not temporal:
        if times is not None:
            raise InputError("times is for recordings; fit with temporal=True")
        return []
    if times is not None:
        if np.shape(times) != (count,):
            raise InputError(f"times needs one time for each of the {count} rows")
        clock = pd.Series(times)
        if clock.dtype.kind in "mM":
            clock = (clock - clock.min()).dt.total_seconds()
        if clock.dtype.kind not in "iuf" or not np.isfinite(clock.astype(float)).all():
            raise InputError("times must be finite numbers, dates or durations")
        times = (clock - clock.min()).to_numpy(float)
    return find_clips(count, numbered_groups(groups, count), times)


def like(X: Any, values: np.ndarray, columns: Any = None) -> Any:
    if not is_table(X):
        return values
    return pd.DataFrame(values, X.index, X.columns if columns is None else columns)


def as_floats(X: Any) -> np.ndarray:
    return check_array(X, dtype=FLOATS, allow_nd=True, ensure_all_finite="allow-nan")


def as_repeat(repeat: Any, X: Any) -> np.ndarray:
    """As flat rows, with its columns in the order of `X`'s."""
    if is_table(X) and is_table(repeat):
        if missing := [str(name) for name in X.columns if name not in repeat.columns]:
            raise InputError(f"the repeat lacks {listed(missing)}")
        repeat = repeat[X.columns]
    return as_floats(repeat).reshape(len(repeat), -1)


def as_likelihoods(likelihoods: Any, X: Any, temporal: bool) -> np.ndarray:
    """As flat rows. One for each point serves all its coordinates."""
    values, shape = np.asarray(likelihoods, float), np.shape(X)
    if not temporal:
        raise InputError("likelihoods is for recordings; fit with temporal=True")
    if values.shape not in (shape, shape[:-1]) or ((values < 0) | (values > 1)).any():
        raise InputError(f"likelihoods must lie from 0 to 1, in the shape {shape} or {shape[:-1]}")
    return np.broadcast_to(values.reshape(*shape[:-1], -1), shape).reshape(shape[0], -1)
