"""Evidence of noise from a flat floor: a tail of eigenvalues that follows Marchenko-Pastur's law.

The thresholds were chosen on real tables, and benchmarks/noise_levels.py checks them.
"""

import numpy as np

from mcae_jax.noise.axes import spectrum
from mcae_jax.noise.evidence import OVER_LOW, STANDARD_ERRORS, Evidence, uncontradicted
from mcae_jax.noise.spectral import SAME_LEVEL, floor_level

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


def floor_evidence(rows: np.ndarray, unit: np.ndarray, drawn: float) -> Evidence:
    """From a flat floor of the spectrum, with one level, one share of the spreads, or else `unit`.

    `unit` is what the other columns do not explain, and `drawn` the share of cells that were drawn
    from the model, which agree with any floor.
    """
    centred, spread = rows - rows.mean(axis=0), rows.std(axis=0)
    predicted = spread**2 > SAME_LEVEL * unit**2

    def shown(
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
    doubt, best = min(shown(*_one_level(unit)), shown(spread, everywhere), key=lambda pair: pair[0])
    if np.isfinite(doubt):
        return best
    return (
        shown(unit, pooled) if pooled.mean() > 0.5 else shown(unit, everywhere, needs_gap=True)
    )[1]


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
    return (
        level * lower,
        max(1 - (1 - below) / lower, LEAST_DOUBT, below / 2),
        above + (1 - lower) / 2,
    )


def _cv2(variances: np.ndarray) -> float:
    """The squared coefficient of variation."""
    return float(variances.var() / variances.mean() ** 2)
