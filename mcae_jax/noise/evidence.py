"""How much of the rows' scatter can be shown to be noise. docs/trust.md has the method.

A column's own variation and its noise look alike, so what the other columns fail to explain is only
an upper bound.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.stats import norm

# A Wiener filter does harm once the true variance is below this share of the one that it assumes.
HARMLESS_SHARE = 0.5
# A variance is clearly above another from this ratio on. It is below 1 / HARMLESS_SHARE, so the
# level to act on may lie this far over the lowest that the rows allow.
OVER_LOW = 1.5
# The relative error of a residual variance, as a model fits some noise and leaves some signal.
MODEL_ERROR = 0.1
# A statistic is significant beyond this many standard errors.
STANDARD_ERRORS = 3
# A level or a family of noise must hold in this share of the columns, or it holds in none.
QUORUM = 0.8
# Pairs of quantiles, whose distance noise can only widen.
SPANS = np.array([[0.02, 0.2], [0.1, 0.5], [0.25, 0.75], [0.5, 0.9], [0.8, 0.98]])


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
    most = np.min(widths * (1 + STANDARD_ERRORS / np.sqrt(len(rows) * np.diff(SPANS))), axis=0)
    allowed = evidence.low <= most**2
    return evidence.times(allowed & (allowed.mean() >= QUORUM))
