"""Which of the columns that are kept give each row's time, and which its track or clip."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcae_jax.errors import InputError
from mcae_jax.files import roles
from mcae_jax.files.coordinates import named_points
from mcae_jax.files.document import Document
from mcae_jax.files.numbers import is_missing, parse_column
from mcae_jax.files.views import FILE, Several

TRACK_WORDS = re.compile(
    "ids?|tracks?|clip|trial|take|recording|video|file|session|run|sequence|subject|participant"
    "|person|player|individual|animal|particle"
)
IMAGE_NAME = re.compile(r".+\.(png|jpe?g|tiff?|bmp)\s*", re.I)
# A track has at least this many rows, on average.
SHORTEST_TRACK = 10
# The share of its steps that go forward in a clock, and that are regular in one without a name.
MOSTLY = 0.8
# The shares of a clock's cells that may be empty, and that may repeat within a track.
MOST_BLANKS, TIES = 0.05, 0.01


class Timeline(NamedTuple):
    """`has_clock` says that the clock is surely one: no mere counter, and no sorted measurement."""

    clock: str | None = None
    times: np.ndarray | None = None
    tracks: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    has_clock: bool = False


def find_timeline(document: Document, time: str | None, groups: str | None) -> Timeline:
    """`time` and `groups` name columns, where the user has."""
    choices = _groupings(document, groups)
    if time:
        name, cells = named_column(document, time, "--time")
        if (times := _times(cells, document.dialect.decimal)) is None:
            raise InputError(
                f"--time: {name!r} must hold numbers, or times as in 2020-01-31 08:30:00.25"
            )
        found = _in_file_order(name, times, choices, True)
        found = found or _in_any_order(document, name, times, choices)
        return found or choices[0]._replace(clock=name, times=times)
    for name, cells in sorted(document.kept, key=lambda column: _rank(column[0])):
        if (times := _times(cells, document.dialect.decimal)) is None:
            continue
        if roles.is_axis_name(name) and np.median(np.diff(times)) < 0:
            times = times.max() - times
        if found := _in_file_order(name, times, choices, _rank(name) < 2):
            return found
        found = _in_any_order(document, name, times, choices) if roles.is_clock_name(name) else None
        if found and (found.has_clock or (found.tracks and named_points(document.names or []))):
            return found
    return choices[0]


def by_sources(document: Document, timeline: Timeline) -> Iterator[Timeline]:
    """The timeline split by each column that could name sources which take turns."""
    assert timeline.groups is not None
    keys = [timeline.groups] if timeline.times is None else [timeline.times, timeline.groups]
    order = np.lexsort(keys)
    for name, cells in document.kept:
        ids = _numbered(cells)
        if _are_few(ids) and np.count_nonzero(np.diff(ids[order])) > len(ids) / 3:
            groups = _crossed(timeline.groups, ids)
            yield timeline._replace(tracks=(*timeline.tracks, name), groups=groups)


def image_column(document: Document) -> str | None:
    """The column of a table that names an image for each row, as in DeepLabCut's labelled data."""
    for name, cells in document.kept if document.names else ():
        if all(map(IMAGE_NAME.fullmatch, cells)) and len(set(cells)) > len(cells) / SHORTEST_TRACK:
            return name
    return None


def is_tracker_output(document: Document) -> bool:
    """Whether it has SLEAP's axes (frames, tracks, nodes, 2), or a likelihood for its points."""
    if document.names is None:
        return document.values.ndim == 4 and document.values.shape[-1] == 2
    rated = any("likelihood" in roles.words(name) for name, _ in document.kept)
    return rated and bool(named_points(document.names))


def named_column(document: Document, name: str, option: str) -> tuple[str, list[str]]:
    modelled = zip(document.names or [], document.values.T, strict=False)
    columns = [*document.kept, *modelled]
    if not columns:
        raise InputError(f"{option} needs a table with named columns")
    found, cells = columns[roles.pick([known for known, _ in columns], [name], option)[0]]
    return found, [str(cell).strip() for cell in cells]


