"""Values that repeat exactly among continuous ones: a lost sample, a mask or a sensor at rest.

Noise never gives the same value twice, so a mark holds none, and it comes back as it is.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter, uniform_filter
from scipy.stats import poisson

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.files.measurements import SELDOM
from mcae_jax.noise.axes import SAMPLE
from mcae_jax.noise.columns import MOST_CATEGORIES, has_fractions

# A mark is this many times as frequent as any of the nearest `MOST_CATEGORIES` other values.
LEAST_EXCESS = 5
# The other values that show how often ties come by chance, and the marks that chance may then make.
TIE_WINDOW, FALSE_MARKS = 201, 0.01
# Counts that are in another unit have zeros up to this many times as frequent as their ones.
COUNTS_EXCESS = 50
# In median absolute deviations of the distinct values. So far from any other, no value repeats by
# chance. One that is out of scale needs no repeat: beside it, float32 cannot tell the others apart.
APART, OUT_OF_SCALE = 3, 1e6
# A mask or a rest has this share of its cells in flat blocks of about this many. Clipping has not.
FLAT_SHARE, FLAT_CELLS = 0.9, 25
# Noise alone seldom stays beyond a limit for so long.
SATURATED_FRAMES = 9
# So many values in time or space are enough to learn from, however small their share.
FEWEST_ORDERED = 100
POOLED_CELLS, COMPARED_ROWS = 1_000_000, 100


class Marks(NamedTuple):
    """Each mark's column and value, and whether it is `hidden` from the model, as a gap is.

    One that is not hidden is a floor or a ceiling that the other values run up to, and is about
    right as a measurement.
    """

    columns: np.ndarray = np.zeros(0, int)
    values: np.ndarray = np.zeros(0)
    hidden: np.ndarray = np.zeros(0, bool)

    @classmethod
    def of(cls, cells: np.ndarray, bounds: tuple[float, float] | None, ordered: int = 0) -> Self:
        """Of the columns in the last axis. The `ordered` axes before it are time or space."""
        found = [
            (column, *mark)
            for column in range(cells.shape[-1])
            for mark in _marks(cells[..., column], bounds, ordered)
        ]
        # A value may be too rare to stand out in any one column.
        rows = cells.reshape(-1, cells.shape[-1])
        distinct = 1 + np.sum(np.diff(np.sort(rows[:SAMPLE], axis=0), axis=0) > 0, axis=0)
        continuous = np.flatnonzero(distinct > max(len(rows[:SAMPLE]) / 2, MOST_CATEGORIES))
        pooled = rows[: POOLED_CELLS // max(len(continuous), 1), continuous]
        for value, hidden in _marks(pooled, bounds, 0) if len(continuous) > 1 else ():
            holding = continuous[(rows[:, continuous] == value).any(axis=0)]
            # Far from most columns is not far from its own, if that is in another unit.
            if len(holding) > 1:
                found += [(column, value, hidden) for column in holding]
        return cls._listed(found)

    @classmethod
    def _listed(cls, found: list[tuple]) -> Self:
        """Where a value is listed twice, the first entry holds."""
        first = {(column, value): hidden for column, value, hidden in reversed(found)}
        columns, values, hidden = np.reshape([(*k, first[k]) for k in sorted(first)], (-1, 3)).T
        return cls(columns.astype(int), values.astype(float), hidden.astype(bool))

    def joined(self, others: Self) -> Self:
        return self._listed([*zip(*self, strict=True), *zip(*others, strict=True)])

    def tiled(self, width: int, count: int) -> Self:
        """For rows that are `count` rows of this width side by side, as a patch's pixels are."""
        marks = list(zip(*self, strict=True))
        return self._listed([(c + width * i, *rest) for c, *rest in marks for i in range(count)])

    def of_no_single_row(self, rows: np.ndarray) -> Self:
        """Each value of a row that has many copies is a mark, and together they spell that row."""
        values = [v for v in np.unique(self.values) if not self._is_one_rows(v, rows)]
        return type(self)(*(part[np.isin(self.values, values)] for part in self))

    def _is_one_rows(self, value: float, rows: np.ndarray) -> bool:
        """Whether most rows that hold it are the same. One that it fills was lost, though."""
        ids = np.flatnonzero((rows[:, self.columns[self.values == value]] == value).any(axis=1))
        holding = rows[ids[sample_ids(len(ids), COMPARED_ROWS)]]
        ((row, copies),) = Counter(row.tobytes() for row in holding).most_common(1)
        is_lost = np.mean(np.frombuffer(row, rows.dtype) == value) > 1 / 2
        return 2 * copies > len(holding) and not is_lost

    def cells(self, rows: np.ndarray) -> np.ndarray:
        found = np.zeros(rows.shape, bool)
        with np.errstate(over="ignore"):
            values = self.values.astype(np.float32 if rows.dtype == np.float32 else float)
        for column in np.unique(self.columns).astype(int):
            found[..., column] = np.isin(rows[..., column], values[self.columns == column])
        return found

    def as_gaps(self, rows: np.ndarray) -> np.ndarray:
        if not self.hidden.any():
            return rows
        return np.where(Marks(*(part[self.hidden] for part in self)).cells(rows), np.nan, rows)


