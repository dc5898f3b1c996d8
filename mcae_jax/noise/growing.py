"""What the families share whose variance grows with the signal."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from scipy.optimize import minimize_scalar

from mcae_jax.noise.evidence import STANDARD_ERRORS
from mcae_jax.noise.family import Family, array_module
from mcae_jax.noise.sample import Sample

# A transform also gains likelihood by straightening the signal. So it must leave less than this
# share of the variance's growth within the columns.
GROWTH_LEFT = 0.2


@dataclass(frozen=True)
class Growing(Family):
    """Noise that grows with the signal, in the columns that `follow`.

    Attributes:
        zero: where each column's values are 0.
        positive: whether the clean values lie above it.
        ratios: keep each column's total, which a bent scale and the stop at zero would move.
    """

    grows, error_range = True, (1, 1.08)

    follow: np.ndarray
    zero: np.ndarray
    positive: np.ndarray
    ratios: np.ndarray

    @staticmethod
    def fields(
        centred: np.ndarray, centre: np.ndarray, follow: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        positive = centred.mean(axis=0) + centre > -centred.std(axis=0) / 10
        return follow, -centre, positive & positive[follow].all(), np.ones(len(centre))

    def log_likelihood_ratio(self, sample: Sample) -> float:
        before, after = map(sample.growth, (sample.whitened, self.stabilise(sample.given)))
        chance = STANDARD_ERRORS * np.sqrt(2 / sample.scores.size)
        is_cured = before > chance and abs(after) < GROWTH_LEFT * before
        return super().log_likelihood_ratio(sample) if is_cured else 0

    def stabilise(self, centred: Any) -> Any:
        stable = self._forth(centred - self.zero) - self._forth(-self.zero)
        return array_module(stable).where(self.follow, stable, centred)

    def restore(self, stable: Any) -> Any:
        xp = array_module(stable)
        values = self._back(xp.where(self.follow, stable, 0) + self._forth(-self.zero))
        values = xp.where(self.positive, xp.maximum(values, 0), values)
        return xp.where(self.follow, self.zero + self.ratios * values, stable)

    @property
    def deviations(self) -> np.ndarray:
        return self.slopes(np.zeros_like(self.zero))

    def slopes(self, centred: np.ndarray) -> np.ndarray:
        return np.where(self.follow, self._slope(centred - self.zero), 1)

    def keeping_totals(self, noisy: np.ndarray, cleaned: np.ndarray) -> Self:
        """Both are centred, and NaN in the same cells."""
        before, after = (np.nansum(rows - self.zero, axis=0) for rows in (noisy, cleaned))
        usable = self.follow & self.positive & (before > 0) & (after > 0)
        ratios = np.divide(before, after, out=np.ones_like(before), where=usable)
        return replace(self, ratios=self.ratios * ratios.clip(0.5, 2))

    def _forth(self, values: Any) -> Any:
        raise NotImplementedError

    def _back(self, stable: Any) -> Any:
        raise NotImplementedError

    def _slope(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError


Member = TypeVar("Member", bound=Growing)


def likeliest(sample: Sample, member: Callable[[float], Member], size: float) -> Member:
    """By maximum likelihood, for a positive parameter that is not far above `size`.

    Until the noise is even, that of the bright rows has principal axes of its own, which hide its
    growth. So the axes are counted again after each fit, and it is repeated if half are gone.
    """

    def cost(power: float) -> float:
        kind = member(size * 10**power)
        return -sample.log_likelihood(kind.stabilise(sample.given), kind.slopes(sample.given))

    while True:
        best = member(
            size * 10 ** minimize_scalar(cost, bounds=(-3, 0.7), options={"xatol": 0.04}).x
        )
        rank, sample = sample.rank, sample.with_rank_of(best.stabilise(sample.given))
        if 2 * sample.rank > rank:
            return best
