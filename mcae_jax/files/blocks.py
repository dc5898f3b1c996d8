"""Where a table ends: at another table, a block of settings, or a footer of notes or statistics."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from mcae_jax.errors import InputError
from mcae_jax.files.dialect import cell_at, is_blank
from mcae_jax.files.numbers import is_missing, is_no_value, is_number, parse_column, parse_number

NUMERIC = re.compile(r"\s*[-+−]?[.,]?\d[\d.,eE+-]*\s*")
# Fewer rows of numbers are settings or notes, not a table.
FEWEST_ROWS = 4
# The most rows of words from a table's title to its data.
MOST_HEADER_ROWS = 8
PROBED_ROWS, PROBED_COLUMNS = 20, 40
TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?", re.I)
STATISTIC = re.compile(r"(sum|mean|average|avg|sd|std|stdev|median|min|max|count):?", re.I)
# A person may be called Max or Min, and a state SD.
ALSO_NAMES: dict[str, Callable[[np.ndarray], float]] = {"max": np.max, "min": np.min, "sd": np.std}
# In standard deviations. A statistic may be stale, or made from more digits than the cells show.
LEEWAY = 0.3
FOOTER_COLUMNS, MOST_STATISTICS = 20, 12


def choose_section(rows: Sequence[list[str]], wanted: str | None) -> tuple[slice, str]:
    """The largest table unless one is `wanted`, and a note if there was a choice."""
    used = [place for place, row in enumerate(rows) if not is_blank(row)]
    numeric = [any(map(NUMERIC.fullmatch, rows[place])) for place in used]
    starts, headers, run = [0], set(), 0
    for index, place in enumerate(used):
        if numeric[index]:
            run += 1
            continue
        ahead = numeric[index : index + MOST_HEADER_ROWS + FEWEST_ROWS]
        if True not in ahead[:MOST_HEADER_ROWS]:
            continue
        first = ahead.index(True)
        header, below = rows[used[index + first - 1]], rows[used[index + first]]
        if sum(ahead[first:]) >= FEWEST_ROWS and is_header_of(header, below):
            # A header that is repeated goes on with the same table.
            if run >= FEWEST_ROWS and tuple(header) not in headers:
                starts.append(place)
            headers.add(tuple(header))
            run = 0
    tables = [slice(*ends) for ends in pairwise([*starts, len(rows)])]
    if wanted and not (wanted.isdigit() and 0 < int(wanted) <= len(tables)):
        raise InputError(f"--table must be a number from 1 to {len(tables)}, not {wanted!r}")
    if len(tables) == 1:
        return tables[0], ""
    sizes = [sum(len(list(filter(None, row))) for row in rows[table]) for table in tables]
    number = int(wanted) if wanted else 1 + sizes.index(max(sizes))
    return tables[number - 1], f"Table {number} of {len(tables)}; --table chooses another."


def is_header_of(header: list[str], below: list[str]) -> bool:
    above = [name for name, cell in zip(header, below, strict=False) if NUMERIC.fullmatch(cell)]
    return len(set(above)) > 1 and sum(not is_missing(name) for name in above) > 0.75 * len(above)


class Block(NamedTuple):
    """The places of some rows without numbers, and of the rows with numbers that follow them."""

    heading: list[int]
    body: list[int]
    apart: bool


def other_blocks(rows: Sequence[list[str]], markers: Sequence[str]) -> list[int]:
    """The places of the rows in blocks that are unlike the one with most cells.

    An empty row or a title may only part one table's groups, and one odd cell is a slip that the
    user should hear of. So a block must differ in two ways, or be wider or have its own header.
    """
    blocks = _blocks(rows)
    if len(blocks) < 2:
        return []
    sizes = [len(b.body) * _extent(rows[b.body[len(b.body) // 2]]) for b in blocks]
    main = sizes.index(max(sizes))
    if len(blocks[main].body) < FEWEST_ROWS:
        return []
    sample = _probed(rows, blocks[main].body[1:])  # The first row may be names that are numbers.
    fullest = max(sample, key=lambda row: sum(map(bool, row)))
    headed = (
        (index, rows[place])
        for index in range(main, -1, -1)
        for place in blocks[index].heading
        if is_header_of(rows[place], fullest) and 2 * _extent(rows[place]) > _extent(fullest)
    )
    top, header = next(headed, (0, rows[blocks[main].body[0]]))
    widest, narrowest = max(map(_extent, [header, *sample])), min(map(_extent, sample))
    longest = max(map(len, [header, *sample]))
    labels = {_kind(row[0], markers) for row in sample}
    probed = np.unique(np.linspace(0, widest - 1, PROBED_COLUMNS).astype(int)).tolist()
    numeric = [c for c in probed if all(_kind(cell_at(r, c), markers) in "0 " for r in sample)]

    def is_title(row: list[str]) -> bool:
        """And not a row of the table that has lost all its values."""
        return len(row) < narrowest or _kind(row[0], markers) not in labels

    def is_other(block: Block, after_another: bool, above_header: bool) -> bool:
        body, heading = _probed(rows, block.body), [rows[place] for place in block.heading]
        if header in heading or header == body[0]:
            return False
        seen: Counter[str] = Counter()
        for row in body:
            seen["wider"] += _extent(row) > widest
            seen["narrower"] += _extent(row) < narrowest
            seen["label"] += _kind(row[0], markers) not in labels
            seen["words"] += any(_kind(cell_at(row, c), markers) in "a:" for c in numeric if c)
        found = {sign for sign, count in seen.items() if count > len(body) / 2}
        named = block.apart and any(is_header_of(row, body[-1]) for row in heading)
        # Within the table's cells, it may only fill a last column that is empty elsewhere.
        wider = "wider" in found and len(body) > 1 and len(body[-1]) > longest
        titled = bool(heading) and (block.apart or any(map(is_title, heading)))
        signs = len(found) + titled + named + wider
        # Once another block has begun, any difference in the rows says that it goes on.
        return above_header or signs > 1 or (after_another and bool(found))

    other: list[bool] = []
    for index, block in enumerate(blocks):
        other.append(index != main and is_other(block, any(other[-1:]), index < top))
    for index, (block, below) in enumerate(pairwise(blocks[: main + 1])):
        # One row of numbers, as wide as the table and just above it, is a part of its header.
        joined = not (other[index + 1] or (below.apart and below.heading))
        if joined and len(block.body) == 1 and narrowest <= _extent(rows[block.body[0]]) <= widest:
            other[index] = False
    places = [p for block in compress(blocks, other) for p in block.heading + block.body]
    return places + list(range(blocks[-1].body[-1] + 1, len(rows))) * other[-1]


def side_columns(columns: Sequence[Sequence[str]], names: Sequence[str]) -> frozenset[int]:
    """Those that an empty column parts from the table, and that end in its upper half."""
    half = len(columns[0]) // 2
    short = [is_blank(cells[half:]) for cells in columns]
    parts = [
        column
        for column, cells in enumerate(columns)
        if short[column] and names[column] == f"column {column + 1}" and is_blank(cells)
    ]
    sides = (range(*ends) for ends in pairwise([0, *parts, len(columns)]))
    return frozenset(c for side in sides if parts and all(short[c] for c in side) for c in side)


def _blocks(rows: Sequence[list[str]]) -> list[Block]:
    used = [place for place, row in enumerate(rows) if not is_blank(row)]
    # Some files have an empty row after every row.
    usual = np.median(np.diff(used)) if len(used) > 1 else 1
    blocks, heading, apart = list[Block](), list[int](), True
    for above, place in pairwise([-1, *used]):
        apart |= bool(place - above > usual)
        if not (any(map(NUMERIC.fullmatch, rows[place])) or any(map(is_number, rows[place]))):
            heading.append(place)
            continue
        if heading or apart:
            blocks.append(Block(heading, [], apart))
            heading, apart = [], False
        blocks[-1].body.append(place)
    return blocks


def _probed(rows: Sequence[list[str]], places: list[int]) -> list[list[str]]:
    return [rows[place] for place in places[:: len(places) // PROBED_ROWS + 1]]


def _extent(row: list[str]) -> int:
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _kind(cell: str, markers: Sequence[str]) -> str:
    """A space for a gap, 0 for a number, a colon for a time or a date, and a for a word."""
    if is_no_value(cell, markers):
        return " "
    return "0" if is_number(cell) else ":" if re.match(r"\s*\d+[-:/.]\d", cell) else "a"


def data_rows(rows: list[list[str]], markers: Sequence[str], header: list[str] | None) -> list[int]:
    places = [
        i for i, row in enumerate(rows) if not (is_blank(row) or _is_remark(row) or row == header)
    ]
    if not places:
        return places
    first = rows[places[0]]
    end = noted = _start_of_notes(rows, places, markers)

    def is_note(row: list[str]) -> bool:
        # Below a column of ids, a single word is one more id.
        an_id = len(row) > 1 and " " not in _label(row) and not is_number(first[0])
        return is_blank(row[1:]) and not (is_number(row[0]) or an_id)

    while end and (is_note(row := rows[places[end - 1]]) or STATISTIC.fullmatch(_label(row))):
        end -= 1
    while end < noted and _is_a_name(rows[places[end]], rows[: places[end]], first, markers):
        end += 1
    return places[:end]


def _start_of_notes(rows: list[list[str]], places: list[int], markers: Sequence[str]) -> int:
    """Notes begin with a word where the data has a number, or are words below an empty row."""
    first, end = rows[places[0]], len(places)
    numbered, usual = is_number(first[0]), sum(map(is_number, first))
    for index in range(len(places) - 1, 0, -1):
        row, apart = rows[places[index]], places[index] > places[index - 1] + 1
        numbers = sum(map(is_number, row))
        few, statistic = 2 * numbers <= usual, numbered and len(places) - index <= MOST_STATISTICS
        if is_number(row[0]) or is_no_value(row[0], markers) or not (few or statistic):
            break
        wordy = not (numbers or all(is_no_value(cell, markers) for cell in row[1:]))
        if (apart and (numbered or wordy)) or (numbered and few and end == index + 1):
            end = index
    return end


def _label(row: list[str]) -> str:
    return next(filter(None, map(str.strip, row)))


def _is_remark(row: list[str]) -> bool:
    comment = row[0].startswith("#") and not any(map(is_number, row[1:]))
    return comment or bool(TOTAL.fullmatch(_label(row)))


def _is_a_name(
    row: list[str], above: list[list[str]], first: list[str], markers: Sequence[str]
) -> bool:
    """The label stands among other words, and the row's numbers are not that statistic."""
    statistic = ALSO_NAMES.get(_label(row).casefold())
    place = [cell.strip() for cell in row].index(_label(row))
    if not statistic or is_number(cell_at(first, place).strip() or "0"):
        return False
    data = [other for other in above if not (is_blank(other) or _is_remark(other))]

    def agrees(column: int, decimal: str) -> bool:
        values = parse_column([cell_at(other, column) for other in data], decimal, markers)[0]
        stated, values = parse_number(row[column], decimal), values[~np.isnan(values)]
        if stated is None or not len(values):
            return False
        return bool(abs(statistic(values) - stated) <= LEEWAY * values.std())

    numbers = [column for column, cell in enumerate(row) if is_number(cell)][:FOOTER_COLUMNS]
    return sum(agrees(c, ".") or agrees(c, ",") for c in numbers) < len(numbers) / 2
