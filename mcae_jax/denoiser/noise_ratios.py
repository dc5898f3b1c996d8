"""Whether other rows hold the noise that a model was fitted with.

Unfamiliar signal adds to both ratios here, so neither shows noise alone: a clean row of another
kind moves as far as a noisy one of the fitted kind.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mcae_jax.denoiser.fitted import Fitted, View
from mcae_jax.noise.axes import Axes
from mcae_jax.noise.evidence import HARMLESS_SHARE
from mcae_jax.noise.floor import FEWEST_DIRECTIONS
from mcae_jax.noise.jitter import rough_jitter
from mcae_jax.noise.spectral import most_noise

# Fewer rows than these cannot measure their own noise, or have only a rough floor.
FEWEST_ROWS, FEW_ROWS = 10, 50
# Variances within this factor count as the fitted one.
SAME_NOISE = 1.4
# The signal ends in a cliff if the axes with less than the first gain have the second in all.
WEAK_GAIN, WEAK_TOTAL = 0.8, 0.3


class NoiseRatios(NamedTuple):
    """Two measures of the rows' variance of noise, over the fitted one.

    Attributes:
        moved: from how far the model moves the rows.
        floor: from the directions or frequencies with the least variance, or else infinite.
        error: the standard error of log(`moved`).
    """

    moved: float = 1
    floor: float = np.inf
    error: float = np.inf

    @classmethod
    def of(cls, views: Sequence[View], axes: Axes) -> Self:
        model, level = views[0].model, views[0].evidence.level
        samples, smoothed = [model.sample(view.known) for view in views], level > 0
        moves = [model.denoise(x, np.ones_like(seen)) - x for x, seen, _ in samples]
        seen = np.concatenate([sample.seen for sample in samples])[:, smoothed]
        if not (some := seen.any(axis=1)).any():
            return cls()
        responses = model.responses[smoothed]
        freedom = (seen @ (1 - responses)).clip(1e-3)
        sizes = np.sum(np.concatenate(moves)[:, smoothed] ** 2 * seen, axis=1)
        # The median of χ², or for less than one degree of freedom, of a weak correction along one.
        moved = np.median((sizes / (freedom * (1 - 2 / 9 / freedom.clip(1)) ** 3))[some])
        # The gaps were drawn with the fitted noise, which must not count as the rows' own.
        missing = 1 - seen.mean()
        if model.precision.by_row:
            floor = (_floor(axes, samples[0].values, level) - missing) / (1 - missing)
        else:
            floor = _floor_in_time([view.known[:, smoothed] for view in views], level[smoothed])
        leaked = missing * responses.mean().clip(0, 1)
        moved = max((moved - leaked) / (1 - leaked), 1e-12)
        return cls(moved, floor, 2 / np.sqrt(freedom.clip(1)[some].sum()))

    @property
    def saved(self) -> tuple[float, float]:
        """Finite and positive."""
        moved, floor = np.clip(self[:2], 1e-12, 1e300).tolist()
        return moved, floor

    def are_fitted(self, fitted: Fitted, count: int) -> bool:
        """For `count` rows."""
        # The fitted rows can be far from 1, if their level was the user's word or they are few.
        reach, shown = np.log(SAME_NOISE) if count >= FEW_ROWS else 1e-3, fitted.statistics.shown
        if shown and (np.abs(np.log(self.saved) - np.log(shown)) < reach).all():
            return True
        if not fitted.noise.evidence.low.any():  # The fit itself never showed its level.
            return False
        reach = min(np.log(SAME_NOISE) + 2 * self.error, -np.log(HARMLESS_SHARE))
        is_usual = abs(np.log(self.moved)) < reach and self.floor > HARMLESS_SHARE
        if count < FEWEST_ROWS:
            return count >= FEWEST_DIRECTIONS and is_usual and _ends_in_a_cliff(fitted)
        on_floor = count >= FEW_ROWS and 1 / SAME_NOISE < self.floor < SAME_NOISE
        return is_usual or (on_floor and self.moved > 1)


def _floor(axes: Axes, rows: np.ndarray, level: np.ndarray) -> float:
    """Few rows span little but signal, so their floor is also sought beside the signal's axes."""
    if len(rows) < FEWEST_DIRECTIONS:
        return np.inf
    deviations = np.sqrt(level[smoothed := level > 0])
    rows, spare = rows[:, smoothed] / deviations, int(smoothed.sum()) - axes.rank
    if len(rows) > 2 * rows.shape[1] or spare < FEWEST_DIRECTIONS:
        return most_noise(rows)
    signal, _ = np.linalg.qr(axes.vectors[smoothed][:, axes.gains > 0] / deviations[:, None])
    left, singular, _ = np.linalg.svd(rows - rows @ signal @ signal.T, full_matrices=False)
    beside = (left * singular)[:, :spare]
    return min(most_noise(rows), most_noise(np.pad(beside, [(0, 0), (0, spare - beside.shape[1])])))


def _floor_in_time(known: Sequence[np.ndarray], level: np.ndarray) -> float:
    """That of fourth differences, in the usual column or in one that is far steadier."""
    counts = np.sum([np.sum(~np.isnan(np.diff(x, 4, axis=0)), axis=0) for x in known], axis=0)
    floors = rough_jitter(known, 4) ** 2 / level
    steadiest = floors[counts >= FEW_ROWS].min(initial=np.inf)
    if steadiest < HARMLESS_SHARE**3 or not counts.any():
        return steadiest
    return float(np.median(floors[counts > 0]))


def _ends_in_a_cliff(fitted: Fitted) -> bool:
    """Then no fine detail lies under the noise, and even a few rows show whether they have any."""
    axes = fitted.pipeline.axes
    spare, weak = fitted.noise.smoothed.sum() - axes.rank, axes.gains[axes.gains < WEAK_GAIN]
    return bool(spare >= FEWEST_DIRECTIONS and weak.sum() < WEAK_TOTAL)
