"""CSV, TSV, TRC and other text tables, plain or gzipped."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files import registry
from mcae_jax.core.files.dialect import SEPARATORS, Dialect, read_lines, split_rows
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.grid import read_grid
from mcae_jax.core.files.numbers import find_decimal, format_column, is_number
from mcae_jax.core.files.table import Changes, Table
from mcae_jax.core.limits import check_document_size, check_row_size
from mcae_jax.core.report.tables import as_text


class TextTable(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        if options.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {options.decimal!r}")
        lines, dialect = read_lines(path, options.encoding, options.separator)
        if (separator := dialect.separator) != " ":
            widths = [line.count(separator) + 1 for line in lines]
            check_row_size((max(widths, default=0),), path)
            check_document_size(path, sum(widths))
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
        spelt = {}
        for column, (values, resolution) in changes.items():
            like = next(filter(is_number, self._columns[column].cells), "")
            spelt[column] = format_column(values, resolution, self.dialect.decimal, like)
        self._save_cells(path, spelt)

    def write_entries(self, path: Path, entries: np.ndarray, words: Sequence[str] = ()) -> None:
        if not self._is_own(path):
            return super().write_entries(path, entries, words)
        if not words:
            numbers = np.char.replace(np.char.mod("%.3g", entries), ".", self.dialect.decimal)
            entries = np.where(np.isnan(entries), "", numbers)
        spelt = self._spread(np.array(words, object)[entries] if words else entries, "")
        self._save_cells(path, dict(zip(self._modelled, spelt.T.tolist(), strict=True)), True)

    def _is_own(self, path: Path) -> bool:
        listed = registry.format_of(path)
        return listed in (registry.TEXT, None) and path.suffix.lower() not in registry.NOT_READ

    def _save_cells(self, path: Path, new: dict[int, list[str]], blanks: bool = False) -> None:
        """A row with no new cell keeps its text. Without `blanks`, an empty cell is not new."""
        at, same = {place: row for row, place in enumerate(self._places)}, self.dialect.suits(path)

        def edited(place: int) -> Sequence[str] | str:
            cells = self._rows[place]
            if (row := at.get(place)) is not None:
                own = [(c, column[row]) for c, column in new.items() if blanks or column[row]]
                if own:
                    cells = cells + [""] * (max(own)[0] + 1 - len(cells))
                    for column, cell in own:
                        cells[column] = cell
                    return cells
            return (
                "".join(self._lines_of[self._ends[place] : self._ends[place + 1]])
                if same
                else cells
            )

        declared = not same and self._lines_of[0].startswith("sep=")
        self.dialect.write(path, map(edited, range(declared, len(self._rows))))


read = TextTable


def export(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    def spelt(column: np.ndarray) -> list[str]:
        if column.dtype == object:
            return [cell if is_number(cell) else str(as_text(cell)) for cell in column]
        return [
            "" if value != value else f"{value:.17g}" if value % 1 == 0 else repr(value)
            for value in column.tolist()
        ]

    header = [str(as_text(name)) for name in names]
    Dialect(suffix="").write(path, [header, *zip(*map(spelt, columns), strict=True)])
