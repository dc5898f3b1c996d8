"""How a text table is encoded and separated."""

import csv
import gzip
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
from mcae_jax.core.limits import MOST_LINE_BYTES, MOST_TEXT_BYTES, check_limit, check_text_size

SAMPLED_LINES = 200
SAMPLED_CELLS, SAMPLED_CHARACTERS = 30, 20_000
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
    # Text that was not read from such a file must not become a formula in one.
    is_source: bool = False

    def write(self, path: Path, rows: Iterable[Sequence[str] | str]) -> None:
        """A row that is one string is written as it is."""
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(
            path, "wt", encoding=self.encoding, errors="backslashreplace", newline=""
        ) as file:
            file.write(self.mark)
            # Only with both in its line ending does the writer quote a cell with a CR or an LF.
            lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + self.newline))
            writer = csv.writer(
                lines, delimiter=self._separator_for(_suffix(path)), lineterminator="\r\n"
            )
            for row in rows:
                file.write(row) if isinstance(row, str) else writer.writerow(row)

    def suits(self, path: Path) -> bool:
        return self._separator_for(_suffix(path)) == self.separator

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
    data = _read_bytes(path)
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
    return lines, Dialect(separator, ".", encoding, mark, newline, _suffix(path), True)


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
        if "field limit" in str(error):
            cause = (
                f"a cell of over {csv.field_size_limit():,} characters, or a quote that never ends"
            )
            raise InputError(f"line {starts[-1] + 1} has {cause}") from None
        raise InputError(f"line {starts[-1] + 1} has a misplaced quote ({error})") from None
    return rows, starts[:-1]


def cell_at(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def is_blank(row: Sequence[str]) -> bool:
    return not any(map(str.strip, row))


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_bytes(path: Path) -> bytes:
    check_text_size(path)
    if path.suffix.lower() == ".gz":
        # The size at a gzip file's end may be wrong, so it is counted, with nothing kept.
        with gzip.open(path) as file:
            size = file.seek(MOST_TEXT_BYTES + 1)
            check_limit(f"{path} unpacks to {{}} bytes or more", size, MOST_TEXT_BYTES, "split it")
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    for start in range(0, len(data) - MOST_LINE_BYTES, MOST_LINE_BYTES // 4):
        if all(data.find(end, start, start + MOST_LINE_BYTES) < 0 for end in (b"\n", b"\r")):
            raise InputError(
                f"{path} has a line of over {MOST_LINE_BYTES:,} bytes, which is no row"
            )
    return data


def _find_separator(lines: list[str]) -> str:
    """The one that parts numbers in a third of the text. Notes are short, or few."""
    used = [
        line[:SAMPLED_CHARACTERS]
        for line in lines[:: len(lines) // SAMPLED_LINES + 1]
        if line.strip()
    ]
    for separator in SEPARATORS.values():
        rows = (split_rows([line], separator)[0][0] if separator in line else [] for line in used)
        ends = (row[:SAMPLED_CELLS] + row[-SAMPLED_CELLS:] if len(row) > 1 else [] for row in rows)
        parted = itertools.compress(used, (any(map(is_number, cells)) for cells in ends))
        if sum(map(len, parted)) > sum(len(line) for line in used if line[0] != "#") / 3:
            return separator
    return ","
