"""Named columns, of which some are measurements. Each format says how they are read and saved."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.display import listed
from mcae_jax.errors import MOST_DOCUMENT_VALUES, InputError, check_limit
from mcae_jax.files import registry, roles
from mcae_jax.files.blocks import choose_section, data_rows, other_blocks, side_columns
from mcae_jax.files.coordinates import MARKS, NO_PLACE, companions, marked_as_lost, unseen
from mcae_jax.files.dialect import Dialect, is_blank
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.header import Layout, find_header, known_layout
from mcae_jax.files.measurements import Column, choose
from mcae_jax.files.numbers import is_number, marked_missing, parse_column
from mcae_jax.files.registry import check_conversion, from_stored, from_text, spelt

# The new values of each modelled column, with NaN where a cell stays, and how exact they must be.
Changes = dict[int, tuple[np.ndarray, float]]
SAMPLED_CELLS = 5000


class Contents(NamedTuple):
    """`lines` numbers the rows as the user sees them, and `notes` say how they were read."""

    layout: Layout
    columns: list[Column]
    lines: Sequence[int]
    notes: list[str]


class Table:
    """Only the modelled cells are ever written anew. Every other cell stays what it was."""

    bounds: tuple[float, float] | None = None
    rounds = False
    dialect = Dialect()

    def __init__(self, path: Path, contents: Contents, options: ReadOptions) -> None:
        self._source, (layout, self._columns, self._lines, self._read_as) = path, contents
        self._all_names, self._remarks = layout.names, list[str]()
        self._modelled = choose(layout, self._columns, options, self._remarks)
        values = np.stack([self._columns[column].numbers for column in self._modelled], axis=1)
        self._mark_gaps(values, layout, options)
        self._marked = self._repeated_words()
        for place, column in enumerate(self._modelled):
            slips = [row for row in self._columns[column].words if not self._marked[row, place]]
            for row in [*slips, *np.flatnonzero(np.isinf(values[:, place]))]:
                raise InputError(
                    f"row {self._lines[row]}, column {self._all_names[column]!r}: "
                    f"{self._columns[column].cells[row].strip()[:40]!r} is not a number; mend it, "
                    "name it with --missing, or pass the column through with --keep"
                )
        self._values = values
        self.names: list[str] | None = [self._all_names[column] for column in self._modelled]
        others = [each.numbers for c, each in enumerate(self._columns) if c not in self._modelled]
        first = np.array([bool(cell.strip()) for cell in self._columns[self._modelled[0]].cells])
        self._is_frame = np.any([first, *(~np.isnan(numbers) for numbers in others)], axis=0)
        # A row with no value at all would be invented, not cleaned.
        self._hold(~np.isnan(values).all(axis=1))

    @property
    def locked(self) -> np.ndarray:
        return self._marked[self._filled]

    def save(self, path: Path, changes: Changes) -> None:
        """In the source's own format."""
        raise NotImplementedError

    def with_lost_frames(self) -> Self:
        table = copy.copy(self)
        if (self._is_frame & ~self._filled).any():
            table._hold(self._filled | self._is_frame)
        return table

    def check_output(self, path: Path) -> None:
        if self._is_own(path):
            return
        if self._marked.any():
            raise InputError(
                f"another format would lose the words among the numbers; {path} must be in the "
                "format of the input, unless --missing makes gaps of them"
            )
        self._check_conversion(path)

    def check_entries(self, path: Path) -> None:
        self._check_conversion(path)

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        new = self._spread(np.where(values != self.values, values, np.nan), np.nan)
        new[self._marked] = np.nan
        if self._is_own(path):
            changes = {c: (new[:, i], resolution[i]) for i, c in enumerate(self._modelled)}
            return self.save(path, changes)
        modelled = list(np.where(np.isnan(new), self._values, new).T)
        for place in np.flatnonzero(np.isnan(new).all(axis=0)).tolist():
            # A double would round the long whole numbers of a column that did not change.
            old = self._typed(self._modelled[place], path)
            if not any(isinstance(cell, str) for cell in old):
                modelled[place] = old
        self._export(path, modelled)

    def write_entries(self, path: Path, entries: np.ndarray, words: Sequence[str] = ()) -> None:
        cells = np.array(words, object)[entries] if words else entries
        self._export(path, list(self._spread(cells, "" if words else np.nan).T))

    def all_rows(self, codes: np.ndarray) -> tuple[list[tuple[str, list[str]]], np.ndarray]:
        kept = [(n, list(self._stored(self._all_names.index(n)))) for n, _ in self.kept]
        return kept, self._spread(codes, np.nan)

    def _is_own(self, path: Path) -> bool:
        return registry.format_of(path) == registry.format_of(self._source)

    def _stored(self, column: int) -> Sequence[str]:
        """A column as the file has it, which is `Spelt` if its cells have types."""
        return self._columns[column].cells

    def _typed(self, column: int, path: Path) -> np.ndarray:
        cells = self._stored(column)
        return from_stored(cells.array) if isinstance(cells, Spelt) else from_text(cells, path)

    def _check_conversion(self, path: Path) -> None:
        width = len(self._columns)
        kept = map(self._stored, set(range(width)) - set(self._modelled))
        check_conversion(path, len(self._lines), width, itertools.chain([self._all_names], kept))

    def _spread(self, rows: np.ndarray, empty: float | str) -> np.ndarray:
        """Over all rows, of which some were left out."""
        dtype = object if empty == "" else float
        spread = np.full((len(self._filled), rows.shape[1]), empty, dtype)
        spread[self._filled] = rows
        return spread

    def _export(self, path: Path, modelled: list[np.ndarray]) -> None:
        new = dict(zip(self._modelled, modelled, strict=True))
        columns = [new[c] if c in new else self._typed(c, path) for c in range(len(self._columns))]
        registry.export(path, self._all_names, columns)

    def _hold(self, filled: np.ndarray) -> None:
        self._filled, self.values = filled, self._values if filled.all() else self._values[filled]
        self.labels = [f"row {line}" for line in itertools.compress(self._lines, filled)]
        self.kept = [
            (name, list(itertools.compress(self._columns[column].cells, filled)))
            for column, name in enumerate(self._all_names)
            if column not in self._modelled
            and (any(self._columns[column].cells) or name != f"column {column + 1}")
        ]
        self.notes = [
            f"Read {len(self.values):,} rows: {self._read_as[0]}.",
            *filter(None, self._read_as[1:]),
            f"Modelled: {listed(self.names or [])}.",
            f"Kept as they are: {listed([name for name, _ in self.kept], None)}.",
            *self._remarks,
            *[f"{np.sum(~filled):,} row(s) hold no value."] * (not filled.all()),
        ]

    def _repeated_words(self) -> np.ndarray:
        """The cells of a word that repeats, as OVER does. It is a mark, and a lone one a slip."""
        words = {
            (row, place): self._columns[column].cells[row].strip()
            for place, column in enumerate(self._modelled)
            for row in self._columns[column].words
        }
        counts = Counter(words.values())
        marks = {word for word, count in counts.items() if count > 1 and not is_number(word)}
        marked = np.zeros((len(self._lines), len(self._modelled)), bool)
        for cell, word in words.items():
            marked[cell] = word in marks
        if marks:
            self._remarks.append(
                f"{marked.sum():,} cell(s) hold {', '.join(sorted(marks)[:5])}, and stay as they "
                "are; --missing makes gaps of them."
            )
        return marked

    def _mark_gaps(self, values: np.ndarray, layout: Layout, options: ReadOptions) -> None:
        points, confidences, _ = companions(self._all_names, [c.numbers for c in self._columns])
        infinite = unseen(values, [self._all_names[c] for c in self._modelled], self._all_names)
        places, marks, rated = {c: place for place, c in enumerate(self._modelled)}, 0, False
        for point in (p for p in points if set(p) <= places.keys()):
            own, confidence = [places[column] for column in point], None
            if point[0] in confidences:
                confidence, rated = self._columns[confidences[point[0]]].numbers, True
            lost = np.isinf(values[:, own]).any(axis=1)
            if not (options.keep_zeros or NO_PLACE.search(self._all_names[point[0]])):
                lost = marked_as_lost(values[:, own], confidence, layout.zeros_are_gaps)
                marks += np.sum(lost & np.isfinite(values[:, own]).all(axis=1))
            if confidence is not None and options.min_likelihood is not None:
                lost |= confidence < options.min_likelihood
            values[np.ix_(lost, own)] = np.nan
        values[infinite] = np.nan
        if options.min_likelihood is not None and not rated:
            raise InputError("--min-likelihood needs likelihood columns, as DeepLabCut writes them")
        if marks:
            self._remarks.append(MARKS.format(marks))


