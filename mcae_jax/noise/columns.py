"""Which columns are discrete, and the map between the data's own columns and a model's."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import nbinom

MOST_CATEGORIES = 12
# Fewer values are as likely to be codes as counts, whatever their shares.
FEWEST_COUNTS = 5
# Noise that is clipped puts at most about half of a column on one value.
MOSTLY = 0.65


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


class Columns(NamedTuple):
    """The model sees only the `varying` columns, less their centres. The masks are over those.

    Attributes:
        discrete: flags, codes and columns that are mostly one value. They are never smoothed.
        coded: the flags and codes among them.
        codes: `MOST_CATEGORIES` values for each of these, with repeats.
        unsigned: the columns that held no negative value.
    """

    centre: np.ndarray
    varying: np.ndarray
    discrete: np.ndarray
    coded: np.ndarray
    codes: np.ndarray
    unsigned: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, noisy: bool) -> Self:
        lowest = np.nanmin(rows, axis=0)
        varying = np.flatnonzero(np.nanmax(rows, axis=0) > lowest)
        mostly, coded = kinds_of_columns(rows[:, varying])
        codes = [np.resize(np.unique(_seen(c)), MOST_CATEGORIES) for c in rows[:, varying[coded]].T]
        centre, unsigned = np.nanmedian(rows, axis=0), (lowest[varying] >= 0) & noisy
        return cls(centre, varying, mostly | coded, coded, np.ravel(codes), unsigned)

    def as_measured(self, chosen: np.ndarray) -> Self:
        """With these columns not taken for discrete."""
        codes = self.codes.reshape(-1, MOST_CATEGORIES)[~chosen[self.coded]].ravel()
        return self._replace(
            discrete=self.discrete & ~chosen, coded=self.coded & ~chosen, codes=codes
        )

    def possible(self, estimates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The estimates of `rows`, with the nearest code for a code and no sign that is new."""
        coded, unsigned = self.varying[self.coded], self.varying[self.unsigned]
        for column, codes in zip(coded, self.codes.reshape(-1, MOST_CATEGORIES), strict=True):
            estimates[:, column] = codes[np.abs(estimates[:, [column]] - codes).argmin(axis=1)]
        estimates[:, unsigned] = np.maximum(estimates[:, unsigned], np.fmin(rows[:, unsigned], 0))
        return estimates

    def centred(self, rows: Any) -> Any:
        return rows[..., self.varying] - self.centre[self.varying]

    def restored(self, centred: np.ndarray) -> np.ndarray:
        rows = np.tile(self.centre, (len(centred), 1))
        rows[:, self.varying] += centred
        return rows

    def limits(self, bounds: tuple[float, float] | None) -> np.ndarray:
        """The lowest and the highest clean row, centred."""
        edges = np.array(bounds or (-np.inf, np.inf))[:, None] + np.zeros_like(self.centre)
        return self.centred(edges)


def kinds_of_columns(rows: np.ndarray) -> np.ndarray:
    """Which columns are mostly one value, and which are flags or codes."""
    kinds = np.zeros((2, rows.shape[1]), bool)
    for place, values in enumerate(map(_seen, rows.T)):
        if len(values):
            levels, counts = np.unique(values, return_counts=True)
            few = len(levels) <= min(MOST_CATEGORIES, len(values) / 4)
            kinds[:, place] = (
                counts.max() / len(values) > max(MOSTLY, 0.5 + 1.5 / len(values) ** 0.5),
                few and (has_fractions(levels) or are_categories(values)),
            )
    return kinds


def _seen(column: np.ndarray) -> np.ndarray:
    return column[~np.isnan(column)]
