"""How a text table is encoded and separated."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from mcae_jax.errors import (
    MOST_DOCUMENT_VALUES,
    MOST_LINE_BYTES,
    MOST_TEXT_BYTES,
    MOST_VALUES_PER_ROW,
    InputError,
    check_limit,
    check_text_size,
)
from mcae_jax.files.numbers import is_number

SAMPLED_LINES = 200
SAMPLED_CELLS, SAMPLED_CHARACTERS = 30, 20_000
# The comma comes late, since it also stands inside numbers.
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
UNICODE = "utf-8", "utf-32le", "utf-32be", "utf-16le", "utf-16be"
BYTE_ORDER_MARK = "\ufeff"
READ_AT_ONCE = 2**18


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    mark: str = ""
    newline: str = "\n"
    suffix: str = ".csv"
    # Text that was not read from such a file must not become a formula in one.
    is_source: bool = False

    def write(self, path: Path, rows: Iterable[Sequence[str] | str]) -> None:
        """A row that is one string is written as it is."""
        with ExitStack() as stack:
            raw: Any = stack.enter_context(path.open("wb"))
            if path.suffix.lower() == ".gz":  # Without a name inside, which would be the draft's.
                raw = stack.enter_context(gzip.GzipFile("", "wb", fileobj=raw))
            file = stack.enter_context(io.TextIOWrapper(raw, self.encoding, "backslashreplace", ""))
            file.write(self.mark)
            # Only with both in its line ending does the writer quote a cell with a CR or an LF.
            lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + self.newline))
            writer = csv.writer(
                lines, delimiter=self._separator_for(suffix_of(path)), lineterminator="\r\n"
            )
            for row in rows:
                file.write(row) if isinstance(row, str) else writer.writerow(row)

    def suits(self, path: Path) -> bool:
        return self._separator_for(suffix_of(path)) == self.separator

    def _separator_for(self, suffix: str) -> str:
        """The file's own, unless another suffix asks for another."""
        if suffix != self.suffix and suffix in (".tsv", ".tab"):
            return "\t"
        if suffix != self.suffix and suffix == ".csv" and self.separator not in ",;":
            return ";" if self.decimal == "," else ","
        return self.separator


def read_lines(
    path: Path, encoding: str | None, separator: str | None
) -> tuple[list[str], Dialect]:
    """The dialect's decimal mark is still to be found."""
    if separator:
        separator = SEPARATORS.get(separator, separator).replace("\\t", "\t")
        if len(separator) != 1 or separator in '"\r\n':
            raise InputError(
                f"--separator must be one character, or one of {', '.join(SEPARATORS)}"
            )
    _check_size(path, encoding, separator)
    with _unpacked(path) as file:
        data = file.read()
    encoding = encoding or _encoding_of(data)
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not {encoding} text ({error}); set --encoding") from None
    if "\0" in text:
        raise InputError(f"{path} is not a text table; save it as CSV, or set --encoding")
    mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
    lines = io.StringIO(text.removeprefix(mark), newline="").readlines()
    separator = separator or _find_separator(lines, len(lines))
    ending = re.search(r"\r\n|\r|\n", text)
    newline = ending[0] if ending else "\n"
    return lines, Dialect(separator, ".", encoding, mark, newline, suffix_of(path), True)


def split_rows(
    lines: list[str], separator: str, first_line: int = 0, strict: bool = False
) -> tuple[list[list[str]], list[int]]:
    """The rows, and the index of the line on which each starts."""
    if separator == " ":
        lines = [line.strip(" \r\n") + "\n" for line in lines]
    spaced = skips_spaces(lines, separator)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=strict)
    rows, starts = [], [first_line]
    try:
        for row in reader:
            rows.append(row)
            starts.append(first_line + reader.line_num)
    except csv.Error as error:
        if "field limit" in str(error):
            cause = (
                f"a cell of over {csv.field_size_limit():,} characters, or a quote that never ends"
            )
            raise InputError(f"line {starts[-1] + 1} has {cause}") from None
        raise InputError(f"line {starts[-1] + 1} has a misplaced quote ({error})") from None
    return rows, starts[:-1]


def skips_spaces(lines: list[str], separator: str) -> bool:
    return separator == " " or any(f'{separator} "' in line for line in lines[:SAMPLED_LINES])


