"""How a text table is encoded and separated."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from bs4.dammit import UnicodeDammit

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.numbers import is_number
from mcae_jax.core.limits import check_text_size

SAMPLED_LINES = 200
SAMPLED_CELLS = 30
# The comma comes late, since it also stands inside numbers.
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    mark: str = ""
    newline: str = "\n"
    suffix: str = ".csv"

    def write(self, path: Path, head: str, rows: Iterable[Sequence[str]]) -> None:
        """`head` is the text above the rows, as it was read."""
        if (separator := self._separator_for(path.suffix.lower())) != self.separator:
            above = io.StringIO(re.sub(r"^sep=.\s*", "", head), newline="").readlines()
            head, rows = "", itertools.chain(split_rows(above, self.separator)[0], rows)
        with path.open("w", encoding=self.encoding, errors="backslashreplace", newline="") as file:
            file.write(self.mark + head)
            # Only with both in its line ending does the writer quote a cell with a CR or an LF.
            lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + self.newline))
            csv.writer(lines, delimiter=separator, lineterminator="\r\n").writerows(rows)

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
    check_text_size(path)
    data = path.read_bytes()
    if encoding is None:
        decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
        encoding = decoded.original_encoding or "utf-8"
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not {encoding} text ({error}); set --encoding") from None
    if "\0" in text:
        raise InputError(f"{path} is not a text table; save it as CSV, or set --encoding")
    mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
    lines = io.StringIO(text.removeprefix(mark), newline="").readlines()
    separator = SEPARATORS.get(separator or "", separator) or _find_separator(lines)
    separator = separator.replace("\\t", "\t")
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator must be one character, or one of {', '.join(SEPARATORS)}")
    ending = re.search(r"\r\n|\r|\n", text)
    newline = ending[0] if ending else "\n"
    return lines, Dialect(separator, ".", encoding, mark, newline, path.suffix.lower())


def split_rows(
    lines: list[str], separator: str, first_line: int = 0, strict: bool = False
) -> tuple[list[list[str]], list[int]]:
    """The rows, and the index of the line on which each starts."""
    if separator == " ":
        lines = [line.strip(" \r\n") + "\n" for line in lines]
    spaced = separator == " " or any(f'{separator} "' in line for line in lines[:SAMPLED_LINES])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=strict)
    rows, starts = [], [first_line]
    try:
        for row in reader:
            rows.append(row)
            starts.append(first_line + reader.line_num)
    except csv.Error as error:
        raise InputError(f"line {starts[-1] + 1} has a misplaced quote ({error})") from None
    return rows, starts[:-1]


def cell_at(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def is_blank(row: Sequence[str]) -> bool:
    return not any(map(str.strip, row))


def _find_separator(lines: list[str]) -> str:
    sample = list(itertools.islice(filter(str.strip, lines), SAMPLED_LINES))
    for separator in SEPARATORS.values():
        if separator not in "".join(sample):
            continue
        rows = [row for row in split_rows(sample, separator)[0] if not is_blank(row)]
        ends = (row[:SAMPLED_CELLS] + row[-SAMPLED_CELLS:] for row in rows if len(row) > 1)
        if sum(any(map(is_number, cells)) for cells in ends) > len(rows) / 3:
            return separator
    return ","
