"""Columns that are the x, y and z of a point, what trackers say of it, and how they mark a gap."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

AXIS = re.compile(r"(?i)(.*)(?<![a-z])([xyz])(?![a-z])(.*)|(?-i:(.*[a-z])([XYZ]))()")
CONFIDENCE = re.compile(
    "likelihood|confidence|conf|score|visibility|presence|prob|probability|c|v|p"
)
DOUBT = re.compile(
    "errors?|err|residuals?|quality|uncertainty|sigma|se|sd|std|stderr|ncams|cameras"
)
# A point that lies on the origin more often than this is the origin.
MOSTLY = 0.95
MARKS = "{:,} point(s) at 0 or −1 are taken as gaps; --keep-zeros keeps them."


def named_points(names: Sequence[str]) -> list[list[int]]:
    stems = defaultdict(list)
    for column, name in enumerate(names):
        if found := AXIS.fullmatch(str(name)):
            before, _, after = (part for part in found.groups() if part is not None)
            stems[before, after].append(column)
    return [point for point in stems.values() if len(point) in (2, 3)]


def companions(names: Sequence[str]) -> tuple[list[list[int]], dict[int, int], set[int]]:
    """The points, the confidence column of each one's first column, and all such remarks.

    A remark is a confidence or an error that is named after a point or after another column.
    """
    parts = [
        re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", n).casefold())
        for n in names
    ]

    def without(column: int, words: re.Pattern[str]) -> tuple[str, ...] | None:
        rest = tuple(part for part in parts[column] if not words.fullmatch(part))
        return rest if len(rest) < len(parts[column]) else None

    points = [p for p in named_points(names) if without(p[0], DOUBT) is None]
    stems = {without(point[0], re.compile("[xyz]")): point[0] for point in points}
    confidences, remarks, whole = {}, set(), set(map(tuple, parts))
    coordinates = {column for point in points for column in point}
    for column in set(range(len(names))) - coordinates:
        last = parts[column][-1] if parts[column] else ""
        rated = (
            tuple(parts[column][:-1]) if CONFIDENCE.fullmatch(last) else without(column, CONFIDENCE)
        )
        # A lone v or p beside a lone x and y is another quantity.
        if rated in stems and rated is not None and (rated or len(last) > 1):
            confidences[stems[rated]] = column
        elif (
            (doubted := without(column, DOUBT)) is not None
            and (doubted in stems or doubted in whole)
        ) or (
            len(points) > 1
            and len(last) > 2
            and (CONFIDENCE.fullmatch(last) or DOUBT.fullmatch(last))
        ):
            remarks.add(column)
    return points, confidences, remarks | set(confidences.values())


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
            lost |= marked & (clear or (zeros_are_gaps and mark == 0))
    return lost
