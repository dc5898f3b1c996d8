"""Checks that an array holds samples as rows, and brings them to float32."""

from typing import Any

import numpy as np
import pandas as pd

from mcae_jax.core.arrays.stream import Stream
from mcae_jax.core.errors import InputError

CHECKED_AT_ONCE = 4096
# A fit needs a row for each of four folds, and samples from more than it can use.
FEWEST_ROWS, MOST_ROWS = 4, 40_000


def check_rows(array: np.ndarray, source: str) -> None:
    check_layout(array, source)
    for start in range(0, len(array), CHECKED_AT_ONCE):
        block = array[start : start + CHECKED_AT_ONCE]
        checked_finite(block, np.arange(start, start + len(block)), source)


def check_layout(array: np.ndarray | Stream, source: object) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source} holds {array.dtype} values, not real numbers")
    if len(array.shape) < 2 or 0 in array.shape:
        raise InputError(
            f"{source} has shape {array.shape}; it needs one sample per row, as in (rows, columns)"
        )


def dense_table(table: Any) -> Any:
    """A DataFrame with its sparse columns made dense, and anything else as it is.

    scikit-learn would advise `.toarray()`, which a DataFrame does not have.
    """
    if not isinstance(table, pd.DataFrame):
        return table
    if not any(isinstance(kind, pd.SparseDtype) for kind in table.dtypes):
        return table
    columns = {place: np.asarray(column) for place, (_, column) in enumerate(table.items())}
    return pd.DataFrame(columns, table.index).set_axis(table.columns, axis=1)


def checked_finite(rows: np.ndarray, ids: np.ndarray, source: str) -> np.ndarray:
    """`ids` are the rows' numbers in the source."""
    if rows.dtype.kind == "f":
        with np.errstate(over="ignore"):
            finite = np.isfinite(rows.astype(np.float32, copy=False))
        if not finite.all():
            row, *cell = np.argwhere(~finite)[0].tolist()
            value = rows[(row, *cell)]
            what = "NaN" if np.isnan(value) else f"{value}, not finite in float32,"
            raise InputError(f"{source} holds {what} at index {[int(ids[row]), *cell]}")
    return rows


def unit_of(array: np.ndarray) -> float:
    """Bytes are taken for pixels and scaled to [0, 1]; other numbers keep their units."""
    return 255.0 if array.dtype == np.uint8 else 1.0


def as_float(array: np.ndarray) -> np.ndarray:
    """A float32 array comes back as it is, not as a copy."""
    rows = np.asarray(array, np.float32)
    return rows / unit_of(array) if array.dtype == np.uint8 else rows


def float_type(array: np.ndarray) -> type:
    """The type of an estimator's results."""
    return np.float32 if array.dtype == np.float32 else np.float64


def sample_ids(count: int, most: int) -> np.ndarray:
    """Up to `most` row numbers, in order. A stride could fall in step with a pattern."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def distinct_sample(rows: np.ndarray) -> np.ndarray:
    """The numbers of the rows to learn from. A repeated one would pass its noise off as signal."""
    ids = sample_ids(len(rows), MOST_ROWS)
    first = ~pd.Index([hash(rows[place].tobytes()) for place in ids]).duplicated()
    return ids[first] if first.sum() >= FEWEST_ROWS else ids


def by_name(levels: Any, X: Any) -> Any:
    named = is_table(X) and isinstance(levels, pd.Series) and set(levels.index) == set(X.columns)
    return levels[X.columns] if named else levels


def is_table(X: Any) -> bool:
    return isinstance(X, pd.DataFrame)
