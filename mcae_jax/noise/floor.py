"""Evidence of noise from a flat tail: of eigenvalues (Marchenko-Pastur), or of frequencies.

The thresholds were chosen on real tables, and benchmarks/noise_levels.py checks them.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import dct
from scipy.stats import chi2, norm

from mcae_jax.noise.axes import spectrum
from mcae_jax.noise.evidence import (
    HARMLESS_SHARE,
    OVER_LOW,
    SAME_LEVEL,
    SMALLEST_SHARE,
    STANDARD_ERRORS,
    Evidence,
    floor_level,
    uncontradicted,
    unexplained,
)

# Fewer equal variances, or a smaller share of all, come about by chance in real tables.
FEWEST_DIRECTIONS, LEAST_SHARE = 5, 1 / 3
# How many lengths of the floor are tried.
WINDOWS = 12
# Signal is taken to fall as this power of its axis's number, and faster where a long floor holds
# little of the variance.
SLOW_DECAY, FAST_DECAY = 1.25, 2
LONG_FLOOR, LITTLE_VARIANCE = 10, 1 / 3
# The most squared coefficient of variation that signal is credited with, on a short or long floor.
MOST_SIGNAL_CV2 = 0.12, 0.4
# A floor that may hold a larger share of signal shows nothing.
MOST_SIGNAL = 0.45
# A level for each column flattens any floor, so the eigenvalues must then drop to it by this ratio.
EIGENGAP = 4
# The least coefficient of variation of the signal's variance between columns.
COLUMN_CV = 0.5
# In decades. Levels with such a gap between them are in other units, if their digits agree.
UNIT_GAP = 0.5
# The least relative error of any estimate of a variance.
LEAST_DOUBT = 0.04
# Where each of two neighbouring bands begins, as a share of the highest frequency.
BAND_PAIRS = (3 / 4, 1 / 2), (2 / 3, 1 / 3), (0.55, 0.1), (1 / 2, 0.22), (0.4, 0.12)
# The margin of a level, and the wider one by which there must be any noise at all.
JITTER_ERRORS, SURE_ERRORS = 2, 4


def floor_evidence(rows: np.ndarray, unit: np.ndarray, drawn: float) -> Evidence:
    """From a flat floor of the spectrum, with one level, one share of the spreads, or else `unit`.

    `unit` is what the other columns do not explain, and `drawn` the share of cells that were drawn
    from the model, which agree with any floor.
    """
    centred, spread = rows - rows.mean(axis=0), rows.std(axis=0)
    predicted = spread**2 > SAME_LEVEL * unit**2

    def at_scale(
        scale: np.ndarray, trusted: np.ndarray, needs_gap: bool = False
    ) -> tuple[float, Evidence]:
        level, below, above = flat_floor(
            centred / scale, len(np.unique(scale)) * (scale is unit), drawn, needs_gap
        )
        estimate = level * scale**2
        on_floor = estimate > unit**2 / 2
        # Without columns that rise above it, the floor may be all that independent columns have.
        witnessed = np.sum(on_floor & (spread**2 > OVER_LOW * estimate)) >= 2
        _, family, sizes = np.unique(scale, return_inverse=True, return_counts=True)
        shared = sizes[family] > len(scale) / 4
        trusted = trusted & (predicted | on_floor & shared & (shared.mean() > 0.5))
        found = Evidence.around(estimate * trusted * witnessed, below, above)
        found = uncontradicted(found, rows)
        return below if found.level.any() else np.inf, found

    everywhere, pooled = np.ones(len(unit), bool), unit == np.median(unit)
    candidates = at_scale(*_one_level(unit)), at_scale(spread, everywhere)
    doubt, best = min(candidates, key=lambda pair: pair[0])
    if np.isfinite(doubt):
        return best
    if pooled.mean() > 0.5:
        return at_scale(unit, pooled)[1]
    return at_scale(unit, everywhere, needs_gap=True)[1]


def _one_level(unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equal noise in units that may be powers of ten apart, and the columns that it suits."""
    decades = np.log10(unit)
    ordered = np.sort(decades)
    group = np.searchsorted(ordered[1:][np.diff(ordered) > UNIT_GAP], decades, "right")
    levels = np.array([np.median(decades[group == number]) for number in range(group.max() + 1)])
    main = levels[np.argmax(np.bincount(group))]
    apart = levels[group] - main
    # The floor itself tests a large group.
    large = np.bincount(group)[group] >= FEWEST_DIRECTIONS
    suits = large | (np.abs(apart - apart.round()) < np.log10(SAME_LEVEL))
    return np.where(suits, 10 ** (main + apart.round()), unit), suits


