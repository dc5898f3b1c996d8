"""Tables of programs that are known by their own headers, whatever file holds the cells."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.dialect import cell_at, is_blank
from mcae_jax.core.files.header import Layout, filled_forward, numbered
from mcae_jax.core.files.numbers import is_number

# Not counting empty rows. Only Vicon's sections may begin further down.
HEADER_ROWS = 300
VICON_SECTIONS = "trajectories", "model outputs", "segments", "joints", "devices"


class Head(NamedTuple):
    """Rows that are not empty, stripped, with their places among all rows."""

    rows: list[list[str]]
    places: list[int]

    @classmethod
    def of(cls, rows: Sequence[list[str]], start: int = 0) -> "Head":
        used = (place for place in range(start, len(rows)) if not is_blank(rows[place]))
        places = list(itertools.islice(used, HEADER_ROWS))
        return cls([[cell.strip() for cell in rows[place]] for place in places], places)

    def find(self, word: str, column: int = 0) -> int | None:
        cells = [cell_at(row, column).casefold() for row in self.rows]
        return cells.index(word) if word in cells else None

    def layout(self, program: str, last: int, names: list[str], measured: list[bool]) -> Layout:
        """`last` is the header's last row."""
        chosen = [column for column, is_measured in enumerate(measured) if is_measured]
        return Layout(self.places[last] + 1, None, numbered(names), program, chosen)


def known_layout(rows: Sequence[list[str]], section: str | None) -> Layout | None:
    head = Head.of(rows)
    found = (export(head) for export in EXPORTS)
    return next(filter(None, found), None) or _vicon(rows, head, section)


def _trc(head: Head) -> Layout | None:
    if head.find("pathfiletype") is None or (at := head.find("frame#")) is None:
        return None
    last = next((i for i, row in enumerate(head.rows) if cell_at(row, 2).casefold() == "x1"), None)
    if last is None:
        return None
    axes = head.rows[last]
    names = _joined(head.rows[at], [axis[:1] for axis in axes])
    layout = head.layout("TRC", last, names, [bool(axis) for axis in axes])
    return layout._replace(zeros_are_gaps=True)


def _motive(head: Head) -> Layout | None:
    at, named = head.find("frame"), head.find("name", 1)
    if head.find("format version") is None or at is None or named is None:
        return None
    axes, kinds, types = head.rows[at], head.rows[at - 1], head.rows[named - 1]
    names, measured = axes[:2], [False, False]
    for column in range(2, len(axes)):
        name, kind, what = (cell_at(row, column) for row in (head.rows[named], kinds, types))
        position = kind.casefold() == "position"
        parts = "" if what.casefold() == "marker" else what, name, "" if position else kind
        names.append(" ".join(filter(None, (*parts, axes[column]))))
        measured.append(position and not name.casefold().startswith("unlabeled"))
    return head.layout("Motive", at, names, measured)


def _qualisys(head: Head) -> Layout | None:
    if head.find("no_of_frames") is None or (at := head.find("marker_names")) is None:
        return None
    markers = list(filter(None, head.rows[at][1:]))
    first = next((i for i in range(at, len(head.rows)) if is_number(head.rows[i][0])), None)
    if first is None or not markers:
        return None
    width = len(head.rows[first]) - (not head.rows[first][-1])
    clock = ["Frame", "Time"] if width - 3 * len(markers) == 2 or head.find("frame") else []
    if width - len(clock) > 3 * len(markers):
        return None
    names = [f"{marker} {axis}" for marker in markers for axis in "XYZ"]
    layout = head.layout("Qualisys", first - 1, clock + names, [n in names for n in clock + names])
    return layout._replace(zeros_are_gaps=True)


def _deeplabcut(head: Head) -> Layout | None:
    top, last = head.find("scorer"), head.find("coords")
    if top is None or last is None or last < top + 2:
        return None
    names = point_names(list(zip(*head.rows[top + 1 : last + 1], strict=False)))
    coordinates = [bool(re.search(" [xyz]$", name, re.I)) for name in names]
    return head.layout("DeepLabCut", last, ["", *names[1:]], coordinates)


def point_names(levels: Sequence[Sequence[str]]) -> list[str]:
    """DeepLabCut's scorer is left out, so that a model suits another network's files."""
    return [" ".join(filter(None, parts)) for parts in levels]


def _opensim(head: Head) -> Layout | None:
    if (end := head.find("endheader")) is None or cell_at(head.rows[-1], 0) == "endheader":
        return None
    names = head.rows[end + 1]
    return head.layout("OpenSim", end + 1, names, [n.casefold() not in ("", "time") for n in names])


def _sleap(head: Head) -> Layout | None:
    if (at := head.find("frame_idx", 1)) is None or head.find("track") != at:
        return None
    names = head.rows[at]
    return head.layout("SLEAP", at, names, [n.casefold().endswith((".x", ".y")) for n in names])


def _renishaw(head: Head) -> Layout | None:
    for at, row in enumerate(head.rows):
        if (names := [cell.lstrip("#") for cell in row if cell])[-2:] == ["Wave", "Intensity"]:
            if not row[0].startswith("#") or at + 1 == len(head.rows):
                return None
            # Its header may have more tabs than its rows.
            spread = len(list(filter(None, head.rows[at + 1]))) != len(head.rows[at + 1])
            names = [cell.lstrip("#") for cell in row] if spread else names
            return head.layout("Renishaw", at, names, [name == "Intensity" for name in names])
    return None


def _vicon(rows: Sequence[list[str]], head: Head, wanted: str | None) -> Layout | None:
    if head.find("sub frame", 1) is None:
        return None
    titles = {row[0].strip().casefold(): place for place, row in enumerate(rows) if row}
    sections = {title: titles[title] for title in VICON_SECTIONS if title in titles}
    if not sections:
        return None
    title = wanted.casefold() if wanted else next(iter(sections))
    if title not in sections:
        raise InputError(f"--table: this file has the sections {', '.join(sections)}")
    head = Head.of(rows, sections[title])
    if (at := head.find("sub frame", 1)) is None:
        return None
    axes = head.rows[at]
    measured = [column > 1 and bool(axis) for column, axis in enumerate(axes)]
    others = f", of {len(sections)} sections; --table names another" * (len(sections) > 1)
    program = f"Vicon's {title}{others}"
    markers = next((row for row in head.rows[at::-1] if not any(row[:2])), [])
    last = next(
        (i for i in range(at + 1, len(head.rows)) if any(map(is_number, head.rows[i]))), None
    )
    if last is None:
        raise InputError("there are no rows below the header")
    names = _joined(markers, axes)
    measured = [
        chosen and not re.search(r"\*\d+ \w+$", n)
        for chosen, n in zip(measured, names, strict=True)
    ]
    return head.layout(program, last - 1, names, measured)._replace(
        end=min((place for place in sections.values() if place > sections[title]), default=None),
        zeros_are_gaps=title == "trajectories",
    )


def _joined(above: list[str], below: list[str]) -> list[str]:
    above = [*above, *[""] * (len(below) - len(above))]
    parts = zip(above, filled_forward(above), below, strict=False)
    return [f"{carried} {low}".strip() if low else own for own, carried, low in parts]


EXPORTS: list[Callable[[Head], Layout | None]] = [
    _trc,
    _motive,
    _qualisys,
    _deeplabcut,
    _opensim,
    _sleap,
    _renishaw,
]
