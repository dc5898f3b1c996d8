"""What rows need of pandas."""

from typing import Any

import numpy as np
import pandas as pd

from mcae_jax.arrays.rows import FEWEST_ROWS, MOST_ROWS, sample_ids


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
