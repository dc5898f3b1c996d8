"""Each column's noise level from the spectrum's floor, and how much of it can be shown.

A column's own variation and its noise look alike, so what the other columns fail to explain is only
an upper bound.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.stats import norm

from mcae_jax.noise.axes import bulk_edge, spectrum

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
# A cap on the alternations between the axes and each column's level.
MOST_PASSES = 15
# Weak signal passes for noise, so two estimates of one level differ by up to this factor.
SAME_LEVEL = 1.2
# Less noise than this share of a column's spread would be lost to rounding in float32.
SMALLEST_SHARE = 1e-4
# The lowest shares of the spectrum on which noise is told from a random walk along the columns.
TAIL_SHARES = 0.6, 0.7, 0.8
# The differences of a random walk have less than this share of its own tilt.
WALK_TILT = 0.2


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


def spectral_noise(rows: np.ndarray) -> np.ndarray:
    """The deviation of what the other columns cannot explain. Columns that agree share one."""
    centred = rows - rows.mean(axis=0)
    spread = centred.std(axis=0, ddof=1)
    noise = spread
    for _ in range(MOST_PASSES):
        share, rank = unexplained(centred / noise)
        before, noise = noise, np.maximum(noise * share, SMALLEST_SHARE * spread)
        if np.quantile(np.abs(np.log(noise / before)), 0.9) < 0.01:
            break
    noise = _pooled(noise, len(rows) - 1 - rank)
    return np.maximum(noise * floor_level(centred / noise), SMALLEST_SHARE * spread)


def most_noise(rows: np.ndarray) -> float:
    """About the largest variance of equal noise that the lowest third of the spectrum allows."""
    ratios = _over_white(rows)
    return float(np.median(ratios[2 * len(ratios) // 3 :]))


def tilt(rows: np.ndarray, share: float = 0.5) -> float:
    """The spread of log(eigenvalue / white noise's), over this lowest share of the spectrum."""
    ratios = _over_white(rows)
    return float(np.log(ratios[int(len(ratios) * (1 - share)) :].clip(1e-300)).std())


def is_random_walk(rows: np.ndarray) -> bool:
    """Whether each column adds an independent step to the last, which also leaves a floor."""
    steps, own = (tilt(part, TAIL_SHARES[-1]) for part in (np.diff(rows, axis=1), rows))
    return steps < WALK_TILT * min(own, 1)


def _over_white(rows: np.ndarray) -> np.ndarray:
    variances, _ = spectrum(rows - rows.mean(axis=0))
    short, long = sorted((len(rows) - 1, rows.shape[1]))
    return variances * (len(rows) - 1) / long / marchenko_pastur(short, short / long)


def _signal_rank(variances: np.ndarray, shape: tuple[int, ...]) -> int:
    clear = np.count_nonzero(variances > bulk_edge(shape[1] / (shape[0] - 1)))
    return min(int(clear), len(variances) - 1)


def unexplained(whitened: np.ndarray) -> tuple[np.ndarray, int]:
    variances, vectors = spectrum(whitened)
    rank, freedom = _signal_rank(variances, whitened.shape), len(whitened) - 1
    residual = vectors[:, rank:] ** 2 @ variances[rank:]
    free_share = (1 - np.sum(vectors[:, :rank] ** 2, axis=1)).clip(1e-6)
    return np.sqrt(residual / free_share * freedom / (freedom - rank)), rank


def _pooled(noise: np.ndarray, freedom: int) -> np.ndarray:
    logs = np.log(noise)
    margin = np.log(SAME_LEVEL) + STANDARD_ERRORS / np.sqrt(2 * freedom)
    agree = np.abs(logs - np.median(logs)) < margin
    return np.where(agree, np.median(noise), noise) if agree.mean() > 2 / 3 else noise


def floor_level(whitened: np.ndarray) -> float:
    """Matches the lower half of the bulk, where the least signal hides, to pure noise's."""
    variances, vectors = spectrum(whitened)
    rank, freedom = _signal_rank(variances, whitened.shape), len(whitened) - 1
    short, long = sorted((freedom - rank, whitened.shape[1] - rank))
    ratios = variances[rank:] * freedom / long / marchenko_pastur(short, short / long)
    level = np.median(ratios[short // 2 :])
    if rank > whitened.shape[1] / 4 and len(whitened) >= 200:
        level *= _quiet_share(whitened @ vectors)
    return float(np.sqrt(level))


def _quiet_share(coefficients: np.ndarray) -> float:
    """Where signal reaches down to the floor, the rows with the least detail show the noise best.

    They are picked on other axes than they are measured on, or picking would lower the result.
    """
    _, picking, *floor = np.array_split(coefficients**2, 4, axis=1)
    detail, energy = picking.sum(axis=1), np.hstack(floor).sum(axis=1)
    return energy[detail <= np.quantile(detail, 0.25)].mean() / energy.mean()


def marchenko_pastur(count: int, aspect: float) -> np.ndarray:
    """Where the `count` variances of unit noise are expected, largest first."""
    angles = (np.arange(4000) + 0.5) * np.pi / 4000
    values = 1 + aspect + 2 * aspect**0.5 * np.cos(angles)
    mass = np.cumsum(np.sin(angles) ** 2 / values)
    return np.interp((np.arange(count) + 0.5) / count, mass / mass[-1], values)
