"""Excel workbooks. One sheet is cleaned, and no formula is touched."""

import math
import warnings
import zipfile
from dataclasses import replace
from datetime import date, time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, MergedCell, WriteOnlyCell

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.grid import SAMPLED_CELLS, read_grid
from mcae_jax.core.files.numbers import find_decimal, format_column, is_number
from mcae_jax.core.files.table import Changes, Table
from mcae_jax.core.limits import MOST_SHEET_CELLS, MOST_WORKBOOK_BYTES, check_limit


class Workbook(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_limit(f"{path} unpacks to {{}} bytes", size, MOST_WORKBOOK_BYTES, "save it as CSV")
        book = _load(path, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        named = [title for title in sheets if title.casefold() == (options.table or "").casefold()]
        self._title = named[0] if named else max(sheets, key=lambda t: _size(sheets[t]))
        if options.table and not (named or options.table.isdigit()):
            raise InputError(f"--table: {path} has the sheets {', '.join(sheets)}")
        options, sheet = replace(options, table=None) if named else options, sheets[self._title]
        cells = sheet.max_row * sheet.max_column
        check_limit(f"the sheet {self._title} spans {{}} cells", cells, MOST_SHEET_CELLS)
        values = list(sheet.values)
        texts = (cell for row in values for cell in row if isinstance(cell, str))
        decimal = options.decimal or find_decimal([list(islice(texts, SAMPLED_CELLS))], ";")
        rows = [[_spelt(cell, decimal) for cell in row] for row in values]
        written = _load(path, data_only=False)[self._title]
        formulas = pd.DataFrame([[cell.data_type == "f" for cell in row] for row in written])
        numbers = pd.DataFrame([list(map(is_number, row)) for row in rows]) | formulas
        computed = np.flatnonzero(formulas.sum() > numbers.sum() / 2).tolist()
        # A row in which the other columns are formulas too holds statistics.
        others = (part.drop(columns=computed).sum(axis=1) for part in (formulas, numbers))
        for row in np.flatnonzero(next(others) > np.maximum(next(others) / 2, 1)).tolist():
            rows[row] = []
        contents, self._places, _ = read_grid(
            rows, range(1, len(rows) + 1), options, lambda _: decimal
        )

        layout = contents.layout._replace(computed=frozenset(computed))
        other = f" of {len(sheets)} (--table names another)" * (len(sheets) > 1)
        contents.notes[0] = f"the sheet {self._title}{other}, {contents.notes[0]}"
        super().__init__(path, contents._replace(layout=layout), options)

    def save(self, path: Path, changes: Changes) -> None:
        book = _load(self._source, keep_vba=self._source.suffix.lower() == ".xlsm", rich_text=True)
        sheet = book[self._title]
        for column, (values, resolution) in changes.items():
            spelt = format_column(values, resolution, ".")
            for row in np.flatnonzero(~np.isnan(values)).tolist():
                cell = sheet.cell(self._places[row] + 1, column + 1)
                if cell.data_type != "f" and not isinstance(cell, MergedCell):
                    cell.value = float(spelt[row])
        book.save(path)


read = Workbook


def export(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    check_limit("the table has {} rows", len(columns[0]), 2**20 - 1, "write it as CSV")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def entry(value: Any) -> Any:
        if not isinstance(value, str):
            return value if math.isfinite(value) else None
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"  # Or text that begins with = would be a formula.
        return cell

    for row in [names, *zip(*(column.tolist() for column in columns), strict=True)]:
        sheet.append(list(map(entry, row)))
    book.save(path)


def _load(path: Path, **options: bool) -> Any:
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        return openpyxl.load_workbook(file, **options)


def _size(sheet: Any) -> int:
    """How many numbers it holds. Iterating would make every cell between its corners."""
    cells = sheet._cells.values()
    return sum(isinstance(c.value, int | float) or is_number(str(c.value)) for c in cells)


def _spelt(cell: Any, decimal: str) -> str:
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return "" if cell is None else str(cell)
