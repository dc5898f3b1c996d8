"""Which columns are measurements, and which only label or order the rows."""

import difflib
import fnmatch
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mcae_jax.errors import InputError
from mcae_jax.noise.columns import are_categories, has_fractions

LABEL_WORDS = re.compile(
    "ids?|index|idx|frames?|timestamp|date|datetime|clock|day|year|likelihood|label|class|target"
    "|group|subject|participant|patient|trial|session|clip|batch|code|zip|key|no|nr"
)
QUANTITY_WORDS = re.compile("time|duration|latency|counts?|rate|amount|score|ms|sec|mm|cm|kg|mg")
RATE = re.compile(r"[^\W_][\W_]+per[\W_]+[^\W_]+\W*$|^[^/]+/\s*(day|year|frame)\W*$")
TIME_WORDS = frozenset({"t", "time"})
TIME_UNITS = frozenset({"s", "sec", "seconds", "ms", "us", "min", "h", "stamp", "utc"})
FRAME_WORDS = re.compile("frames?|timestamp|datetime|clock")
AXIS_WORDS = re.compile(
    r"(^| )(wave ?(length|number)?|raman ?shift|lambda|energy|2 ?theta|ppm|m z)"
    r"( nm| cm 1| 1 cm| um| µm| k?e v| k?ev| deg)?( \d+)?$"
)
MOST_SOURCES = 4
FEWEST_STEPS = 8
DURATION_WORDS = re.compile("time|elapsed|secs?|(milli|micro)?seconds|ms|millis|minutes|hours")


def is_axis_name(name: str) -> bool:
    """That of a spectrum's own axis."""
    return bool(AXIS_WORDS.search(" ".join(words(re.sub(r"[(\[].*?[)\]]", "", name)))))


def is_time_name(name: str) -> bool:
    first, *rest = words(name)
    return first in TIME_WORDS and TIME_UNITS.issuperset(rest)


def is_frame_name(name: str) -> bool:
    return any(map(FRAME_WORDS.fullmatch, words(name)))


def is_clock_name(name: str) -> bool:
    return is_time_name(name) or is_frame_name(name)


def is_duration_name(name: str) -> bool:
    """It may be that of a clock, or of a measurement such as a runner's time."""
    return any(map(DURATION_WORDS.fullmatch, words(name)))


def is_steady(steps: np.ndarray) -> bool:
    """Most of a clock's steps are like the one before. Sorted measurements have random spacings."""
    before, after = np.abs(steps[:-1]), np.abs(steps[1:])
    return bool(2 * np.sum(np.abs(after - before) < 0.2 * (after + before)) > len(after))


def is_label_name(name: str, fractional: bool = False) -> bool:
    """`fractional` says whether the column holds fractions, as a refractive index does."""
    parts = words(name)
    if parts[0] in TIME_WORDS:
        return is_time_name(name)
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
    name: str, cells: Sequence[str], values: np.ndarray, among_fractions: bool
) -> bool:
    """An id, a category, a counter or a clock, going by its values."""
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
    if whole and _cycles(values):
        return True
    if (usual := np.median(steps)) == 0:
        return among_fractions and whole and bool(np.mean(steps == 0) > 0.5)
    # A clock may jitter, skip and start again, but it seldom does.
    return bool(np.mean(np.abs(steps / usual - 1) < 0.5) > 0.9)


def _cycles(values: np.ndarray) -> bool:
    """As the code of sources that take turns does, such as a photometer's LEDs."""
    periods = range(2, min(MOST_SOURCES, len(values) // FEWEST_STEPS) + 1)
    return bool(np.mean(values[1:] != values[:-1]) > 0.9) and any(
        np.mean(values[period:] == values[:-period]) > 0.9 for period in periods
    )


def pick(names: Sequence[str], patterns: Sequence[str], option: str) -> list[int]:
    """The columns that match a name, or any of a comma-separated list of patterns like x*."""
    folded, found = [_folded(name) for name in names], set()
    for given in patterns:
        for pattern in [given] if _folded(given) in folded else given.split(","):
            wanted = _folded(pattern)
            exact = [i for i, name in enumerate(folded) if name == wanted]
            like = [i for i, name in enumerate(folded) if fnmatch.fnmatchcase(name, wanted)]
            if not (exact or like):
                (nearest,) = difflib.get_close_matches(pattern, names, 1, 0)
                raise InputError(f"{option}: no column is named {pattern!r}; is it {nearest!r}?")
            found.update([names.index(pattern)] if pattern in names else exact or like)
    return sorted(found)


def match(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where a saved model's columns are, in the model's order."""
    places = {_folded(name): i for i, name in enumerate(names)}
    places |= {name: i for i, name in enumerate(names)}
    found = [places.get(name, places.get(_folded(name), -1)) for name in wanted]
    if absent := [name for name, place in zip(wanted, found, strict=True) if place < 0]:
        raise InputError(f"the file lacks columns that the model needs: {', '.join(absent[:20])}")
    return found


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
