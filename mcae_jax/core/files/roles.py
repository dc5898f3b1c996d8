"""Which columns are measurements, and which only label or order the rows."""

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import nbinom

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.coordinates import companions
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.header import Layout
from mcae_jax.core.report.tables import listed

LABEL_WORDS = re.compile(
    "ids?|index|idx|frames?|timestamp|date|datetime|clock|day|year|likelihood|label|class|target"
    "|group|subject|participant|patient|trial|session|clip|batch|code|zip|key|no|nr"
)
QUANTITY_WORDS = re.compile("time|duration|latency|counts?|rate|amount|score|ms|sec|mm|cm|kg|mg")
RATE = re.compile(r"[^\W_][\W_]+per[\W_]+[^\W_]+\W*$|^[^/]+/\s*(day|year|frame)\W*$")
TIME_WORDS = frozenset({"t", "time"})
TIME_UNITS = frozenset({"s", "sec", "seconds", "ms", "us", "min", "h", "stamp", "utc"})
AXIS_WORDS = re.compile(
    r"(^| )(wave ?(length|number)?|raman ?shift|lambda|energy|2 ?theta|ppm|m z)"
    r"( nm| cm 1| 1 cm| um| µm| k?e v| k?ev| deg)?( \d+)?$"
)
CHANNEL = re.compile(r"[-+]?\d[\d.,eE+-]* ?(nm|cm-1|eV|ppm|Hz)?")
# A column that is seen less than this share as often as another is a stray, such as a reflection.
SELDOM = 0.1
MOST_CATEGORIES = 12
# Fewer values are as likely to be codes as counts, whatever their shares.
FEWEST_COUNTS = 5
FEWEST_STEPS = 8


class Column(NamedTuple):
    """`numbers` has NaN for gaps and for words, whose rows `words` lists."""

    cells: Sequence[str]
    numbers: np.ndarray
    words: list[int]

    def typed(self) -> np.ndarray:
        """Numbers, if that loses nothing, or else text."""
        given = [cell.strip() for cell in self.cells]
        exact = np.count_nonzero(~np.isnan(self.numbers)) == sum(map(bool, given))
        if exact and not any(re.match(r"0\d|\d{16}", cell) for cell in given):
            return self.numbers
        return np.array(list(self.cells), object)


def choose(
    layout: Layout, columns: list[Column], options: ReadOptions, told: list[str]
) -> list[int]:
    """The columns to model. Guesses that could go either way are added to `told`."""
    names = layout.names
    if wanted := options.model_columns:
        if set(wanted) <= set(layout.former_names) and not set(wanted) <= set(names):
            told.append("The model has no names for the markers, so they must be in its order.")
            return match(layout.former_names, wanted)
        return match(names, wanted)
    if options.columns:
        chosen = pick(names, options.columns, "--columns")
    else:
        chosen = layout.measured if layout.measured is not None else _measurements(names, columns)
        shares = {
            c: np.isfinite(columns[c].numbers).mean() for c in chosen if c not in layout.computed
        }
        if chosen and not shares:
            raise InputError(
                "the measurements are formulas or whole numbers that cannot be replaced"
            )
        least = SELDOM * max(shares.values(), default=0)
        chosen = [column for column, share in shares.items() if share > least]
        if seldom := [names[c] for c, share in shares.items() if 0 < share <= least]:
            told.append(f"Seen too seldom to fill: {listed(seldom)}; --columns can name them.")
    kept = pick(names, options.keep, "--keep")
    for name, option in (options.groups, "--groups"), (options.time, "--time"):
        kept += pick(names, [name] if name else [], option)
    if not (chosen := [column for column in chosen if column not in kept]):
        raise InputError("no column looks like a measurement; name them with --columns")
    return chosen


def _measurements(names: list[str], columns: list[Column]) -> list[int]:
    points, _, remarks = companions(names, [column.numbers for column in columns])
    numeric = [
        column
        for column, (_, values, wordy) in enumerate(columns)
        if np.sum(np.isfinite(values)) > len(wordy)
        and column not in remarks
        and not is_label_name(names[column], has_fractions(values))
    ]
    axes = [c for c in numeric if is_axis_name(names[c]) and _is_an_axis(columns[c].numbers)]
    numeric = [column for column in numeric if column not in axes]
    # Beside channels that are named by their wavelengths, other columns say where or when.
    channels = [column for column in numeric if CHANNEL.fullmatch(names[column])]
    numeric = channels if len(channels) >= max(FEWEST_STEPS, 0.7 * len(numeric)) else numeric
    # A point may move as steadily as a clock. A lone one on a grid is a microscope's stage.
    moving = {
        c for point in points for c in point if len(points) > 1 or _wanders(columns[c].numbers)
    }
    if len(points) == 1 and (axes or len(numeric) >= FEWEST_STEPS):
        sizes = [len(np.unique(columns[column].numbers)) for column in points[0]]
        if max(sizes) <= len(columns[0].numbers) / 3:
            numeric = [column for column in numeric if column not in points[0]]
    moving -= set(points[0]) if len(points) == 1 and len(points[0]) == 2 else set()
    many = len(numeric) > 3
    fractions = sum(has_fractions(columns[c].numbers) for c in numeric) > len(numeric) / 2
    return [
        c
        for c in numeric
        if c in moving or not is_label_column(names[c], *columns[c][:2], fractions, many)
    ]