def _groupings(document: Document, groups: str | None) -> list[Timeline]:
    """By the columns that are named like tracks, and then by each other label beside those."""
    labels = {name: _numbered(cells) for name, cells in document.kept}
    choices: list[tuple[str, ...]]
    if groups:
        name, cells = named_column(document, groups, "--groups")
        labels[name], choices = _numbered(cells), [(name,)]
    else:
        few = [name for name, ids in labels.items() if _are_few(ids)]
        named = tuple(n for n in few if any(map(TRACK_WORDS.fullmatch, roles.words(n))))
        named = tuple(name for name in named if not _is_a_state(labels[name]))
        choices = [named, *((*named, other) for other in few if other not in named)]
    files, nothing = (FILE,) * isinstance(document, Several), np.zeros(len(document.values), int)
    choices = [tuple(dict.fromkeys(files + tracks)) for tracks in choices]
    return [
        Timeline(tracks=tracks, groups=_crossed(nothing, *(labels[name] for name in tracks)))
        for tracks in choices
    ]


def _in_file_order(
    name: str, times: np.ndarray, choices: list[Timeline], named: bool
) -> Timeline | None:
    """The first choice in whose tracks the clock mostly advances from row to row."""
    choices = sorted(choices, key=lambda c: _ties(times, c) > TIES) if named else choices[:1]
    for choice in choices:
        if _advances(steps := _steps(times, choice), named):
            return choice._replace(clock=name, times=times, has_clock=_is_clock(name, steps))
    return None


def _in_any_order(
    document: Document, name: str, times: np.ndarray, choices: list[Timeline]
) -> Timeline | None:
    """The choice whose tracks best tell equal times apart."""
    choices = [_without_strays(document, choice) for choice in choices]
    choice = min(choices, key=lambda choice: max(_ties(times, choice), TIES))
    steps = _steps(times, choice, by_time=True)
    if np.sum(steps > 0) <= MOSTLY * len(steps):
        return None
    return choice._replace(clock=name, times=times, has_clock=_is_clock(name, steps))


def _without_strays(document: Document, choice: Timeline) -> Timeline:
    """Each spot that a tracker left without a track gets a group of its own."""
    blank = np.zeros(len(document.values), bool)
    for name, cells in document.kept:
        blank |= name in choice.tracks and np.array(list(map(is_missing, cells)))
    return choice._replace(groups=_crossed(choice.groups, blank * blank.cumsum()))


def _is_clock(name: str, steps: np.ndarray) -> bool:
    """A time at random spacings may be a measurement that the rows are sorted by."""
    return roles.is_frame_name(name) or (_rank(name) < 3 and roles.is_steady(steps))


def _rank(name: str) -> int:
    """A time says more than a frame number, that more than a duration, and other names nothing."""
    if roles.is_time_name(name):
        return 0
    if roles.is_frame_name(name) or roles.is_axis_name(name):
        return 1
    return 2 if roles.is_duration_name(name) else 3


def _are_few(labels: np.ndarray) -> bool:
    return bool(0 < labels.max() < len(labels) / SHORTEST_TRACK)


def _is_a_state(labels: np.ndarray) -> bool:
    """A state comes and goes. Tracks follow one another, or take turns row by row."""
    return bool(2 * (labels.max() + 1) < np.count_nonzero(np.diff(labels)) < len(labels) / 3)


def _numbered(cells: list[str] | pd.Index) -> np.ndarray:
    return pd.factorize(pd.Index(cells))[0]


def _crossed(*labels: np.ndarray | None) -> np.ndarray:
    return _numbered(pd.MultiIndex.from_arrays(labels))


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


def _steps(times: np.ndarray, choice: Timeline, by_time: bool = False) -> np.ndarray:
    """Within each track, whose rows are in the file's order unless sorted `by_time`."""
    assert choice.groups is not None
    order = np.lexsort([times, choice.groups] if by_time else [choice.groups])
    return np.diff(times[order])[np.diff(choice.groups[order]) == 0]


def _ties(times: np.ndarray, choice: Timeline) -> float:
    return np.count_nonzero(_steps(times, choice, by_time=True) == 0) / len(times)


def _advances(steps: np.ndarray, named: bool) -> bool:
    if np.mean(steps >= 0 if len(steps) else 0) < MOSTLY or not (steps > 0).any():
        return False
    regular = np.mean(np.abs(steps / np.median(steps[steps > 0]) - 1) < 0.5) > MOSTLY
    return bool(np.mean(steps == 0) < TIES and (named or regular))
