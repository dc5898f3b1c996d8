"""Checks of what users pass beside their rows, and results in the kind that the rows came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mcae_jax.core.arrays.clips import Clip, find_clips
from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.core.limits import check_limit
from mcae_jax.denoiser.inference.folds import FOLDS

MOST_ROWS = 40_000
MOST_COLUMNS = 16_384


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


def clips_of(count: int, groups: Any, times: Any) -> list[Clip]:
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


def distinct_sample(rows: np.ndarray) -> np.ndarray:
    """The numbers of the rows to learn from. A repeated one would pass its noise off as signal."""
    ids = sample_ids(len(rows), MOST_ROWS)
    first = ~pd.util.hash_pandas_object(pd.DataFrame(rows[ids]), index=False).duplicated()
    return ids[first.to_numpy()] if first.sum() >= FOLDS else ids


def by_name(levels: Any, X: Any) -> Any:
    named = is_table(X) and isinstance(levels, pd.Series) and set(levels.index) == set(X.columns)
    return levels[X.columns] if named else levels


def is_table(X: Any) -> bool:
    return isinstance(X, pd.DataFrame)


def like(X: Any, values: np.ndarray, columns: Any = None) -> Any:
    if not is_table(X):
        return values
    return pd.DataFrame(values, X.index, X.columns if columns is None else columns)
