"""Which of the columns that are kept give each row's time, and which its track or clip."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcae_jax.core.errors import InputError
from mcae_jax.core.files import roles
from mcae_jax.core.files.document import Document
from mcae_jax.core.files.numbers import parse_column
from mcae_jax.core.files.views import FILE, Several

TRACK_WORDS = re.compile(
    "ids?|tracks?|clip|trial|take|recording|video|file|session|run|sequence|subject|participant"
    "|person|player|individual|animal|particle"
)
FRAME_WORDS = re.compile("frames?|timestamp|datetime|clock")
# A track has at least this many rows, on average.
SHORTEST_TRACK = 10
# The share of its steps that go forward in a clock, and that are regular in one without a name.
MOSTLY = 0.8
MOST_BLANKS = 0.05


class Timeline(NamedTuple):
    clock: str | None = None
    times: np.ndarray | None = None
    tracks: tuple[str, ...] = ()
    groups: np.ndarray | None = None

    @property
    def has_clock(self) -> bool:
        """A mere counter is none."""
        return self.clock is not None and _rank(self.clock) < 2


def find_timeline(document: Document, time: str | None, groups: str | None) -> Timeline:
    """`time` and `groups` name columns, where the user has."""
    labels = {name: _numbered(cells) for name, cells in document.kept}
    few = [n for n, ids in labels.items() if 0 < ids.max() < len(ids) / SHORTEST_TRACK]
    choices: list[tuple[str, ...]]
    files = (FILE,) * isinstance(document, Several)
    if groups:
        name, cells = named_column(document, groups, "--groups")
        labels[name], choices = _numbered(cells), [(name,)]
    else:
        named = tuple(n for n in few if any(map(TRACK_WORDS.fullmatch, roles.words(n))))
        named = tuple(name for name in named if not _comes_and_goes(labels[name]))
        choices = [named, *((*named, other) for other in few if other not in named)]

    choices = [tuple(dict.fromkeys(files + tracks)) for tracks in choices]

    def grouped(tracks: tuple[str, ...]) -> np.ndarray:
        return _numbered(pd.MultiIndex.from_arrays([nothing, *map(labels.get, tracks)]))

    nothing = np.zeros(len(document.values), int)
    if time:
        name, cells = named_column(document, time, "--time")
        if (times := _times(cells, document.dialect.decimal)) is None:
            raise InputError(
                f"--time: {name!r} must hold numbers, or times as in 2020-01-31 08:30:00.25"
            )
        tracks = next((c for c in choices if _advances(times, grouped(c), True)), choices[0])
        return Timeline(name, times, tracks, grouped(tracks))
    for name, cells in sorted(document.kept, key=lambda column: _rank(column[0])):
        if (times := _times(cells, document.dialect.decimal)) is None:
            continue
        if roles.is_axis_name(name) and np.median(np.diff(times)) < 0:
            times = times.max() - times
        for tracks in choices[: None if _rank(name) < 2 else 1]:
            if _advances(times, grouped(tracks), _rank(name) < 2):
                return Timeline(name, times, tracks, grouped(tracks))
    return Timeline(None, None, choices[0], grouped(choices[0]))


def named_column(document: Document, name: str, option: str) -> tuple[str, list[str]]:
    modelled = zip(document.names or [], document.values.T, strict=False)
    columns = [*document.kept, *modelled]
    if not columns:
        raise InputError(f"{option} needs a table with named columns")
    found, cells = columns[roles.pick([known for known, _ in columns], [name], option)[0]]
    return found, [str(cell).strip() for cell in cells]


def _rank(name: str) -> int:
    """A time says more than a frame number, and that more than a column with another name."""
    words = roles.words(name)
    if words[0] in roles.TIME_WORDS and roles.is_label_name(name):
        return 0
    return 1 if any(map(FRAME_WORDS.fullmatch, words)) or roles.is_axis_name(name) else 2


def _comes_and_goes(labels: np.ndarray) -> bool:
    """As a state does. Tracks follow one another, or take turns row by row."""
    return bool(2 * (labels.max() + 1) < np.count_nonzero(np.diff(labels)) < len(labels) / 3)


def _numbered(cells: list[str] | pd.Index) -> np.ndarray:
    return pd.factorize(pd.Index(cells))[0]


def _times(cells: list[str], decimal: str) -> np.ndarray | None:
    for mark in decimal, ".":
        if (times := _bridged(parse_column(cells, mark, ())[0])) is not None:
            return times
    for parse in pd.to_timedelta, lambda cells: pd.to_datetime(cells, format="ISO8601", utc=True):
        with suppress(ValueError, OverflowError):
            stamps = parse([cell.strip().replace(",", ".") for cell in cells])
            return _bridged(np.asarray((stamps - stamps.min()).total_seconds()))
    return None


def _bridged(times: np.ndarray) -> np.ndarray | None:
    known = np.flatnonzero(np.isfinite(times))
    if len(known) <= (1 - MOST_BLANKS) * len(times):
        return None
    return np.interp(np.arange(len(times)), known, times[known] - times[known].min())


def _advances(times: np.ndarray, groups: np.ndarray, named: bool) -> bool:
    steps = pd.Series(times).groupby(groups).diff().dropna().to_numpy()
    if np.mean(steps >= 0 if len(steps) else 0) < MOSTLY or not (steps > 0).any():
        return False
    regular = np.mean(np.abs(steps / np.median(steps[steps > 0]) - 1) < 0.5) > MOSTLY
    return bool(np.mean(steps == 0) < 0.01 and (named or regular))
