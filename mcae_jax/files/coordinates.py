"""Columns that are the x, y and z of a point, what trackers say of it, and how they mark a gap."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mcae_jax.files.document import Document
from mcae_jax.files.numbers import last_place, parse_column
from mcae_jax.files.roles import is_clock_name

AXIS = re.compile(r"(?i)(.*)(?<![a-z])([xyz])(?![a-z])(.*)|(?-i:(.*[a-z])([XYZ]))()")
CONFIDENCE = re.compile(
    "likelihood|lik|confidence|conf|score|visibility|vis|presence|prob|probability|acc|c|v|p"
)
UNCERTAINTY = re.compile("errors?|err|residuals?|uncertainty|sigma|se|sd|std|stderr|ncams|cameras")
# Vectors that are truly zero at rest.
NO_PLACE = re.compile("force|moment|torque|vel|acc|gyr|speed|power|grf", re.I)
# A point that lies on the origin more often than this is the origin.
MOSTLY = 0.95
# Differences of this order cancel a smooth path, and leave noise this many times as large.
ORDER, GAIN = 6, 924**0.5
MARKS = "{:,} point(s) at 0 or −1 are taken as gaps; --keep-zeros keeps them."


def named_points(names: Sequence[str]) -> list[list[int]]:
    stems = defaultdict(list)
    for column, name in enumerate(names):
        if found := AXIS.fullmatch(str(name)):
            before, axis, after = (part for part in found.groups() if part is not None)
            stems[before, axis.isupper(), after].append(column)
    return [point for point in stems.values() if len(point) in (2, 3)]


def companions(
    names: Sequence[str], numbers: Sequence[np.ndarray]
) -> tuple[list[list[int]], dict[int, int], set[int]]:
    """The points, the confidence column of each one's first column, and all such remarks.

    A remark is a confidence or an error that is named after a point or after another column.
    """
    spaced = (re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold() for name in names)
    parts = [re.findall(r"[^\W\d_]+|\d+", name) for name in spaced]

    def without(column: int, words: re.Pattern[str]) -> tuple[str, ...] | None:
        rest = tuple(part for part in parts[column] if not words.fullmatch(part))
        return rest if len(rest) < len(parts[column]) else None

    def is_a_share(column: int) -> bool:
        """Some trackers' scores run a little over 1, or are per cent, and −1 marks a gap."""
        values, named = numbers[column], bool({"confidence", "likelihood"} & set(parts[column]))
        return not ((values < -1) | (values > (100 if named else 1.5))).any()

    points = [point for point in named_points(names) if without(point[0], UNCERTAINTY) is None]
    stems = {without(point[0], re.compile("[xyz]")): point[0] for point in points}
    confidences, remarks, whole = dict[int, int](), set(), set(map(tuple, parts))
    for column in sorted(set(range(len(names))) - {column for point in points for column in point}):
        rated, error_of = without(column, CONFIDENCE), without(column, UNCERTAINTY)
        if rated is not None and points and is_a_share(column):
            if rated in stems:
                confidences.setdefault(stems[rated], column)
            if rated in stems or len(parts[column][-1]) > 3:
                remarks.add(column)
        elif error_of is not None and (error_of in stems or error_of in whole or len(points) > 2):
            remarks.add(column)
    return points, confidences, remarks


def marked_as_lost(
    point: np.ndarray, confidence: np.ndarray | None, zeros_are_gaps: bool
) -> np.ndarray:
    """The rows in which a point, of shape (rows, axes), holds a tracker's mark for a gap."""
    lost = np.isinf(point).any(axis=1)
    for mark in 0, -1:
        marked = (point == mark).all(axis=1)
        others = point[~marked & np.isfinite(point).all(axis=1)]
        if confidence is not None and (confidence[marked] <= 0).all():
            lost |= marked
        elif marked.any() and marked.mean() < MOSTLY and len(others):
            # Whole numbers and rounded ones can pass through the mark, so others must keep clear.
            steps = np.linalg.norm(np.diff(others, axis=0), axis=1) if len(others) > 1 else [0]
            clear = np.linalg.norm(others - mark, axis=1).min() > 3 * np.median(steps)
            lost |= marked & ((clear and _jitters(others)) or (zeros_are_gaps and mark == 0))
    return lost


def _jitters(path: np.ndarray) -> bool:
    """By more than its rounding. A path that does not was drawn or computed, and never lost."""
    if len(path) <= 2 * ORDER:
        return True
    jitter = np.median(np.abs(np.diff(path, ORDER, axis=0))) / GAIN
    # Rounding alone gives a fifth of the last place.
    return bool(jitter > last_place(path) / 4 + 1e-4 * np.median(np.abs(np.diff(path, axis=0))))


def unseen(values: np.ndarray, names: Sequence[str] = (), header: Sequence[str] = ()) -> np.ndarray:
    """The infinite cells if a tracker wrote them, as it also does for a lost point's speed.

    Anywhere else an infinity is a result, such as a ratio to zero, that must not be filled.
    `names` are those of the values, and `header` has every column of their table.
    """
    if not (infinite := np.isinf(values)).any():
        return infinite
    cells, points = infinite.reshape(len(values), -1), named_points(names)
    timed = any(map(is_clock_name, header))
    if points and (timed or any(cells[:, point].all(axis=1).any() for point in points)):
        return infinite
    # Whatever they are called, the axes of a point lie side by side and are lost together.
    paired = np.pad((cells[:, 1:] == cells[:, :-1]).all(axis=0), 1)
    together = (paired[1:] | paired[:-1])[cells.any(axis=0)].all()
    nameless = all(re.fullmatch(r"(column )?\d+", name) for name in names)
    return infinite & (together and (timed or nameless))


def likelihoods_of(document: Document) -> np.ndarray | None:
    """From 0 to 1, in the shape of its values, with NaN for a value that has none."""
    if not (names := document.names):
        return getattr(document, "likelihoods", None)
    kept = [
        parse_column([c.replace(",", ".") for c in cells], ".", ())[0] for _, cells in document.kept
    ]
    numbers = [*document.values.T, *kept]
    points, confidences, _ = companions(names + [name for name, _ in document.kept], numbers)
    found = np.full(document.values.shape, np.nan)
    for point in (p for p in points if p[0] in confidences and max(p) < len(names)):
        own = numbers[confidences[point[0]]]
        found[:, point] = own[:, None] / (100 if (own > 1.5).any() else 1)
    return None if np.isnan(found).all() else found.clip(0, 1)
