"""Chooses the columns of a table that are modelled."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcae_jax.display import listed
from mcae_jax.errors import InputError
from mcae_jax.files import roles
from mcae_jax.files.coordinates import companions
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.header import Layout
from mcae_jax.noise.columns import has_fractions

CHANNEL = re.compile(r"[-+]?\d[\d.,eE+-]* ?(nm|cm-1|eV|ppm|Hz)?")
# A column that is seen less than this share as often as another is a stray, such as a reflection.
SELDOM = 0.1
# Correlations: of sorted rows' other columns with their key, and of a clock with its copy.
FOLLOWS, COPIES = 0.3, 0.99999


class Column(NamedTuple):
    """`numbers` has NaN for gaps and for words, whose rows `words` lists."""

    cells: Sequence[str]
    numbers: np.ndarray
    words: list[int]


def choose(
    layout: Layout, columns: list[Column], options: ReadOptions, notes: list[str]
) -> list[int]:
    """The columns to model. Guesses that could go either way are added to `notes`."""
    names = layout.names
    if wanted := options.model_columns:
        return roles.match(names, wanted)
    if options.columns:
        chosen = roles.pick(names, options.columns, "--columns")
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
            notes.append(f"Seen too seldom to fill: {listed(seldom)}; --columns can name them.")
    kept = roles.pick(names, options.keep, "--keep")
    for name, option in (options.groups, "--groups"), (options.time, "--time"):
        kept += roles.pick(names, [name] if name else [], option)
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
        and not roles.is_label_name(names[column], has_fractions(values))
    ]
    axes = [c for c in numeric if roles.is_axis_name(names[c]) and _is_an_axis(columns[c].numbers)]
    numeric = [column for column in numeric if column not in axes]
    # Beside channels that are named by their wavelengths, other columns say where or when.
    channels = [column for column in numeric if CHANNEL.fullmatch(names[column])]
    numeric = channels if len(channels) >= max(roles.FEWEST_STEPS, 0.7 * len(numeric)) else numeric
    # A point may move as steadily as a clock. A lone one on a grid is a microscope's stage.
    moving = {
        c for point in points for c in point if len(points) > 1 or _wanders(columns[c].numbers)
    }
    if len(points) == 1 and (axes or len(numeric) >= roles.FEWEST_STEPS):
        sizes = [len(np.unique(columns[column].numbers)) for column in points[0]]
        if max(sizes) <= len(columns[0].numbers) / 3:
            numeric = [column for column in numeric if column not in points[0]]
    moving -= set(points[0]) if len(points) == 1 and len(points[0]) == 2 else set()
    clocks = [columns[c].numbers for c, name in enumerate(names) if roles.is_clock_name(name)]
    fractional = {column for column in numeric if has_fractions(columns[column].numbers)}
    fractions = len(fractional) > len(numeric) / 2 or any(set(p) <= fractional for p in points)

    def is_label(column: int) -> bool:
        cells, values, _ = columns[column]
        if any(_correlation(values, clock) > COPIES for clock in clocks):
            return True
        if roles.is_label_column(names[column], cells, values, fractions):
            return True
        steps = np.diff(values[np.isfinite(values)])
        if len(steps) <= 2 * roles.FEWEST_STEPS or steps.min() < 0 or np.median(steps) == 0:
            return False
        others = [columns[other].numbers for other in numeric if other != column]
        return not _is_sort_key(names[column], values, others)

    return [column for column in numeric if column in moving or not is_label(column)]


def _is_sort_key(name: str, values: np.ndarray, others: list[np.ndarray]) -> bool:
    """Whether a column that only rises is a measurement, rather than an uneven clock or an id."""
    if not has_fractions(values) or len(others) < 3:
        return has_fractions(values)
    steps = np.diff(values[np.isfinite(values)])
    if roles.is_duration_name(name) or roles.is_steady(steps):
        return False
    ranks = np.where(np.isfinite(values), np.arange(len(values)), np.nan)
    return 2 * sum(abs(_correlation(ranks, other)) > FOLLOWS for other in others) > len(others)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    both = np.isfinite(one) & np.isfinite(other)
    if both.sum() <= roles.FEWEST_STEPS or not (np.ptp(one[both]) and np.ptp(other[both])):
        return 0
    return float(np.corrcoef(one[both], other[both])[0, 1])


def _is_an_axis(values: np.ndarray) -> bool:
    signs = np.sign(np.diff(values[np.isfinite(values)]))
    return bool(abs(signs.sum()) > 0.7 * len(signs))


def _wanders(values: np.ndarray) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return bool(len(steps) and steps.std() > 0.01 * abs(steps.mean()))
