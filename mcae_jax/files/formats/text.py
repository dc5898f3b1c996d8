"""CSV, TSV, TRC and other text tables, plain or gzipped."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mcae_jax.display import as_text
from mcae_jax.errors import InputError, check_row_size
from mcae_jax.files.dialect import (
    SEPARATORS,
    Dialect,
    read_lines,
    skips_spaces,
    split_rows,
    suffix_of,
    with_cells,
)
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.numbers import find_decimal, format_column, is_number
from mcae_jax.files.registry import spelt
from mcae_jax.files.table import Changes, Table, read_grid

PLAIN_SUFFIXES = "", ".csv", ".tsv", ".tab", ".txt", ".dat"


class TextTable(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        if options.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {options.decimal!r}")
        lines, dialect = read_lines(path, options.encoding, options.separator)
        separator = dialect.separator
        self._rows, starts = split_rows(lines, separator)
        decimal_of = partial(find_decimal, separator=separator)
        contents, self._places, decimal = read_grid(
            self._rows, [n + 1 for n in starts], options, decimal_of
        )
        check_row_size((len(contents.columns),), path)
        ends = [*starts, len(lines)]
        first, last = ends[self._places[0]], ends[self._places[-1] + 1]
        if any('"' in line for line in lines[first:last]):
            split_rows(lines[first:last], separator, first, strict=True)
        self._lines_of, self._ends, self.dialect = lines, ends, replace(dialect, decimal=decimal)
        name = {mark: name for name, mark in SEPARATORS.items()}.get(separator, separator)
        point = "point" if decimal == "." else "comma"
        contents.notes[0] = (
            f"separator {name}, decimal {point}, {dialect.encoding}, {contents.notes[0]}"
        )
        super().__init__(path, contents, options)

    def save(self, path: Path, changes: Changes) -> None:
        cells = {}
        for column, (values, resolution) in changes.items():
            like = next(filter(is_number, self._columns[column].cells), "")
            cells[column] = format_column(values, resolution, self.dialect.decimal, like)
        self._save_cells(path, cells)

    def write_entries(self, path: Path, entries: np.ndarray, words: Sequence[str] = ()) -> None:
        if not self._is_own(path):
            return super().write_entries(path, entries, words)
        if not words:
            numbers = np.char.replace(np.char.mod("%.3g", entries), ".", self.dialect.decimal)
            entries = np.where(np.isnan(entries), "", numbers)
        cells = self._spread(np.array(words, object)[entries] if words else entries, "")
        self._save_cells(path, dict(zip(self._modelled, cells.T.tolist(), strict=True)), True)

    def check_entries(self, path: Path) -> None:
        self.check_output(path)

    def _is_own(self, path: Path) -> bool:
        """Another suffix must be one that asks for no more than a table of text."""
        return not path.is_dir() and suffix_of(path) in (self.dialect.suffix, *PLAIN_SUFFIXES)

    def _save_cells(self, path: Path, new: dict[int, list[str]], blanks: bool = False) -> None:
        """All other text stays as it is. Without `blanks`, an empty cell is not new."""
        at, same = {place: row for row, place in enumerate(self._places)}, self.dialect.suits(path)

        spaced = skips_spaces(self._lines_of, separator := self.dialect.separator)

        def edited(place: int) -> Sequence[str] | str:
            row = at.get(place)
            own = {} if row is None else {c: n[row] for c, n in new.items() if blanks or n[row]}
            if same:
                text = "".join(self._lines_of[self._ends[place] : self._ends[place + 1]])
                return with_cells(text, own, separator, spaced) if own else text
            cells = self._rows[place] + [""] * (max(own, default=-1) + 1 - len(self._rows[place]))
            return [own.get(column, cell) for column, cell in enumerate(cells)]

        declared = not same and self._lines_of[0].startswith("sep=")
        self.dialect.write(path, map(edited, range(declared, len(self._rows))))


read = TextTable


def export(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    def text(cell: object) -> str:
        return str(as_text(cell)) if isinstance(cell, str) and not is_number(cell) else spelt(cell)

    header = [str(as_text(name)) for name in names]
    Dialect(suffix="").write(
        path, [header, *zip(*(map(text, c.tolist()) for c in columns), strict=True)]
    )
