"""Evidence of noise from time: it is as strong at the highest frequencies as below them.

Signal is taken to fade with frequency at least as fast as a random walk does.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import dct
from scipy.stats import norm

from mcae_jax.denoiser.noise.evidence import HARMLESS_SHARE, OVER_LOW, Evidence, uncontradicted
from mcae_jax.denoiser.noise.floor import FEWEST_DIRECTIONS, LEAST_DOUBT, floor_evidence
from mcae_jax.denoiser.noise.spectral import SAME_LEVEL, SMALLEST_SHARE, unexplained

# The widths of the two highest bands that are compared, as shares of all frequencies.
WIDTHS = 1 / 4, 1 / 3, 0.45
STANDARD_ERRORS = 2


def rough_jitter(pieces: Sequence[np.ndarray], order: int) -> np.ndarray:
    """Each column's deviation, from its differences of this order. The pieces have gaps."""
    steps = np.concatenate([np.diff(piece, order, axis=0) for piece in pieces])
    sizes = np.ma.masked_invalid(np.abs(steps))
    typical = np.ma.median(sizes, axis=0).filled(0) / norm.ppf(0.75)
    usual = np.where(typical > 0, typical, sizes.mean(axis=0).filled(0))
    return usual / math.comb(2 * order, order) ** 0.5


def measure_jitter(pieces: Sequence[np.ndarray], drawn: np.ndarray) -> tuple[np.ndarray, Evidence]:
    """Each column's unit, and how much of it is noise. A share `drawn` of its cells is not real."""
    coefficients = np.concatenate([dct(piece, axis=0, norm="ortho") for piece in pieces])
    frequencies = np.concatenate([(np.arange(len(piece)) + 0.5) / len(piece) for piece in pieces])
    frames = np.concatenate(pieces)
    least = (SMALLEST_SHARE * frames.std(axis=0)) ** 2

    def floor(low: float, high: float) -> tuple[np.ndarray, float, int]:
        """In a band: the residual variances, a random walk's power and the degrees of freedom."""
        inside = (frequencies > low) & (frequencies <= high)
        band = coefficients[inside]
        spread = np.sqrt(np.maximum(np.mean(band**2, axis=0), least))
        walk = np.mean(np.sin(np.pi / 2 * frequencies[inside]) ** -2.0)
        return np.maximum((spread * unexplained(band / spread)[0]) ** 2, least), walk, len(band)

    pairs = [(floor(1 - width, 1), floor(1 - 2 * width, 1 - width)) for width in WIDTHS]
    top, _, count = pairs[1][0]
    unit, low, high, families = top.copy(), np.zeros_like(top), top.copy(), _families(top, count)
    moves = frames.var(axis=0) > 2 * OVER_LOW * top
    for family in (families == number for number in np.unique(families)):
        real = np.sum(1 - drawn[family])
        unit[family] = top[family].mean()
        high[family] = unit[family] * (
            1 + LEAST_DOUBT + STANDARD_ERRORS * (2 / count / real) ** 0.5
        )
        for (upper, its_walk, number), (lower, walk, _) in pairs:
            a, b = upper[family].mean(), lower[family].mean()
            reach = its_walk / (walk - its_walk)
            error = np.hypot((1 + reach) * a, reach * b) * (2 / number / real) ** 0.5
            bound = a - reach * abs(b - a) * family.sum() / real - STANDARD_ERRORS * error
            # A column that does not move may hold values that are just independent.
            enough = moves[family].sum() > min(family.sum() / 3, FEWEST_DIRECTIONS)
            low[family] = np.maximum(low[family], bound * enough)
    low = np.minimum(low, (1 - LEAST_DOUBT) * unit) * (low > HARMLESS_SHARE * unit)
    shown = Evidence(low, np.minimum(unit, OVER_LOW * low), high * (low > 0)).times(
        unit > 2 * least
    )
    if frames.shape[1] > FEWEST_DIRECTIONS and not shown.level.all():
        fast = coefficients[frequencies > 1 / 2]
        shown = shown.or_stronger(floor_evidence(fast, np.sqrt(unit), float(drawn.mean())))
    shown = uncontradicted(shown, frames)
    return np.sqrt(np.where(shown.level > 0, shown.level, unit)), shown


def _families(variances: np.ndarray, freedom: int) -> np.ndarray:
    """Columns whose levels agree share a number, the largest such family first."""
    logs, families = np.log(variances), np.full(len(variances), -1)
    reach = np.log(SAME_LEVEL) + 3 * (2 / freedom) ** 0.5
    while len(left := np.sort(logs[families < 0])):
        near = np.searchsorted(left, left + reach / 2) - np.searchsorted(left, left - reach / 2)
        families[(families < 0) & (np.abs(logs - left[near.argmax()]) <= reach)] = (
            families.max() + 1
        )
    return families