def typed_contents(
    names: list[str], arrays: Sequence[np.ndarray], how: str, options: ReadOptions
) -> Contents:
    """Of a format whose columns know their types."""
    columns = [Column(Spelt(array), _numbers(array, options), []) for array in arrays]
    return Contents(Layout(0, None, names), columns, range(1, 1 + len(arrays[0])), [how])


def _numbers(array: np.ndarray, options: ReadOptions) -> np.ndarray:
    if array.dtype == object:  # Decimals, or whole numbers with gaps.
        array = np.array([float(c) if type(c) in (Decimal, int) else np.nan for c in array])
    if array.dtype.kind not in "iuf":
        return np.full(len(array), np.nan)
    return marked_missing(array.astype(float), options.missing)


class Spelt(Sequence[str]):
    """An array's cells as text, which is made only when it is asked for."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Spelt(self.array[index])
        return spelt(self.array[index])


def read_grid(
    rows: list[list[str]],
    lines: Sequence[int],
    options: ReadOptions,
    find_decimal: Callable[[Iterator[list[str]]], str],
) -> tuple[Contents, list[int], str]:
    """Also the places of the data among `rows`, and the decimal mark. `lines` count from 1."""
    above = None if options.header_rows is None else sum(n <= options.header_rows for n in lines)
    layout = known_layout(rows, options.table) if above is None else None
    every, section, note = rows, slice(0, None), ""
    if layout is None:
        if above is None:
            section, note = choose_section(rows, options.table)
        rows = list(rows)
        for place in other_blocks(rows[section], options.missing):
            if place >= (above or 0):
                rows[section.start + place] = []
        layout = find_header(rows[section], options.missing, above)
        layout = layout._replace(first=section.start + layout.first, end=section.stop)
    body = rows[layout.first : layout.end]
    header = rows[layout.first - 1] if layout.first else None
    places = [layout.first + place for place in data_rows(body, options.missing, header)]
    cells = _columns(rows, places, lines, layout)
    layout = layout._replace(computed=side_columns(cells, layout.names))
    decimal = options.decimal or find_decimal(_sampled(cells, layout.names))
    columns = [Column(column, *parse_column(column, decimal, options.missing)) for column in cells]
    others = sum(not is_blank(row) for row in every[layout.first :]) - len(places)
    notes = [
        f"{lines[layout.first] - 1} line(s) above the data",
        layout.program and f"The layout is that of {layout.program}.",
        note,
        f"Left alone: {others:,} note(s), total(s) or other row(s)." * (others > 0),
    ]
    return Contents(layout, columns, [lines[place] for place in places], notes), places, decimal


def _columns(
    rows: list[list[str]], places: list[int], lines: Sequence[int], layout: Layout
) -> list[Sequence[str]]:
    width, even = len(layout.names), []
    check_limit("the table has {} cells", width * len(places), MOST_DOCUMENT_VALUES, "split it")
    for place in places:
        row = rows[place]
        if len(row) > width and not is_blank(row[width:]):
            raise InputError(
                f"row {lines[place]} has {len(row)} cells where the table has {width}; "
                "mend it, or set --separator or --header-rows"
            )
        even.append(row if len(row) == width else (row + [""] * width)[:width])
    if not even:
        raise InputError("there are no rows below the header")
    return list(zip(*even, strict=True))


def _sampled(columns: list[Sequence[str]], names: list[str]) -> Iterator[list[str]]:
    """Not from ids and clocks, which another program may have written."""
    pairs = zip(columns, names, strict=True)
    measured = [column for column, name in pairs if not roles.is_label_name(name)]
    rows = sample_ids(len(columns[0]), max(SAMPLED_CELLS // len(columns), 20))
    return ([column[row] for row in rows] for column in measured or columns)
