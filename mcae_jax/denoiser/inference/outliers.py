"""Cells that the rest of an ordinary row contradicts."""

import numpy as np
from scipy.stats import norm

from mcae_jax.denoiser.axes import Axes
from mcae_jax.denoiser.inference.row_precision import LARGEST_GAIN, RowPrecision, fill

# Gaussian noise passes this once in 1.7 million cells.
JUMP_DEVIATIONS = 5.0
MOST_PASSES = 50
# Fewer cells cannot tell a row that is unusual all over from one with a jump.
FEWEST_PEERS = 6
# Suspects belong to one event if the others account for this share of one's distance.
AGREEMENT = 0.4
# A suspect below this share of the largest is accounted for by chance.
COMPARABLE = 0.25
# In spreads of its column. A cell that its row predicts this far out may well lie further.
EXTREME = 2.5
# The leverage of an ordinary row. On poses it drops four fifths of the false jumps' squared size.
ORDINARY = 2


def find_jumps(axes: Axes, rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The cells that lie over their column's threshold, in deviations, from what the rest of their
    row predicts, unless the row holds a rare event.
    """
    jumps = _suspects(axes, rows, thresholds)
    ids = np.flatnonzero(jumps.any(axis=1))
    predicted = fill(axes, np.where(jumps[ids], np.nan, rows[ids]))
    off = np.where(jumps[ids], rows[ids] - predicted, 0)
    alone = (precision := RowPrecision(axes)).diagonal * off**2
    agree = precision(off) * off < (1 - AGREEMENT) * alone
    agree &= alone > COMPARABLE**2 * alone.max(axis=1, keepdims=True)
    outwards = (predicted - axes.mean) * np.sign(off)
    spread = np.sqrt(1 + axes.vectors**2 @ (axes.variances * axes.gains))
    further = (outwards > EXTREME * spread) & (np.abs(off) < 2 * outwards)
    jumps[ids] &= ~(agree | further).any(axis=1, keepdims=True)
    # The model predicts badly where it has seen few rows, so it takes more to contradict a cell.
    excess = np.max(_excess(axes, fill(axes, rows[ids]), thresholds), axis=1, initial=0)
    jumps[ids] &= (excess > _leverage(axes, predicted) / ORDINARY)[:, None]
    return jumps


def tail_thresholds(axes: Axes, rows: np.ndarray) -> np.ndarray:
    """Higher for a column with heavy tails, which are followed outwards as a power law."""
    scores = _scores(axes, rows)
    near, far = np.quantile(scores / _row_scales(scores), [0.9, 0.99], axis=0)
    return np.maximum(far * (far / near.clip(1)) ** 1.5, JUMP_DEVIATIONS)


def raised_thresholds(thresholds: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """For more noise than 1. Given enough cells, a row's own scale allows for the usual share."""
    deviations = deviations.clip(1)
    usual = np.median(deviations) if len(deviations) >= FEWEST_PEERS else 1
    return thresholds * (deviations / usual).clip(1)


def _suspects(axes: Axes, rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    suspects, ids = np.zeros(rows.shape, bool), np.arange(len(rows))
    for _ in range(MOST_PASSES):
        left = np.where(suspects[ids], np.nan, rows[ids])
        scores = _excess(axes, fill(axes, left), thresholds)
        # A jump also disturbs its neighbours' scores, so the worst go first.
        found = (scores > 0.9 * scores.max(axis=1, keepdims=True)) & (scores > 1) & ~np.isnan(left)
        suspects[ids] |= found
        if not len(ids := ids[found.any(axis=1)]):
            break
    return suspects


def _excess(axes: Axes, rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    scores = _scores(axes, rows)
    return scores / (_row_scales(scores) * thresholds)


def _leverage(axes: Axes, rows: np.ndarray) -> np.ndarray:
    """The squared distance from the mean along the signal's axes, which is 1 on average."""
    weights = axes.gains / axes.variances.clip(1) / max(axes.gains.sum(), 1)
    return axes.coefficients(rows) ** 2 @ weights


def _scores(axes: Axes, rows: np.ndarray) -> np.ndarray:
    # An axis beyond the largest gain leaks signal into the scores, as a precise column's does.
    leaks = (axes.gains > LARGEST_GAIN) * (1 - LARGEST_GAIN) ** 2 * axes.variances
    deviations = np.sqrt((precision := RowPrecision(axes)).diagonal + axes.vectors**2 @ leaks)
    return np.abs(precision(rows - axes.mean)) / deviations


def _row_scales(scores: np.ndarray) -> np.ndarray:
    """A row that is unusual all over holds detail, not jumps."""
    usual = np.median(scores, axis=1, keepdims=True) / norm.ppf(0.75)
    return (usual * (scores.shape[1] >= FEWEST_PEERS)).clip(1)
