"""Numbers as people and spreadsheets spell them."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from mcae_jax.errors import InputError

MISSING = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "—", "?"})
INFINITE = re.compile(r"\s*[-+]?(inf(inity)?|∞|1\.#INF0*)\s*", re.I)
MOST_DECIMALS = 12
FINEST_PLACE = 1e-6

_AFFIXES = re.compile(r"([$€£¥]\s?)?(.*?)(\s?[%$€£¥])?", re.S)
_PLAIN = str.maketrans("−–－０１２３４５６７８９．，", "---0123456789.,")
_GAPS = " '’\u00a0\u202f"


@lru_cache
def _pattern(decimal: str) -> re.Pattern[str]:
    group = _GAPS + ("," if decimal == "." else ".")
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}|\d+)"
    return re.compile(rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.A)


def parse_number(cell: str, decimal: str) -> float | None:
    """None for anything that is not a finite number."""
    text = cell.strip().translate(_PLAIN)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    text = re.sub(r"[$€£¥]\s?|\s?[%$€£¥]$", "", text).strip()
    if not _pattern(decimal).fullmatch(text):
        return None
    value = float(re.sub(rf"[^-+\deE{decimal}]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    return any(parse_number(cell, decimal) is not None for decimal in ".,")


def is_missing(cell: str, markers: Sequence[str] = ()) -> bool:
    text = cell.strip().casefold()
    return text in MISSING or text in (marker.strip().casefold() for marker in markers)


def is_no_value(cell: str, markers: Sequence[str] = ()) -> bool:
    """A gap, or the infinity that a tracker writes for one. Neither is a word."""
    return is_missing(cell, markers) or bool(INFINITE.fullmatch(cell))


def parse_column(
    cells: Sequence[str], decimal: str, markers: Sequence[str]
) -> tuple[np.ndarray, list[int]]:
    """The values, with NaN for gaps and for words other than inf, and where the words are."""
    values, words = _parse_plain(cells, decimal), []
    if values is None:
        values = np.full(len(cells), np.nan)
        meanings = {cell: parse_number(cell, decimal) for cell in set(cells)}
        for row, cell in enumerate(cells):
            if (value := meanings[cell]) is not None:
                values[row] = value
            elif is_missing(cell, markers):
                continue
            elif INFINITE.fullmatch(cell):
                values[row] = np.inf
            else:
                words.append(row)
        # Among small numbers, 1.234 with the wrong mark is a slip, not a thousand.
        if np.sum(np.abs(values) < 100) > 0.9 * np.sum(~np.isnan(values)):
            other = "," if decimal == "." else "."
            large = np.flatnonzero(np.abs(values) >= 1000).tolist()
            words += [row for row in large if other in cells[row] and decimal not in cells[row]]
    return marked_missing(values, markers), words


def marked_missing(values: np.ndarray, markers: Sequence[str]) -> np.ndarray:
    numbers = (parse_number(marker.replace(",", "."), ".") for marker in markers)
    values[np.isin(values, [number for number in numbers if number is not None])] = np.nan
    return values


def _parse_plain(cells: Sequence[str], decimal: str) -> np.ndarray | None:
    """The quick way, for a column of bare numbers and gaps."""
    text = "\0".join(cells)
    if "_" in text or (decimal == "," and "." in text):
        return None
    spelt = cells if decimal == "." else text.replace(decimal, ".").split("\0")
    if "\0\0" in f"\0{text}\0":
        spelt = [cell or "nan" for cell in spelt]
    try:
        values = np.fromiter(map(float, spelt), float, len(spelt))
    except ValueError:
        return None
    return None if np.isinf(values).any() else values


def find_decimal(columns: Iterable[Sequence[str]], separator: str) -> str:
    """The mark under which more cells are numbers. A cell such as 1,234 is one under both."""
    votes, doubtful, mixed = {".": 0, ",": 0}, None, False
    for cells in columns:
        marked = bare = False
        for cell in cells:
            point, comma = parse_number(cell, "."), parse_number(cell, ",")
            if (point is None) != (comma is None):
                votes["." if comma is None else ","] += 1
            elif point != comma:
                doubtful, marked = cell.strip(), True
            elif point is not None:
                bare = True
        mixed |= marked and bare
    if any(votes.values()) or doubtful is None:
        return max(votes, key=lambda mark: votes[mark])
    mark = "." if "." in doubtful else ","
    usual = "," if separator == ";" else "."
    if (mixed and separator != ",") or (mark == "," and mark != usual):
        raise InputError(
            f"in {doubtful}, the {mark!r} could mark decimals or thousands; "
            "say which is the decimal mark with --decimal . or --decimal ,"
        )
    return mark


def last_place(values: np.ndarray) -> float:
    """The unit of the last decimal, or else `FINEST_PLACE`. They may have been in float32."""
    for decimals in range(round(-math.log10(FINEST_PLACE))):
        if not (np.abs(values - values.round(decimals)) > 1e-7 * np.abs(values)).any():
            return 10.0**-decimals
    return FINEST_PLACE


def affixes(cell: str) -> tuple[str, str]:
    """The currency or percent sign before a number, and that after it."""
    found = _AFFIXES.fullmatch(cell.strip().lstrip("-−("))
    assert found
    return found[1] or "", found[3] or ""


def format_column(values: np.ndarray, resolution: float, decimal: str, like: str = "") -> list[str]:
    """With the currency or percent sign of the cell `like`, and NaN as an empty cell."""
    decimals = max(math.ceil(-math.log10(resolution)), 0) if resolution > 0 else MOST_DECIMALS + 1
    form = "%.9g"
    if decimals <= MOST_DECIMALS:
        form = f"%.{decimals}f"
        values = np.where(np.abs(values) <= 0.5 * 10**-decimals, 0, values)  # Never -0.00.
    before, after = affixes(like)
    form = before + form + after.replace("%", "%%")
    text = "\0".join([form] * len(values)) % tuple(values.tolist())
    cells = text.replace(".", decimal).split("\0")
    for row in np.flatnonzero(np.isnan(values)):
        cells[row] = ""
    return cells