def flat_floor(
    whitened: np.ndarray, fitted: int = 0, drawn: float = 0, needs_gap: bool = False
) -> tuple[float, float, float]:
    """The level of the lowest variances, and by what shares noise may lie below and above it.

    Their scatter beyond the Marchenko-Pastur law's can only be signal. `fitted` levels were chosen
    to make it small. With `needs_gap`, the floor must begin at an eigengap.
    """
    variances, vectors = spectrum(whitened)
    count, freedom, best = len(variances), len(whitened) - 1, (0.0, 1.0, 0.0)
    wide, variance = freedom < whitened.shape[1], np.median(whitened.var(axis=0))
    most_rank = min(count - FEWEST_DIRECTIONS, int(count * (1 - LEAST_SHARE)))
    ranks = np.geomspace(1, max(most_rank, 1), WINDOWS).round().astype(int)
    gaps = 1 + np.flatnonzero(variances[:-1] > EIGENGAP * variances[1:])
    for rank in gaps if needs_gap else np.union1d(ranks, gaps):
        floor, long = variances[rank:], max(freedom, whitened.shape[1]) - rank
        tested = 1 - 2 * fitted / len(floor) ** 2
        if rank > most_rank or tested < 0.5 or not floor.mean() > 0:
            continue
        level = floor.mean() * freedom / long
        is_long = len(floor) >= LONG_FLOOR
        decay = FAST_DECAY if is_long and level < LITTLE_VARIANCE * variance else SLOW_DECAY
        signal = min(_cv2(np.arange(rank + 1.0, count + 1) ** -decay), MOST_SIGNAL_CV2[is_long])
        excess = (abs(_cv2(floor) / tested - len(floor) / long) + 2 / long) / signal
        if wide:  # The spectrum of few rows says little about single columns.
            by_column = _cv2(vectors[:, rank:] ** 2 @ floor) - 2 / len(floor)
            excess = max(excess, by_column / COLUMN_CV**2)
        below = max(excess**0.5 / (1 - drawn) ** 2, LEAST_DOUBT)
        if below <= MOST_SIGNAL and level * (1 - below) > best[0] * (1 - best[1]):
            best = level, below, LEAST_DOUBT + STANDARD_ERRORS / np.sqrt(long * len(floor))
    level, below, above = best
    # The floor's mean includes its signal, of which the lowest directions have least.
    lower = min(floor_level(whitened / level**0.5) ** 2, 1) if level else 1
    below = max(1 - (1 - below) / lower, LEAST_DOUBT, below / 2)
    return level * lower, below, above + (1 - lower) / 2


def _cv2(variances: np.ndarray) -> float:
    """The squared coefficient of variation."""
    return float(variances.var() / variances.mean() ** 2)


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
    """Each column's unit, and how much of it is noise. A share `drawn` of its cells is not real.

    Signal is taken to fade with frequency at least as fast as a random walk does. A `tracked`
    position is the integral of such a walk, so it fades faster.
    """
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
                bound = min(_lower_bound(each, freedom, JITTER_ERRORS) for each in (falls, rises))
                bounds.append(bound - drawn_part)
        return max(bounds)

    errors = np.zeros_like(top)
    for family in (families == number for number in np.unique(families)):
        # Each level is shrunk to its family's by the share of their scatter that chance explains.
        mean, scatter = top[family].mean(), np.log(top[family]).var()
        unit[family] = mean * (top[family] / mean) ** (1 - 2 / count / max(scatter, 2 / count))
        errors[family] = JITTER_ERRORS * (2 / count / np.sum(1 - drawn[family])) ** 0.5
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
    evidence = Evidence(low, np.minimum(unit, OVER_LOW * low), high * (low > 0))
    evidence = evidence.times(unit > 2 * least)
    if frames.shape[1] > FEWEST_DIRECTIONS and not evidence.level.all():
        fast = coefficients[frequencies > 1 / 2]
        evidence = evidence.or_stronger(floor_evidence(fast, np.sqrt(unit), float(drawn.mean())))
    evidence = uncontradicted(evidence, frames)
    return np.sqrt(np.where(evidence.level > 0, evidence.level, unit)), evidence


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
        members = (families < 0) & (np.abs(logs - left[near.argmax()]) <= reach)
        families[members] = families.max() + 1
    return families
