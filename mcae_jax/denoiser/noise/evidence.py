"""How much of the rows' scatter can be shown to be noise. docs/trust.md has the method.

A column's own variation and its noise look alike, so what the other columns fail to explain is only
an upper bound.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.stats import norm

# Correcting for a variance does harm once the true one is below this share of it.
HARMLESS_SHARE = 0.5
# So the level to act on stays within this factor of the lowest that the rows allow.
OVER_LOW = 1.5
# Pairs of quantiles, whose distance noise can only widen.
SPANS = np.array([[0.02, 0.2], [0.1, 0.5], [0.25, 0.75], [0.5, 0.9], [0.8, 0.98]])
# If more columns contradict a level, it is not noise in the others either.
MOST_CONTRADICTED = 0.2


class Evidence(NamedTuple):
    """Each column's variance of noise: the range that the rows allow, and the level to act on."""

    low: np.ndarray
    level: np.ndarray
    high: np.ndarray

    @classmethod
    def exactly(cls, variances: np.ndarray) -> Self:
        return cls(variances, variances, variances)

    @classmethod
    def around(cls, estimate: np.ndarray, below: float, above: float) -> Self:
        """`below` and `above` are the shares by which `estimate` may be off."""
        low = estimate * (1 - below)
        return cls(low, np.minimum(estimate, OVER_LOW * low), estimate * (1 + above))

    def times(self, factors: np.ndarray | float) -> "Evidence":
        return Evidence(*(part * factors for part in self))

    def at_most(self, levels: np.ndarray) -> "Evidence":
        return Evidence(np.minimum(self.low, levels), np.minimum(self.level, levels), self.high)

    def or_stronger(self, other: "Evidence") -> "Evidence":
        return Evidence(*np.where(other.low > self.low, other, self))

    def spread_over(self, columns: np.ndarray, count: int) -> "Evidence":
        """As the `columns` among `count`, of which the others show no noise."""
        parts = np.zeros((3, count))
        parts[:, columns] = self
        return Evidence(*parts)


def uncontradicted(evidence: Evidence, rows: np.ndarray) -> Evidence:
    """Noise blurs every edge and peak of a column's values, so a sharp one rules it out."""
    widths = np.diff(np.quantile(rows, SPANS, axis=0), axis=1)[:, 0] / np.diff(norm.ppf(SPANS))
    most = np.min(widths * (1 + 3 / np.sqrt(len(rows) * np.diff(SPANS))), axis=0)
    contradicted = evidence.low > most**2
    return evidence.times(~contradicted & (contradicted.mean() <= MOST_CONTRADICTED))
