"""Chooses the columns of a table that are modelled."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.coordinates import companions
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.header import Layout
from mcae_jax.core.files.roles import (
    FEWEST_STEPS,
    has_fractions,
    is_axis_name,
    is_label_column,
    is_label_name,
    match,
    pick,
)
from mcae_jax.core.report.tables import listed

CHANNEL = re.compile(r"[-+]?\d[\d.,eE+-]* ?(nm|cm-1|eV|ppm|Hz)?")
# A column that is seen less than this share as often as another is a stray, such as a reflection.
SELDOM = 0.1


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
