"""Where a table's data starts and what its columns are called, also in known programs' exports."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, compress, islice
from typing import NamedTuple

import numpy as np

from mcae_jax.errors import InputError
from mcae_jax.files.dialect import SAMPLED_LINES, cell_at, is_blank
from mcae_jax.files.numbers import is_no_value, is_number, parse_number

PROBED_COLUMNS = 40
UNIT = re.compile(
    r"|[(\[].*[)\]]|[-%°]C?|deg|rad|px|min|h|K|bpm|ppm|mmHg|a\.?u\.?|[kcmµun]?(?:m|s|g|l|V|A|N|Hz|Pa|W)(?:/.+)?"
)
# So many values are not in order by chance.
LONG_RUN = 8
# Not counting empty rows. Only Vicon's sections may begin further down.
HEADER_ROWS = 300
VICON_SECTIONS = "trajectories", "model outputs", "segments", "joints", "devices"


class Layout(NamedTuple):
    """Where a table's data lies among the rows, and what is known of its columns.

    Attributes:
        measured: the columns of measurements, if the `program` that wrote them is known.
        computed: the columns that cannot take a new value, such as formulas.
    """

    first: int
    end: int | None
    names: list[str]
    program: str = ""
    measured: list[int] | None = None
    zeros_are_gaps: bool = False
    computed: frozenset[int] = frozenset()


def find_header(every: list[list[str]], markers: Sequence[str], header_rows: int | None) -> Layout:
    starts = [place for place, row in enumerate(every) if not is_blank(row)]
    rows = [every[place] for place in starts]
    if not rows:
        raise InputError("the file is empty")
    # Notes may be many, but the data has most of the numbers.
    sample = rows[len(rows) // SAMPLED_LINES + 1 :: len(rows) // SAMPLED_LINES + 1] or rows
    counts = np.array([sum(map(is_number, row[:PROBED_COLUMNS])) for row in sample])
    body = list(compress(sample, counts > counts.max() / 3)) or sample
    body = body[len(body) // 2 :]
    lengths = Counter(map(len, body))
    width = max(lengths, key=lambda length: (lengths[length], length in map(len, rows[:1]), length))
    probed = np.unique(np.linspace(0, width - 1, PROBED_COLUMNS).astype(int))
    numeric = [c for c in probed if _holds_numbers([cell_at(row, c) for row in body], markers)]
    if not numeric:
        raise InputError("no column holds numbers; if there are rows of them, set --separator")

    def names_columns(row: list[str], share: float = 1 / 2) -> bool:
        cells = [cell_at(row, column) for column in numeric]
        words = sum(not (is_number(cell) or is_no_value(cell, markers)) for cell in cells)
        return words > len(numeric) * share and len(row) >= width - 1 - 3 * (share < 1 / 2)

    def holds_data(row: list[str]) -> bool:
        numbers = sum(is_number(cell_at(row, column)) for column in numeric)
        return numbers > len(numeric) / 2 and len(row) > width / 2

    if header_rows is not None:
        first = sum(start < header_rows for start in starts)
        named = first
    else:
        first = next((i for i, row in enumerate(rows) if holds_data(row)), 0)
        named = max((i + 1 for i in range(first) if names_columns(rows[i])), default=0)
        above = {cell_at(rows[first - 1], column).strip() for column in numeric} - {""}
        has_names = 0 < named == first and len(above) == len(numeric)
        if _names_are_numbers(rows[first : first + 6], numeric, has_names):
            named = first + 1
        elif not named:
            # Without a header, rows above the first full one may be data with many gaps.
            while first and len(row := rows[first - 1]) == width:
                if not any(is_number(row[column]) for column in numeric):  # A title.
                    break
                first -= 1
        # A dash below a name says that the column has no unit.
        dashes = 0 < named < len(rows) and {cell.strip() for cell in rows[named]} <= {"", "-"}
        first = named + dashes or first
    if first >= len(rows):
        raise InputError("there are no rows below the header")
    top = named - 1
    while top > 0 and starts[top - 1] == starts[top] - 1 and names_columns(rows[top - 1], 1 / 5):
        top -= 1
    return Layout(starts[first], None, _names(rows[max(top, 0) : named], width, body))


def _holds_numbers(cells: list[str], markers: Sequence[str]) -> bool:
    given = [cell for cell in cells[:50] if not is_no_value(cell, markers)]
    return sum(map(is_number, given)) > len(given) / 2


def _names_are_numbers(rows: list[list[str]], columns: list[int], has_names: bool) -> bool:
    """As wavelengths are, or pandas' 0, 1, 2: in order, unlike the rows below them.

    A few numbers can be so by chance. They are data if the row above `has_names` for all columns,
    or if one of them starts a clock.
    """

    def values(row: list[str]) -> np.ndarray:
        cells = (cell_at(row, column).replace(",", ".") for column in columns)
        numbers = (parse_number(cell, ".") for cell in cells)
        return np.array([number for number in numbers if number is not None])

    def in_order(numbers: np.ndarray) -> bool:
        return len(numbers) > 1 and abs(np.sign(np.diff(numbers)).sum()) == len(numbers) - 1

    first, *below = map(values, rows)
    if not (below and in_order(first)):
        return False
    if len(first) >= LONG_RUN and not any(map(in_order, below)):
        return True
    alike = np.array([numbers for numbers in (first, *below) if len(numbers) == len(first)])
    steps = np.diff(alike, axis=0)
    clock = len(steps) > 2 and any(s[0] and np.allclose(s, s[0], 0.1, 0) for s in steps.T)
    if has_names or (clock and (first != np.arange(len(first))).any()):
        return False
    evenly = len(set(np.diff(first))) == 1 and not (first % 1).any()
    if evenly and all((numbers % 1).any() for numbers in below):
        return True
    # Years or wavelengths over whole numbers: evenly spaced, or far from anything below.
    rest = np.concatenate(below)
    apart = len(rest) > 0 and (first.min() > rest.max() + np.ptp(rest))
    alone = evenly and not any(len(set(np.diff(numbers))) == 1 for numbers in below)
    return len(first) >= 3 and (apart or (alone and (len(first) >= 4 or first[0] == 0)))


def _names(rows: list[list[str]], width: int, body: list[list[str]]) -> list[str]:
    rows = [[cell.strip() for cell in row] for row in rows]
    if rows and rows[-1][0].startswith("#"):  # As np.savetxt writes a header.
        alone = rows[-1][0] == "#" and len(rows[-1]) > width
        rows[-1] = rows[-1][1:] if alone else [rows[-1][0].lstrip("# ") or "#", *rows[-1][1:]]
    while len(rows) > 1 and all(map(UNIT.fullmatch, rows[-1])):
        rows.pop()
    is_short = max(map(len, rows), default=0) == width - 1
    if rows and is_short and any(cell_at(row, width - 1).strip() for row in body):
        rows = [["", *row] for row in rows]  # R leaves out the name of its row labels.
    width = max([width, *map(len, rows)])
    named = {column for column, cell in enumerate(rows[-1] if rows else []) if cell}
    unique = [row for row in rows if len({cell_at(row, c) for c in named} - {""}) == len(named)]
    if unique or not rows:
        fullest = max(reversed(unique), key=lambda row: sum(map(bool, row)), default=[])
        return numbered(fullest + [""] * (width - len(fullest)))
    # No row tells all columns apart, so a name above stands for the columns up to the next.
    *above, last = [row + [""] * (width - len(row)) for row in rows]
    levels = list(zip(*[*map(filled_forward, above), last], strict=True))
    unfilled = (" ".join(filter(None, parts)) for parts in zip(*[*above, last], strict=True))
    pairs = zip(levels, unfilled, strict=True)
    return numbered([" ".join(filter(None, parts)) if parts[-1] else own for parts, own in pairs])


def filled_forward(cells: list[str]) -> list[str]:
    return list(accumulate(cells, lambda before, cell: cell or before, initial=""))[1:]


def numbered(names: Sequence[str]) -> list[str]:
    """Each with a name of its own."""
    result, seen = [], Counter[str]()
    for column, name in enumerate(names):
        seen[name := name or f"column {column + 1}"] += 1
        result.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return result


class Head(NamedTuple):
    """Rows that are not empty, stripped, with their places among all rows."""

    rows: list[list[str]]
    places: list[int]

    @classmethod
    def of(cls, rows: Sequence[list[str]], start: int = 0) -> "Head":
        used = (place for place in range(start, len(rows)) if not is_blank(rows[place]))
        places = list(islice(used, HEADER_ROWS))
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
    others = f", of {len(sections)} sections; --table names another" * (len(sections) > 1)
    program = f"Vicon's {title}{others}"
    markers = next((row for row in head.rows[at::-1] if not any(row[:2])), [])
    numeric = (i for i in range(at + 1, len(head.rows)) if any(map(is_number, head.rows[i])))
    if (last := next(numeric, None)) is None:
        raise InputError("there are no rows below the header")
    names = _joined(markers, axes)
    measured = [
        column > 1 and bool(axis) and not re.search(r"\*\d+ \w+$", names[column])
        for column, axis in enumerate(axes)
    ]
    return head.layout(program, last - 1, names, measured)._replace(
        end=min((place for place in sections.values() if place > sections[title]), default=None),
        zeros_are_gaps=title == "trajectories",
    )


def _joined(above: list[str], below: list[str]) -> list[str]:
    above = [*above, *[""] * (len(below) - len(above))]
    parts = zip(above, filled_forward(above), below, strict=False)
    return [f"{carried} {low}".strip() if low else own for own, carried, low in parts]


EXPORTS = [_trc, _motive, _qualisys, _deeplabcut, _opensim, _sleap, _renishaw]
