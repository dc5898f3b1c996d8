"""Excel workbooks. The file is copied, with new values in the XML of one sheet.

Rows and columns count from 0. The elements are those of SpreadsheetML (ECMA-376, part 1).
"""

import codecs
import io
import math
import re
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat
from xml.sax.saxutils import escape

import numpy as np
import openpyxl
from openpyxl.cell.cell import WriteOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

from mcae_jax.errors import MOST_SHEET_CELLS, MOST_WORKBOOK_BYTES, InputError, check_limit
from mcae_jax.files.document import ReadOptions, as_damage
from mcae_jax.files.numbers import affixes, find_decimal, format_column, is_number
from mcae_jax.files.table import SAMPLED_CELLS, Changes, Spelt, Table, read_grid

ROW_DEPTH, CELL_DEPTH = 3, 4
CELL = re.compile(rb"<([^\s/>]+)[^>]*?(?:/>|>.*?</\1\s*>)", re.S)
CALCULATION = re.compile(rb"(<(?:[\w.-]+:)?calcPr)\b([^>]*)")
FULL_CALCULATION = re.compile(rb"""\s+fullCalcOnLoad\s*=\s*["']\w*["']""")
# The schema fixes the order of a workbook's elements, and these come before calcPr.
BEFORE_CALCULATION = re.compile(
    rb"</([\w.-]+:|)(?:sheets|functionGroups|externalReferences|definedNames)\s*>"
    rb"|<([\w.-]+:|)(?:functionGroups|externalReferences|definedNames)\b[^>]*/>"
)

Area = tuple[slice, slice]
# An encrypted workbook, or one in the format of .xls, begins with this.
COMPOUND_FILE = bytes.fromhex("d0cf11e0")
# Excel keeps 15 digits of a number, and from 12 on it shows an exponent unless told not to.
EXACT_BELOW, PLAIN_BELOW = 10**15, 10**11
# What XML cannot hold is written as _xHHHH_, and so is an underscore that looks like that.
TO_ESCAPE = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")


class _Walk:
    """Follows the place of each row and cell, whose own `r` may be left out."""

    def __init__(self, encoding: str | None = None) -> None:
        self.parser, self.depth, self.row, self.column = expat.ParserCreate(encoding), 0, -1, -1
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end

    def opened(self, name: str, prefix: str, attributes: dict[str, str]) -> None:
        raise NotImplementedError

    def row_closed(self) -> None:
        pass

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        name, given = tag.rpartition(":")[2], attributes.get("r")
        if name == "c" and self.depth == CELL_DEPTH:
            letters = given and given.rstrip("0123456789")
            self.column = column_index_from_string(letters) - 1 if letters else self.column + 1
        elif name == "row" and self.depth == ROW_DEPTH:
            self.row, self.column = int(float(given)) - 1 if given else self.row + 1, -1
        self.opened(name, tag[: -len(name)], attributes)

    def _end(self, tag: str) -> None:
        if self.depth == ROW_DEPTH and tag.rpartition(":")[2] == "row":
            self.row_closed()
        self.depth -= 1


@dataclass
class Outline:
    """How far a sheet's contents reach, and where no value can be put.

    Attributes:
        formulas: the columns that have one, by row.
        spills: the cells that array formulas fill, of which only the first shows the formula.
    """

    height: int = 0
    width: int = 0
    formulas: dict[int, list[int]] = field(default_factory=dict)
    spills: list[Area] = field(default_factory=list)
    merged: list[Area] = field(default_factory=list)


def _outline(sheet: Any) -> Outline:
    """A sheet's own `dimension` is not believed, since it may be wrong or count empty cells."""
    found = Outline()

    class Survey(_Walk):
        def opened(self, name: str, prefix: str, attributes: dict[str, str]) -> None:
            if self.depth == CELL_DEPTH + 1 and name in ("v", "is", "f"):
                found.height = max(found.height, self.row + 1)
                found.width = max(found.width, self.column + 1)
                if name == "f":
                    found.formulas.setdefault(self.row, []).append(self.column)
                    if attributes.get("t") in ("array", "dataTable") and "ref" in attributes:
                        found.spills.append(_area(attributes["ref"]))
            elif name == "mergeCell" and "ref" in attributes:
                found.merged.append(_area(attributes["ref"]))

    with sheet._get_source() as xml, as_damage(expat.ExpatError, LookupError):
        Survey().parser.ParseFile(xml)
    return found