def _is_an_axis(values: np.ndarray) -> bool:
    signs = np.sign(np.diff(values[np.isfinite(values)]))
    return bool(abs(signs.sum()) > 0.7 * len(signs))


def _wanders(values: np.ndarray) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return bool(len(steps) and steps.std() > 0.01 * abs(steps.mean()))


def is_axis_name(name: str) -> bool:
    """That of a spectrum's own axis."""
    return bool(AXIS_WORDS.search(" ".join(words(re.sub(r"[(\[].*?[)\]]", "", name)))))


def is_label_name(name: str, fractional: bool = False) -> bool:
    """`fractional` says whether the column holds fractions, as a refractive index does."""
    parts = words(name)
    if parts[0] in TIME_WORDS:
        return TIME_UNITS.issuperset(parts[1:])
    if parts[-1] in ("number", "num", "count"):
        return bool(LABEL_WORDS.fullmatch(parts[0]))
    if parts == ["no"] or _is_rate(name):  # It may be nitric oxide.
        return False
    if fractional and parts[-1] == "index":
        return len(parts) == 1
    return bool(LABEL_WORDS.fullmatch(parts[-1]))


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", _spaced(name)) or [""]


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()


def _is_rate(name: str) -> bool:
    return bool(RATE.search(_spaced(name))) and not LABEL_WORDS.fullmatch(words(name)[0])


def is_label_column(
    name: str, cells: Sequence[str], values: np.ndarray, among_fractions: bool, among_many: bool
) -> bool:
    """An id, a category, a counter or a clock, going by its values.

    Among few columns, one that only rises is more likely a measurement that the rows are sorted by.
    """
    values = values[np.isfinite(values)]
    if any(re.fullmatch(r"0\d+", cell.strip()) for cell in cells[:1000]):
        return True
    steps, whole = np.diff(values), not has_fractions(values)
    quantity = _is_rate(name) or QUANTITY_WORDS.fullmatch(words(name)[-1])
    # Whole measurements can be all different too, but only a name can tell them from ids.
    unique = len(np.unique(values)) == len(values)
    if among_fractions and whole and not quantity and (unique or are_categories(values)):
        return True
    if whole and 1900_01_01 <= values.min() <= values.max() <= 2100_12_31:
        return True
    if len(steps) < FEWEST_STEPS:
        return False
    if (usual := np.median(steps)) == 0:
        return among_fractions and whole and bool(np.mean(steps == 0) > 0.5)
    if len(steps) > 2 * FEWEST_STEPS and steps.min() >= 0 and (whole or among_many):
        return True
    # A clock may jitter, skip and start again, but it seldom does.
    return bool(np.mean(np.abs(steps / usual - 1) < 0.5) > 0.9)


def are_categories(values: np.ndarray) -> bool:
    """Few values, unless a law of counts explains their shares best, by BIC."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) > min(MOST_CATEGORIES, len(values) / 4):
        return False
    mean, price = values.mean(), np.log(len(values)) / 2
    # Codes are often numbered from the most common.
    if len(levels) < FEWEST_COUNTS or levels[0] < 0 or counts[0] > 0.7 * counts.max():
        return True
    success = mean / max(values.var(), 1.001 * mean)  # Near 1 it is Poisson's law.
    as_counts = counts @ nbinom.logpmf(levels, mean * success / (1 - success), success) - 2 * price
    as_codes = counts @ np.log(counts / len(values)) - (len(levels) - 1) * price
    as_even_codes = -len(values) * np.log(len(levels))
    return bool(as_counts < max(as_codes, as_even_codes))


def has_fractions(values: np.ndarray) -> bool:
    return bool((np.floor(values) < values).any())


def pick(names: Sequence[str], patterns: Sequence[str], option: str) -> list[int]:
    """The columns that match a name, or any of a comma-separated list of patterns like x*."""
    folded, found = [_folded(name) for name in names], set()
    for given in patterns:
        for pattern in [given] if _folded(given) in folded else given.split(","):
            exact = [i for i, name in enumerate(folded) if name == _folded(pattern)]
            like = [
                i for i, name in enumerate(folded) if fnmatch.fnmatchcase(name, _folded(pattern))
            ]
            if not (exact or like):
                (nearest,) = difflib.get_close_matches(pattern, names, 1, 0)
                raise InputError(f"{option}: no column is named {pattern!r}; is it {nearest!r}?")
            found.update([names.index(pattern)] if pattern in names else exact or like)
    return sorted(found)


def match(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where a saved model's columns are, in the model's order."""
    places = {_folded(name): i for i, name in enumerate(names)} | {
        n: i for i, n in enumerate(names)
    }
    found = [places.get(name, places.get(_folded(name), -1)) for name in wanted]
    if absent := [name for name, place in zip(wanted, found, strict=True) if place < 0]:
        raise InputError(f"the file lacks columns that the model needs: {', '.join(absent[:20])}")
    return found


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
