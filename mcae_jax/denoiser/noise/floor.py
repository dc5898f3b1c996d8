"""Evidence of noise from the spectrum: it is the same in many directions, and signal is not."""

import numpy as np

from mcae_jax.denoiser.axes import spectrum
from mcae_jax.denoiser.noise.evidence import OVER_LOW, Evidence, uncontradicted
from mcae_jax.denoiser.noise.spectral import floor_level

# Fewer equal variances, or a smaller share of all, come about by chance in real tables.
FEWEST_DIRECTIONS, LEAST_SHARE = 5, 1 / 3
# How many lengths of the floor are tried.
WINDOWS = 12
# Signal is taken to fall as this power of its axis's number, and faster where a long floor holds
# little of the variance. These and the next two were chosen on 234 real tables.
SLOW_DECAY, FAST_DECAY = 1.25, 2
LONG_FLOOR, LITTLE_VARIANCE = 10, 1 / 3
# It is never counted on to scatter more, as variance over squared mean, on a short or a long floor.
MOST_SCATTER = 0.12, 0.4
# A floor that may hold a larger share of signal shows nothing.
MOST_SIGNAL = 0.45
# Free levels flatten any floor, so the signal must end in a cliff of this height above it.
CLIFF = 4
# Signal differs from column to column by at least this share of its mean.
UNEVENNESS = 0.5
# In decades. Levels with such a gap between them are in other units, if their digits agree.
UNIT_GAP, SAME_DIGITS = 0.5, 0.06
# No estimate of a variance is surer than this.
LEAST_DOUBT = 0.04
# A column that varies less than this many times its noise is not predicted by the others.
PREDICTED = 1.25


def floor_evidence(rows: np.ndarray, unit: np.ndarray, drawn: float) -> Evidence:
    """From a flat floor of the spectrum, with one level, one share of the spreads, or else `unit`.

    `unit` is what the other columns do not explain, and `drawn` the share of cells that were drawn
    from the model, which agree with any floor.
    """
    centred, spread = rows - rows.mean(axis=0), rows.std(axis=0)
    predicted = spread**2 > PREDICTED * unit**2

    def shown(
        scale: np.ndarray, trusted: np.ndarray, cliff: bool = False
    ) -> tuple[float, Evidence]:
        level, below, above = flat_floor(
            centred / scale, len(np.unique(scale)) * (scale is unit), drawn, cliff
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
    return (shown(unit, pooled) if pooled.mean() > 0.5 else shown(unit, everywhere, cliff=True))[1]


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
    suits = large | (np.abs(apart - apart.round()) < SAME_DIGITS)
    return np.where(suits, 10 ** (main + apart.round()), unit), suits


def flat_floor(
    whitened: np.ndarray, fitted: int, drawn: float, cliff: bool
) -> tuple[float, float, float]:
    """The level of the lowest variances, and by what shares noise may lie below and above it.

    Their scatter beyond the Marchenko-Pastur law's can only be signal. `fitted` levels were chosen
    to make it small. With `cliff`, the floor must begin at one.
    """
    variances, vectors = spectrum(whitened)
    count, freedom, best = len(variances), len(whitened) - 1, (0.0, 1.0, 0.0)
    wide, variance = freedom < whitened.shape[1], np.median(whitened.var(axis=0))
    most_rank = min(count - FEWEST_DIRECTIONS, int(count * (1 - LEAST_SHARE)))
    ranks = np.geomspace(1, max(most_rank, 1), WINDOWS).round().astype(int)
    cliffs = 1 + np.flatnonzero(variances[:-1] > CLIFF * variances[1:])
    for rank in cliffs if cliff else np.union1d(ranks, cliffs):
        floor, long = variances[rank:], max(freedom, whitened.shape[1]) - rank
        tested = 1 - 2 * fitted / len(floor) ** 2
        if rank > most_rank or tested < 0.5 or not floor.mean() > 0:
            continue
        level = floor.mean() * freedom / long
        is_long = len(floor) >= LONG_FLOOR
        decay = FAST_DECAY if is_long and level < LITTLE_VARIANCE * variance else SLOW_DECAY
        signal = min(_scatter(np.arange(rank + 1.0, count + 1) ** -decay), MOST_SCATTER[is_long])
        excess = (abs(_scatter(floor) / tested - len(floor) / long) + 2 / long) / signal
        if wide:  # The spectrum of few rows says little about single columns.
            by_column = _scatter(vectors[:, rank:] ** 2 @ floor) - 2 / len(floor)
            excess = max(excess, by_column / UNEVENNESS**2)
        below = max(excess**0.5 / (1 - drawn) ** 2, LEAST_DOUBT)
        if below <= MOST_SIGNAL:
            below = max(below, 1 - _quiet_share(whitened @ vectors[:, rank:]))
            if below <= MOST_SIGNAL and level * (1 - below) > best[0] * (1 - best[1]):
                best = level, below, LEAST_DOUBT + 3 / np.sqrt(long * len(floor))
    level, below, above = best
    # The floor's mean includes its signal, of which the lowest directions have least.
    lower = min(floor_level(whitened / level**0.5) ** 2, 1) if level else 1
    return (
        level * lower,
        max(1 - (1 - below) / lower, LEAST_DOUBT, below / 2),
        above + (1 - lower) / 2,
    )


def _scatter(variances: np.ndarray) -> float:
    return float(variances.var() / variances.mean() ** 2)


def _quiet_share(coefficients: np.ndarray) -> float:
    """Noise is alike in all rows, so those that are quiet on some axes are not so on the others."""
    picking, measured = np.sum(coefficients[:, ::2] ** 2, axis=1), coefficients[:, 1::2] ** 2
    quiet = measured[picking <= np.median(picking)]
    return float(quiet.mean() / measured.mean() + 1 / np.sqrt(quiet.size))