def with_cells(sheet: bytes, new_in_row: Callable[[int], dict[int, str]], text: set[int]) -> bytes:
    """With new cells, by column in rising order. They are numbers except in the `text` columns."""
    sheet, encoded = _as_utf8(sheet)
    result = bytearray()

    class Patch(_Walk):
        copied, prefix = 0, ""
        new: dict[int, str]
        styles: dict[int, str | None]

        def opened(self, name: str, prefix: str, attributes: dict[str, str]) -> None:
            if name == "row" and self.depth == ROW_DEPTH:
                self.new, self.prefix = new_in_row(self.row), prefix
            elif name == "c" and self.depth == CELL_DEPTH:
                self.styles[self.column] = attributes.get("s")
                while self.new and (column := next(iter(self.new))) <= self.column:
                    self.put(column, replaces=column == self.column)

        def row_closed(self) -> None:
            for column in list(self.new):
                self.put(column, replaces=False)

        def put(self, column: int, replaces: bool) -> None:
            """A cell that was not stored takes the style of the one above it."""
            at, p, value = self.parser.CurrentByteIndex, self.prefix, self.new.pop(column)
            style = f' s="{escape(s)}"' if (s := self.styles.get(column)) else ""
            start = f'<{p}c r="{get_column_letter(column + 1)}{self.row + 1}"{style}'
            inside = f"><{p}v>{value}</{p}v>"
            if column in text:
                inside = f' t="inlineStr"><{p}is><{p}t>{escape(value)}</{p}t></{p}is>'
            cell = f"{start}{inside}</{p}c>".encode("ascii", "xmlcharrefreplace")
            result.extend(sheet[self.copied : at] + cell)
            self.copied = old.end() if replaces and (old := CELL.match(sheet, at)) else at

    patch = Patch("utf-8")
    patch.new, patch.styles = {}, {}
    patch.parser.Parse(sheet, True)
    return encoded(bytes(result) + sheet[patch.copied :])


def with_recalculation(workbook: bytes) -> bytes:
    """Asks the program that opens it to compute the formulas, whose stored results are stale."""
    workbook, encoded = _as_utf8(workbook)
    flag = b' fullCalcOnLoad="1"'
    if (old := CALCULATION.search(workbook)) is None:
        *_, last = BEFORE_CALCULATION.finditer(workbook)
        start = end = last.end()
        new = b"<%scalcPr%s/>" % (last[1] or last[2] or b"", flag)
    else:
        start, end = old.span()
        new = old[0] if flag in old[2] else old[1] + flag + FULL_CALCULATION.sub(b"", old[2])
    return encoded(workbook[:start] + new + workbook[end:])


