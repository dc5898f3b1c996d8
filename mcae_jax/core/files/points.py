"""Which columns are the x, y and z of one point."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from mcae_jax.core.files.coordinates import named_points

# Of one axis's speeds at neighbouring points, which move together where two axes do not.
ALIKE = 0.3
SPEED_LAG = 4


def find_points(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...], names: Sequence[str] | None
) -> np.ndarray:
    """Shape (points, axes), as places among `columns`, whose values `rows` holds in time order."""
    found: Iterable[list[int]] = () if names is None else named_points([names[c] for c in columns])
    if len(shape) > 1 and shape[-1] in (2, 3):
        found = [
            list(run) for _, run in groupby(range(len(columns)), lambda p: columns[p] // shape[-1])
        ]
    by_size = ([point for point in found if len(point) == size] for size in (3, 2))
    if points := max(by_size, key=len):
        return np.array(points)
    size = next((size for size in (3, 2) if _come_in_runs(rows, size)), 1)
    return np.arange(len(columns)).reshape(-1, size)


def pooled(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each cell's sum over its point. A column that is in no point stands alone."""
    total = values.copy()
    if points.shape[1] > 1:
        total[..., points] = values[..., points].sum(axis=-1, keepdims=True)
    return total


def _come_in_runs(rows: np.ndarray, size: int) -> bool:
    if rows.shape[1] % size or len(rows) <= 2 * SPEED_LAG:
        return False
    gaps = np.isnan(rows).reshape(len(rows), -1, size)
    if (gaps != gaps[..., :1]).any():
        return False
    if len(gaps[0]) > 1 and np.diff(gaps[..., 0], axis=1).any(axis=0).mean() >= 1 / 3:
        return True
    speeds = np.sign(np.nan_to_num(rows[SPEED_LAG:] - rows[:-SPEED_LAG]))
    if rows.shape[1] < 3 * size:
        return False
    *nearer, own = (np.mean(speeds[:, :-lag] * speeds[:, lag:]) for lag in range(1, size + 1))
    return bool(own > max(ALIKE, 2 * np.abs(nearer).max()))
