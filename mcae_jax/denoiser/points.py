"""Which columns are the x, y and z of a point, and which of those are tracked positions."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

import numpy as np

from mcae_jax.files.coordinates import named_points
from mcae_jax.files.roles import words

# Of one axis's speeds at neighbouring points, which move together where two axes do not.
ALIKE = 0.3
SPEED_LAG = 4
# Other quantities with an x, a y and a z, and their units. A spike in one of them may be real.
OTHER_VECTOR = re.compile(
    r"(free|lin(ear)?|user|total|body|raw)?(acc|acce?l\w*|gyro?|gyros\w+)"
    r"|forces?|moments?|torques?|grf|cop|load|power|strain|stress|vel|velocity|speed|jerk"
    r"|mag|magn|magnet\w*|field|grav|gravity|imu|sensor|vib|vibration|wind|flow|current|voltage"
    r"|quat\w*|rot|rotation|ori|orientation|euler|ang|angles?|angular|omega|gaze"
    r"|deg|rad|dps|hz|[mμun][tv]|gauss|m?s2|mg"
)
# As in a_x or "x (g)". Beside other words a letter is more often a marker's name, as in B_toe_x.
SYMBOLS = frozenset("abefghmqvw")
# Words and units that name a position, and words that say nothing of what was measured.
PLACE = re.compile(
    r"pos|positions?|coords?|coordinates?|loc|location|cent(er|re|roid)|marker|[mcnuμ]m|px|pixels?"
)
UNTELLING = re.compile(r"[xyz]|axis|raw|data|values?|signal|out(put)?|ch|channel|adc|\d+")
PER_TIME = re.compile(r"/\s*s")
# Triples on a grid with longer sides than this are the colours of an image.
MOST_BODIES = 7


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


def tracked_columns(
    shape: tuple[int, ...], names: Sequence[str] | None, points_in_time: np.ndarray | None
) -> np.ndarray:
    """A mask over a flat row. `points_in_time` are the columns of a recording's points.

    Without time, only the other points of a pose can contradict a point.
    """
    columns = np.arange(int(np.prod(shape)))
    points: list = []
    if points_in_time is not None:
        is_image = len(shape) > 2 and min(shape[:-1]) > MOST_BODIES
        are_quaternions = len(shape) > 1 and shape[-1] == 4
        if points_in_time.shape[1] > 1 and not (is_image or are_quaternions):
            points = list(points_in_time)
    elif len(shape) == 2 and shape[1] in (2, 3):
        points = list(columns.reshape(shape))
    if names is not None:
        points += named_points(list(names))
        spelt = {tuple(words(name)) for name in names}
        points = [point for point in points if _is_a_place([names[c] for c in point], spelt)]
    if len({point[0] for point in points}) == 1:
        is_named = names is not None and _names_a_position([names[column] for column in points[0]])
        points = points if is_named and points_in_time is not None else []
    return np.isin(columns, np.concatenate(points) if points else [])


def _names_a_position(names: list[str]) -> bool:
    """A lone x, y and z are an accelerometer's as often as a tracker's, even on a wrist."""
    parts = words(names[0])
    is_named = not all(map(UNTELLING.fullmatch, parts))
    return any(map(PLACE.fullmatch, parts)) or (is_named and len(names) == 2)


def _is_a_place(names: list[str], spelt: set[tuple[str, ...]]) -> bool:
    """`spelt` has the words of every column's name."""
    parts = words(names[0])
    rest = [re.sub(r"(?<=[a-rt-z])\d+$", "", part) for part in parts if part not in ("x", "y", "z")]
    # Markers can be called A and B too, but then there are more than the symbols.
    if len(rest) == 1 and rest[0] in SYMBOLS and not {("c", "x"), ("d", "x")} & spelt:
        return False
    is_quaternion = "x" in parts and tuple("w" if p == "x" else p for p in parts) in spelt
    return not (
        (is_quaternion and len(names) == 3)
        or PER_TIME.search(names[0])
        or any(map(OTHER_VECTOR.fullmatch, rest))
    )