def _as_utf8(part: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
    """And the way back. A package's parts are in UTF-8 or UTF-16."""
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    if encoding := marks.get(part[:2]):
        return part.decode(encoding).encode(), lambda new: new.decode().encode(encoding)
    return part, bytes


def _area(reference: str) -> Area:
    left, top, right, bottom = range_boundaries(reference)
    return slice((top or 1) - 1, bottom), slice((left or 1) - 1, right)


class Workbook(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        with _opened(path) as reader:
            sheets = {sheet.title: sheet for sheet in reader.wb.worksheets}
            wanted = (options.table or "").casefold()
            named = [title for title in sheets if title.casefold() == wanted]
            if wanted and not (named or wanted.isdigit()):
                raise InputError(f"--table: {path} has the sheets {', '.join(sheets)}")
            if not sheets:
                raise InputError(f"{path} has no sheet of cells")
            shapes = {title: _outline(sheets[title]) for title in named or sheets}
            title, *rivals = shapes
            title = max(shapes, key=lambda t: _size(sheets[t], shapes[t])) if rivals else title
            shape = shapes[title]
            span = shape.height * shape.width
            check_limit(f"the sheet {title} spans {{}} cells", span, MOST_SHEET_CELLS)
            stored = _values(sheets[title], shape)
            self._parts = sheets[title]._worksheet_path, reader.parser.workbook_part_name
        options = replace(options, table=None) if named else options
        formulas, hidden = _formulas_and_hidden(shape)
        stored[hidden] = None
        texts = (cell for cell in stored.flat if isinstance(cell, str))
        decimal = options.decimal or find_decimal([list(islice(texts, SAMPLED_CELLS))], ";")
        rows = [[_spelt(cell, decimal) for cell in row] for row in stored]
        computed, statistics = _computed(rows, formulas)
        for row in statistics:
            rows[row] = []
        contents, self._places, self._decimal = read_grid(
            rows, range(1, len(rows) + 1), options, lambda _: decimal
        )
        self._cells, self._formulas = stored[self._places], formulas[self._places]
        self._locked = self._formulas | hidden[self._places]
        layout = contents.layout._replace(computed=contents.layout.computed | computed)
        other = f" of {len(sheets)} (--table names another)" * (len(sheets) > 1)
        contents.notes[0] = f"the sheet {title}{other}, {contents.notes[0]}"
        super().__init__(path, contents._replace(layout=layout), options)
        if count := self._locked[:, self._modelled].sum():
            self._remarks.append(f"{count:,} modelled cell(s) are formulas or merged, and stay.")
            self.notes.append(self._remarks[-1])

    @property
    def locked(self) -> np.ndarray:
        return super().locked | self._locked[self._filled][:, self._modelled]

    def check_output(self, path: Path) -> None:
        super().check_output(path)
        if not self._is_own(path):
            if path.suffix.lower() == ".xlsx":
                raise InputError(f"{path} could not hold the macros; end its name in .xlsm")
            uncomputed = self._formulas & np.equal(self._cells, np.array(None))
            for row, column in np.argwhere(uncomputed)[:1]:
                raise InputError(
                    f"row {self._lines[row]}, column {self._all_names[column]!r} is a formula with "
                    "no stored result; save the workbook in Excel first, or write a workbook"
                )

    def save(self, path: Path, changes: Changes) -> None:
        spelt, text = {}, set()
        for column, (values, resolution) in sorted(changes.items()):
            values = np.where(self._locked[:, column], np.nan, values)
            if np.isnan(values).all():
                continue
            # Text such as 12% stays text, since a number would lose the sign.
            like = next(filter(is_number, self._columns[column].cells), "")
            text |= {column} if any(affixes(like)) else set()
            decimal = self._decimal if column in text else "."
            spelt[column] = format_column(values, resolution, decimal, like)
        if not spelt:
            shutil.copyfile(self._source, path)
            return
        at = {place: row for row, place in enumerate(self._places)}

        def new_in_row(place: int) -> dict[int, str]:
            row = at.get(place)
            return {} if row is None else {c: new[row] for c, new in spelt.items() if new[row]}

        edits = (lambda sheet: with_cells(sheet, new_in_row, text)), with_recalculation
        _copy(self._source, path, dict(zip(self._parts, edits, strict=True)))

    def _is_own(self, path: Path) -> bool:
        """A workbook says inside whether it may have macros, and Excel refuses another suffix."""
        return path.suffix.lower() == self._source.suffix.lower()

    def _stored(self, column: int) -> Sequence[str]:
        return Spelt(self._cells[:, column])


read = Workbook


def export(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def entry(value: Any) -> Any:
        if value is None or value != value or value == "":
            return None
        exact = math.isfinite(value) if type(value) is float else type(value) is int
        if not exact or (type(value) is int and abs(value) >= EXACT_BELOW):
            cell = WriteOnlyCell(sheet, TO_ESCAPE.sub(lambda c: f"_x{ord(c[0]):04X}_", str(value)))
            cell.data_type = "s"  # Or text that begins with = would be a formula.
            return cell
        cell = WriteOnlyCell(sheet, repr(value))  # openpyxl would write only 16 digits.
        cell.data_type = "n"
        if type(value) is int and abs(value) >= PLAIN_BELOW:
            cell.number_format = "0"
        elif cell.value.endswith(".0"):
            cell.number_format = "0.0"
        return cell

    for row in [names, *zip(*(column.tolist() for column in columns), strict=True)]:
        sheet.append(list(map(entry, row)))
    book.save(saved := io.BytesIO())
    # A bare carriage return would be read as a line feed.
    _copy(saved, path, {sheet.path[1:]: lambda xml: xml.replace(b"\r", b"&#13;")})


def _copy(source: Path | IO[bytes], path: Path, edits: dict[str, Callable[[bytes], bytes]]) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        new.comment = old.comment
        for member in old.infolist():
            new.writestr(member, edits.get(member.filename, bytes)(old.read(member)))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """openpyxl's reader, which has loaded no sheet."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        if file.read(len(COMPOUND_FILE)) == COMPOUND_FILE:
            raise InputError(f"{path} has a password or is an .xls file; save it as a plain .xlsx")
        with as_damage(LookupError, TypeError, OSError, RuntimeError):
            reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
            size = sum(member.file_size for member in reader.archive.infolist())
            advice = "save it as CSV"
            check_limit(f"{path} unpacks to {{}} bytes", size, MOST_WORKBOOK_BYTES, advice)
            if any(member.header_offset < 0 for member in reader.archive.infolist()):
                raise ValueError("a part starts before the file does")
            if damaged := reader.archive.testzip():  # Copying would find it only after the fit.
                raise ValueError(f"its part {damaged} cannot be unpacked")
            reader.read()
        yield reader


def _size(sheet: Any, shape: Outline) -> int:
    """How many numbers it holds, in as many rows as the limit allows."""
    width = max(shape.width, 1)
    height = max(min(shape.height, MOST_SHEET_CELLS // width), 1)
    rows = sheet.iter_rows(max_row=height, max_col=width, values_only=True)
    with as_damage(IndexError, TypeError):
        cells = (cell for row in rows for cell in row if cell is not None)
        return sum(isinstance(cell, int | float) or is_number(str(cell)) for cell in cells)


def _values(sheet: Any, shape: Outline) -> np.ndarray:
    values = np.full((shape.height, shape.width), None)
    with as_damage(IndexError, TypeError):
        rows = sheet.iter_rows(max_row=shape.height, max_col=shape.width)
        for row, cells in zip(values, rows, strict=False):
            row[:] = list(map(_value, cells))
    return values


def _value(cell: Any) -> Any:
    """A number, or the text that the cell shows."""
    value = cell.value
    if isinstance(value, str):
        return ESCAPED.sub(lambda code: chr(int(code[1], 16)), value)
    if value is None and cell.data_type == "str":  # A formula whose result is empty text.
        return ""
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format:
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    if type(value) is int and cell.has_style and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # As postal codes are kept.
    return value


def _formulas_and_hidden(shape: Outline) -> tuple[np.ndarray, np.ndarray]:
    """A merged area shows only its first cell."""
    formulas, hidden = np.zeros((2, shape.height, shape.width), bool)
    for row, columns in shape.formulas.items():
        formulas[row, columns] = True
    for area in shape.spills:
        formulas[area] = True
    for area in shape.merged:
        hidden[area].flat[1:] = True
    return formulas, hidden


def _computed(rows: list[list[str]], formulas: np.ndarray) -> tuple[set[int], list[int]]:
    """The columns of formulas, and the rows in which the others are formulas too: statistics."""
    if not formulas.any():
        return set(), []
    numbers = np.array([list(map(is_number, row)) for row in rows]) | formulas
    computed = formulas.sum(axis=0) > numbers.sum(axis=0) / 2
    among, others = (part[:, ~computed].sum(axis=1) for part in (formulas, numbers))
    statistics = among > np.maximum(others / 2, 1)
    return set(np.flatnonzero(computed).tolist()), np.flatnonzero(statistics).tolist()


def _spelt(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    return "" if cell is None else str(cell)
