"""Cells that were cut off at a bound, and cells that a greedy χ² scan finds contradicted.

With the scores r = P x, an offset on a set of cells u has the statistic (uᵀr)² / Var(uᵀr). The sets
are a point's cells over a run of rows; for independent rows, they are single cells. A rare event is
as unlikely as an outlier, so each model then says which suspects are events.
"""

import numpy as np
from scipy.linalg import toeplitz
from scipy.ndimage import maximum_filter1d
from scipy.stats import chi2, norm, truncnorm

from mcae_jax.denoiser.inference.contract import Precision, RowPrecision, conditional_mean
from mcae_jax.denoiser.points import pooled
from mcae_jax.noise.axes import Axes

# Gaussian noise passes this once in 1.7 million cells.
JUMP_DEVIATIONS = 5.0
MOST_PASSES = 50
# An outlier raises the statistics around it, so a pass takes only those within this of the largest.
LEADING_SHARE = 0.8
# Fewer cells cannot tell a row that is unusual all over from one with a jump.
FEWEST_PEERS = 6
# Suspects are one event if the others explain this share of one's χ². One with a negligible share
# of the largest χ² is explained by chance.
EXPLAINED_SHARE, NEGLIGIBLE_SHARE = 0.4, 1 / 16
# In spreads of its column. A cell that its row predicts this far out may well lie further.
TAIL_DEVIATIONS = 2.5
# Leverage is 1 on average. Beyond this, the thresholds grow with it.
USUAL_LEVERAGE = 2


def clipped_sides(rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """−1 for a cell on the lower limit, 1 on the upper one and 0 elsewhere."""
    return (rows == limits[1]).astype(np.int8) - (rows == limits[0])


def unclip(
    rows: np.ndarray,
    sides: np.ndarray,
    clean: np.ndarray,
    random: np.random.Generator | None = None,
) -> np.ndarray:
    """What clipped cells held before, given an estimate of `clean`: a draw, or else the mean."""
    cells = sides != 0
    beyond = (sides[cells] * (rows[cells] - clean[cells])).clip(0, 30)
    if random is None:
        noise = np.exp(norm.logpdf(beyond) - norm.logsf(beyond))
    else:
        noise = truncnorm.rvs(beyond, np.inf, random_state=random)
    restored = rows.copy()
    restored[cells] += sides[cells] * (noise - beyond)
    return restored


def scan(
    precision: Precision,
    start: np.ndarray,
    hidden: np.ndarray,
    points: np.ndarray,
    critical: np.ndarray,
    noise: np.ndarray | float = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Each suspect's χ² over its `critical` value, or else 0, and the values without the suspects.

    `start` holds offsets from the mean, with a guess in each `hidden` cell. `noise` is each
    column's variance. Every pass hides the leading suspects and fills them from the other cells.
    """
    excess, values, rows = np.zeros(start.shape), start.astype(float), np.arange(len(start))
    covariances = precision.score_covariances * noise
    for passes_left in reversed(range(MOST_PASSES)):
        seen = ~hidden[rows] & (excess[rows] == 0)
        values[rows] = conditional_mean(precision, values[rows], ~seen)
        scores = precision(values[rows]) * seen
        scales = _row_scales(scores**2 / covariances[0], points.shape[1])
        found = _leading(_run_statistics(scores, covariances, points) / critical, scales) * seen
        if not (passes_left and found.any()):
            break
        excess[rows] += found
        rows = rows[found.any(axis=1) | (not precision.by_row)]
    return excess, values


def _run_statistics(scores: np.ndarray, covariances: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Shape (lengths, rows, columns): χ² of a constant offset on the run that starts there."""
    sums, statistics = np.zeros(scores.shape), []
    for lag in range(min(len(covariances), len(scores))):
        sums[: len(sums) - lag] += scores[lag:]
        variances = covariances[toeplitz(np.arange(lag + 1))].sum(axis=(0, 1))
        statistics.append(pooled(sums**2 / variances, points))
    return np.array(statistics)


def _leading(statistics: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """On the cells of each run that leads those around it and passes its rows' scales, its size."""
    best, lags = statistics.max(axis=0), statistics.argmax(axis=0)
    around = maximum_filter1d(best, 2 * len(statistics) - 1, axis=0)
    leads = (best == around) & (best > LEADING_SHARE * around.max(axis=1, keepdims=True))
    found = np.zeros(best.shape)
    for row, column in np.argwhere(leads & (best > scales)):
        run = slice(row, row + lags[row, column] + 1)
        found[run, column] = best[row, column] * (best[row, column] > scales[run].max())
    return found


def _row_scales(squares: np.ndarray, point_size: int = 1) -> np.ndarray:
    """A robust variance of each row's scores: one that is unusual all over holds no outliers."""
    variances = np.median(squares, axis=1, keepdims=True) / chi2.median(1)
    return (variances * (squares.shape[1] >= FEWEST_PEERS * point_size)).clip(1)


def find_jumps(axes: Axes, rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The cells that lie over their column's threshold, in deviations, from what the rest of their
    row predicts, unless the row holds a rare event.
    """
    precision, gaps, offsets = RowPrecision(axes), np.isnan(rows), rows - axes.mean
    cells = np.arange(rows.shape[1])[:, None]
    excess, predicted = scan(precision, np.where(gaps, 0, offsets), gaps, cells, thresholds**2)
    jumps, ids = excess > 0, np.flatnonzero(excess.any(axis=1))
    predicted, off = predicted[ids], np.where(jumps[ids], offsets[ids] - predicted[ids], 0)
    # The model predicts badly where it has seen few rows, so it takes more to contradict a cell.
    weights = axes.gains / axes.variances.clip(1) / max(axes.gains.sum(), 1)
    leverage = (predicted @ axes.vectors) ** 2 @ weights
    certain = excess[ids].max(axis=1) > (leverage / USUAL_LEVERAGE) ** 2
    jumps[ids] &= (certain & ~_holds_event(axes, predicted, off))[:, None]
    return jumps


def _holds_event(axes: Axes, predicted: np.ndarray, off: np.ndarray) -> np.ndarray:
    """Whether a row's suspects, `off` their prediction, agree or go on where it was heading."""
    alone = (precision := RowPrecision(axes)).diagonal * off**2
    agree = precision(off) * off < (1 - EXPLAINED_SHARE) * alone
    agree &= alone > NEGLIGIBLE_SHARE * alone.max(axis=1, keepdims=True)
    outwards = predicted * np.sign(off)
    spread = np.sqrt(1 + axes.vectors**2 @ (axes.variances * axes.gains))
    further = (outwards > TAIL_DEVIATIONS * spread) & (np.abs(off) < 2 * outwards)
    return (agree | further).any(axis=1)


def tail_thresholds(axes: Axes, rows: np.ndarray) -> np.ndarray:
    """Higher for a column with heavy tails, which are followed outwards as a power law."""
    precision = RowPrecision(axes)
    squares = precision(rows - axes.mean) ** 2 / precision.score_covariances
    scores = np.sqrt(squares / _row_scales(squares))
    near, far = np.quantile(scores, [0.9, 0.99], axis=0)
    return np.maximum(far * (far / near.clip(1)) ** 1.5, JUMP_DEVIATIONS)


def raised_thresholds(thresholds: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """For more noise than 1. Given enough cells, a row's own scale allows for the usual share."""
    deviations = deviations.clip(1)
    usual = np.median(deviations) if len(deviations) >= FEWEST_PEERS else 1
    return thresholds * (deviations / usual).clip(1)