def _marks(
    cells: np.ndarray, bounds: tuple[float, float] | None, ordered: int
) -> Iterator[tuple[float, bool]]:
    """Each mark among these cells, and whether it is hidden."""
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    # The few other values of a column that is nearly all one value are events, not measurements.
    fewest = min(SELDOM * cells.size, FEWEST_ORDERED if ordered else np.inf)
    if len(levels) < 3 or counts.sum() - counts.max() < fewest:
        return
    counts //= np.gcd.reduce(counts)  # Every row may be there twice.
    levels, is_continuous = levels.astype(float), len(levels) > MOST_CATEGORIES + 1
    distances = np.abs(levels - np.median(levels))
    spread, spacings = np.median(distances), np.diff(levels, prepend=-np.inf, append=np.inf)
    is_apart = np.minimum(spacings[1:], spacings[:-1]) > APART * spread
    far = (is_apart & (counts > 1) & is_continuous) | (distances > OUT_OF_SCALE * spread)
    yield from ((value, True) for value in levels[far])
    levels, counts = levels[~far], counts[~far]
    if len(levels) <= MOST_CATEGORIES + 1 or counts.max() == 1:
        return
    around = np.arange(MOST_CATEGORIES + 1) != MOST_CATEGORIES // 2
    piled = counts >= LEAST_EXCESS * maximum_filter(counts, footprint=around, mode="mirror")
    is_inner_mark = (piled & _are_beyond_chance(counts, piled))[1:-1]
    yield from ((value, True) for value in levels[1:-1][is_inner_mark])
    for end, inwards in (0, 1), (-1, -1):
        value, steps = levels[end], np.abs(np.diff(levels[::inwards][: MOST_CATEGORIES + 2]))
        own, beside = counts[::inwards][:2]
        if own > 1 and steps[0] > steps[1:].sum():
            yield value, True
        elif piled[end]:
            is_step = np.isclose(steps[0], steps[1], 0.01, 0) and own < COUNTS_EXCESS * beside
            is_bound = bounds is not None and np.isclose(value, bounds, 1e-6, 0).any()
            if ordered and _is_flat(cells, levels[::inwards], ordered):
                yield value, True
            elif has_fractions(levels) and not (is_step or is_bound):
                yield value, ordered == 1 and _is_saturated(cells == value)


def _are_beyond_chance(counts: np.ndarray, piled: np.ndarray) -> np.ndarray:
    """Rounded values tie as a Poisson process does, and among many some tie several times."""
    ties = uniform_filter(np.where(piled, 0.0, counts - 1), TIE_WINDOW).clip(0)
    rates = np.minimum(2 * ties, ties + 1)  # At most, since values that never came are not seen.
    return len(counts) * poisson.sf(counts - 2, rates) < FALSE_MARKS


def _is_saturated(marked: np.ndarray) -> bool:
    """Whether most of these frames lie in runs, where the signal is well beyond the limit."""
    runs = maximum_filter(minimum_filter(marked, SATURATED_FRAMES), SATURATED_FRAMES)
    return bool(2 * runs.sum() > marked.sum())


def _is_flat(cells: np.ndarray, levels: np.ndarray, ordered: int) -> bool:
    """Whether the first level fills whole regions. Sparse counts do too, but with ones in them."""
    marked = cells == levels[0]
    size = [1] * (marked.ndim - ordered) + [round(FLAT_CELLS ** (1 / ordered))] * ordered
    opened = maximum_filter(minimum_filter(marked, size), size)
    is_speckled = (uniform_filter(marked * 1.0, size)[cells == levels[1]] > FLAT_SHARE).any()
    return bool(opened.sum() > FLAT_SHARE * marked.sum() and not is_speckled)
