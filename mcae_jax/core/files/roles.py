"""Which columns are measurements, and which only label or order the rows."""

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mcae_jax.core.errors import InputError

LABEL_WORDS = re.compile(
    "ids?|index|idx|frames?|timestamp|date|datetime|clock|day|year|likelihood|label|class|target"
    "|group|subject|participant|patient|trial|session|clip|batch|code|zip|key|no|nr"
)
TIME_WORDS = frozenset({"t", "time"})
TIME_UNITS = frozenset({"s", "sec", "seconds", "ms", "us", "min", "h", "stamp", "utc"})
MOST_CATEGORIES = 12
FEWEST_STEPS = 8


def is_label_name(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = re.findall(r"[^\W_]+", spaced) or [""]
    if words[0] in TIME_WORDS:
        return TIME_UNITS.issuperset(words[1:])
    if words[-1] in ("number", "num", "count"):
        return bool(LABEL_WORDS.fullmatch(words[0]))
    return bool(LABEL_WORDS.fullmatch(words[-1])) and words != ["no"]  # It may be nitric oxide.


def is_label_column(
    cells: Sequence[str], values: np.ndarray, among_fractions: bool, among_many: bool
) -> bool:
    """An id, a category, a counter or a clock, going by its values.

    Among few columns, one that only rises is more likely a measurement that the rows are sorted by.
    """
    values = values[~np.isnan(values)]
    if any(re.fullmatch(r"0\d+", cell.strip()) for cell in cells[:1000]):
        return True
    steps, whole = np.diff(values), not has_fractions(values)
    if among_fractions and whole:
        distinct = len(np.unique(values))
        if distinct == len(values) or distinct <= min(MOST_CATEGORIES, len(values) / 4):
            return True
    if whole and 1900_01_01 <= values.min() <= values.max() <= 2100_12_31:
        return True
    if len(steps) < FEWEST_STEPS:
        return False
    if (usual := np.median(steps)) == 0:
        return among_fractions and whole
    if len(steps) > 2 * FEWEST_STEPS and steps.min() >= 0 and (whole or among_many):
        return True
    # A clock may jitter, skip and start again, but it seldom does.
    return bool(np.mean(np.abs(steps / usual - 1) < 0.5) > 0.9)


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
        raise InputError(f"the file lacks columns that the model needs: {', '.join(absent)}")
    return found


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
