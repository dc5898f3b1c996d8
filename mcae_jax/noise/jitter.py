"""Evidence of noise from time: it is as strong at the highest frequencies as below them.

Signal is taken to fade with frequency at least as fast as a random walk does. A tracked
position has a speed that is one, so it fades faster.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import dct
from scipy.stats import chi2, norm

from mcae_jax.noise.evidence import HARMLESS_SHARE, OVER_LOW, Evidence, uncontradicted
from mcae_jax.noise.floor import FEWEST_DIRECTIONS, LEAST_DOUBT, floor_evidence
from mcae_jax.noise.spectral import SAME_LEVEL, SMALLEST_SHARE, unexplained

# Where each of two neighbouring bands begins, as a share of the highest frequency.
BAND_PAIRS = (3 / 4, 1 / 2), (2 / 3, 1 / 3), (0.55, 0.1), (1 / 2, 0.22), (0.4, 0.12)
# The margin of a level, and the wider one by which there must be any noise at all.
STANDARD_ERRORS, SURE_ERRORS = 2, 4


def rough_jitter(pieces: Sequence[np.ndarray], order: int) -> np.ndarray:
    """Each column's deviation, from its differences of this order. The pieces have gaps."""
    steps = np.concatenate([np.diff(piece, order, axis=0) for piece in pieces])
    sizes = np.ma.masked_invalid(np.abs(steps))
    typical = np.ma.median(sizes, axis=0).filled(0) / norm.ppf(0.75)
    usual = np.where(typical > 0, typical, sizes.mean(axis=0).filled(0))
    return usual / math.comb(2 * order, order) ** 0.5


def measure_jitter(
    pieces: Sequence[np.ndarray], drawn: np.ndarray, tracked: np.ndarray | bool
) -> tuple[np.ndarray, Evidence]:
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

    pairs = [(floor(upper, 1), floor(lower, upper)) for upper, lower in BAND_PAIRS]
    top, _, count = pairs[1][0]
    unit, low, families = top.copy(), np.zeros_like(top), _families(top, count)
    moves = frames.var(axis=0) > 2 * OVER_LOW * top

    def lowest(members: np.ndarray, order: int = 1) -> float:
        """The share of their units that is left without a random walk's part, or its integral's."""
        real, bounds = np.sum(1 - drawn[members]), [0.0]
        for (upper, its_walk, number), (lower, walk, fewer) in pairs:
            levels = np.array([np.mean(band[members] / unit[members]) for band in (upper, lower)])
            reach, freedom = 1 / ((walk / its_walk) ** order - 1), real * np.array([number, fewer])
            # A floor that rises is no white noise either.
            falls, rises = (levels * [1 + slope, -slope] for slope in (reach, -reach))
            drawn_part = reach * np.ptp(levels) * (members.sum() / real - 1)
            if _lower_bound(falls, freedom, SURE_ERRORS) > drawn_part:
                bound = min(_lower_bound(each, freedom, STANDARD_ERRORS) for each in (falls, rises))
                bounds.append(bound - drawn_part)
        return max(bounds)

    errors = np.zeros_like(top)
    for family in (families == number for number in np.unique(families)):
        # Each level is shrunk to its family's by the share of their scatter that chance explains.
        mean, scatter = top[family].mean(), np.log(top[family]).var()
        unit[family] = mean * (top[family] / mean) ** (1 - 2 / count / max(scatter, 2 / count))
        errors[family] = STANDARD_ERRORS * (2 / count / np.sum(1 - drawn[family])) ** 0.5
        # A column that does not move may hold values that are just independent.
        if moves[family].sum() > min(family.sum() / 3, FEWEST_DIRECTIONS):
            low[family] = unit[family] * lowest(family)
    # Real noise differs between columns, which can still show together that their floors are flat:
    # neighbours whose levels change gradually, and all the points that one tracker follows.
    is_gradual = np.abs(np.diff(np.log(top))) < 2**0.5 * _reach(count)
    runs = np.append(0, np.cumsum(~is_gradual))
    for members, order in [*((runs == run, 1) for run in set(runs[moves])), (tracked & moves, 2)]:
        if moves[members].sum() >= np.clip(members.sum() / 4, 2, FEWEST_DIRECTIONS):
            low[members] = np.maximum(low, unit * lowest(members, order) * (1 - errors))[members]
    high = unit * (1 + LEAST_DOUBT + errors)
    # Signal only adds to a wider band, so where that is lower, the top one is high by chance.
    widest = np.minimum(unit, pairs[-1][0][0])
    low = low.clip(0, (1 - LEAST_DOUBT) * unit) * (low > HARMLESS_SHARE * widest)
    shown = Evidence(low, np.minimum(unit, OVER_LOW * low), high * (low > 0)).times(
        unit > 2 * least
    )
    if frames.shape[1] > FEWEST_DIRECTIONS and not shown.level.all():
        fast = coefficients[frequencies > 1 / 2]
        shown = shown.or_stronger(floor_evidence(fast, np.sqrt(unit), float(drawn.mean())))
    shown = uncontradicted(shown, frames)
    return np.sqrt(np.where(shown.level > 0, shown.level, unit)), shown


def _lower_bound(terms: np.ndarray, freedom: np.ndarray, errors: float) -> float:
    """Of a sum of mean squares with signs, this many standard errors down (Ting et al. 1990).

    Each term has the skewed interval of a χ², which in a short clip is far from a normal one.
    """
    ends = terms * freedom / chi2.isf(norm.sf(errors * np.sign(terms)), freedom)
    return float(terms.sum() - np.linalg.norm(terms - ends))


def _reach(freedom: int) -> float:
    """How far the logarithms of two variances may differ if they are one level."""
    return np.log(SAME_LEVEL) + 3 * (2 / freedom) ** 0.5


def _families(variances: np.ndarray, freedom: int) -> np.ndarray:
    """Columns whose levels agree share a number, the largest such family first."""
    logs, families = np.log(variances), np.full(len(variances), -1)
    reach = _reach(freedom)
    while len(left := np.sort(logs[families < 0])):
        near = np.searchsorted(left, left + reach / 2) - np.searchsorted(left, left - reach / 2)
        families[(families < 0) & (np.abs(logs - left[near.argmax()]) <= reach)] = (
            families.max() + 1
        )
    return families