def with_cells(text: str, new: dict[int, str], separator: str, spaced: bool) -> str:
    """A row's text with other cells in some columns. Quotes, spaces and the line's end stay."""
    body = text.rstrip(" \r\n" if separator == " " else "\r\n")
    if separator == " " or '"' in body:
        # As the csv module reads: a quote opens only at a cell's start.
        mark = re.escape(separator)
        cell = rf'{mark}({" *" * spaced}(?:"(?:[^"]+|"")*+"?)?[^{mark}]*)'
        cells = re.findall(cell, f"{separator}{body}")
    else:
        cells = body.split(separator)
    gap = '""' if separator == " " else ""
    cells += ["" if column in new else gap for column in range(len(cells), max(new) + 1)]
    for column, value in new.items():
        old = cells[column]
        before, after = old[: len(old) - len(old.lstrip())], old[len(old.rstrip()) :]
        if old.lstrip().startswith('"') or separator in value or (gap and not value):
            value, before, after = f'"{value}"', before * spaced, ""
        cells[column] = before + value + after * bool(old.strip())
    return separator.join(cells) + text[len(body) :]


def cell_at(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def is_blank(row: Sequence[str]) -> bool:
    return not any(map(str.strip, row))


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _encoding_of(data: bytes) -> str:
    """Spreadsheets save Unicode with its mark, UTF-8 without, or Windows' Western code page."""
    marked = (name for name in UNICODE if data.startswith(BYTE_ORDER_MARK.encode(name)))
    return next(marked, "utf-8" if data.decode(errors="ignore").encode() == data else "cp1252")


def _unpacked(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _check_size(path: Path, encoding: str | None, separator: str | None) -> None:
    """Counts bytes, lines and cells a piece at a time, with nothing kept."""
    check_text_size(path)
    with _unpacked(path) as file:
        encoding = encoding or _encoding_of(file.read(4))
        if isinstance(file, gzip.GzipFile):  # The size at its end may be wrong.
            size = file.seek(MOST_TEXT_BYTES + 1)
            check_limit(f"{path} unpacks to {{}} bytes or more", size, MOST_TEXT_BYTES, "split it")
    holds = f"{path} holds {{}} values or more"
    advice = "split it, or save the numbers as one .npy file, which is read in blocks"
    count = cells = 0
    for piece in _pieces(path, encoding):
        check_limit(holds, count := count + piece.count("\n"), MOST_DOCUMENT_VALUES, advice)
    lines = (line for piece in _pieces(path, encoding) for line in io.StringIO(piece))
    separator = separator or _find_separator(lines, count)
    for piece in _pieces(path, encoding):
        if len(piece) > READ_AT_ONCE:  # Only its last line can be that long.
            last = _count_cells(piece[piece.rfind("\n", 0, -1) + 1 :], separator)
            check_limit(f"a row of {path} has {{}} values", last, MOST_VALUES_PER_ROW)
        cells += _count_cells(piece, separator)
        check_limit(holds, cells, MOST_DOCUMENT_VALUES, advice)


def _pieces(path: Path, encoding: str) -> Iterator[str]:
    """Of whole lines, which all end in a line feed."""
    with _unpacked(path) as raw:
        try:
            file = io.TextIOWrapper(raw, encoding, "replace")
        except LookupError as error:
            raise InputError(f"--encoding: {error}") from None
        while piece := file.read(READ_AT_ONCE):
            rest = file.readline(MOST_LINE_BYTES)
            if len(rest) + len(piece) - piece.rfind("\n") > MOST_LINE_BYTES:
                raise InputError(
                    f"{path} has a line of over {MOST_LINE_BYTES:,} bytes, which is no row"
                )
            yield piece + rest


def _count_cells(text: str, separator: str) -> int:
    text = re.sub(r'"[^"\n]*"', "_", text)
    if separator != " ":
        return text.count(separator) + text.count("\n")
    filled = ~np.isin(np.frombuffer(f" {text}".encode(), np.uint8), list(b" \n"), kind="table")
    return int(np.count_nonzero(filled[1:] > filled[:-1]))


def _find_separator(lines: Iterable[str], count: int) -> str:
    """The one that parts numbers in a third of the text. Notes are short, or few."""
    sample = itertools.islice(lines, 0, None, count // SAMPLED_LINES + 1)
    used = [line[:SAMPLED_CHARACTERS] for line in sample if line.strip()]
    for separator in SEPARATORS.values():
        rows = (split_rows([line], separator)[0][0] if separator in line else [] for line in used)
        ends = (row[:SAMPLED_CELLS] + row[-SAMPLED_CELLS:] if len(row) > 1 else [] for row in rows)
        parted = itertools.compress(used, (any(map(is_number, cells)) for cells in ends))
        if sum(map(len, parted)) > sum(len(line) for line in used if line[0] != "#") / 3:
            return separator
    return ","
