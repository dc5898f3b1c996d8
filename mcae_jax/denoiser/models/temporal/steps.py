"""Changes of level that last. No band can follow one, so they are taken out and put back.

Each test measures a step against a mean square over the whole column. A column that is full of
edges so leaves them to the bands, which can learn what the other columns share of them.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, median_filter

from mcae_jax.denoiser.inference.outliers import JUMP_DEVIATIONS
from mcae_jax.denoiser.models.temporal.precision import LONGEST_JUMP
from mcae_jax.noise.jitter import rough_jitter

# A large step is this many times any change around it, so that a jump's return rules it out.
OVER_NEIGHBOURS = 3
# The frames on each side from which a step is fitted that no single change shows.
HALF_WINDOW = 16
# Such a step's t statistic, and that fit's residual variance over the noise's.
LEAST_T, MOST_MISFIT = 4, 1.7


def lasting_steps(values: np.ndarray, frames: np.ndarray, tracked: np.ndarray) -> np.ndarray:
    """What the steps so far add to each of `values`, which lie at `frames` and may have gaps.

    The `tracked` columns have none, since a body cannot teleport.
    """
    steps = np.zeros(values.shape)
    for column, seen in enumerate(map(np.flatnonzero, ~np.isnan(values.T) & ~tracked[:, None])):
        series, spans = values[seen, column], np.diff(frames[seen])
        if len(seen) > 2 * LONGEST_JUMP + 1:
            steps[seen[1:], column] = _large_steps(series, spans)
        if len(seen) >= 2 * HALF_WINDOW:
            left = series - steps[seen, column].cumsum()
            steps[seen[HALF_WINDOW : 1 - HALF_WINDOW], column] += _small_steps(left, spans)
    return steps.cumsum(axis=0)


def _large_steps(series: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each change over the running median of the speed where it stands alone, and elsewhere 0."""
    changes, width = np.diff(series), 2 * LONGEST_JUMP + 1
    excess = changes - spans * median_filter(changes / spans, width)
    at = np.flatnonzero(OVER_NEIGHBOURS * np.abs(excess) > maximum_filter1d(np.abs(excess), width))
    # A level may chatter before it settles, so each change of a burst must be as large as its sum.
    bursts = np.cumsum(np.diff(at, prepend=at[:1]) > LONGEST_JUMP)
    heights, alone = np.abs(np.bincount(bursts, excess[at]))[bursts], np.zeros(len(excess), bool)
    unlike = OVER_NEIGHBOURS * np.abs(np.abs(excess[at]) - heights) > heights
    alone[at] = np.bincount(bursts, unlike)[bursts] == 0
    large = alone & (excess**2 > JUMP_DEVIATIONS**2 * np.mean((excess * ~alone) ** 2))
    # A jump may come back unseen, in a long gap or beyond the end.
    large &= maximum_filter1d(spans, width, mode="constant", cval=width) <= LONGEST_JUMP
    return excess * (large & (spans == 1))


def _small_steps(series: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The least-squares step on a cubic in each window's middle, or 0 if it is not significant."""
    times = np.linspace(-1, 1, 2 * HALF_WINDOW)
    design, windows = np.c_[np.vander(times, 4), times > 0], sliding_window_view(series, len(times))
    fits = windows @ (inverse := np.linalg.pinv(design)).T
    variances = np.sum((windows - fits @ design.T) ** 2, axis=1) / np.subtract(*design.shape)
    # Lively movement, edges and jumps fit a step as well, but leave more than noise.
    variances, noise = variances.clip(variances.mean()), rough_jitter([series[:, None]], 3)
    scores = np.abs(fits[:, -1]) / np.linalg.norm(inverse[-1])
    found = (scores > LEAST_T * np.sqrt(variances)) & (variances < MOST_MISFIT * noise**2)
    found &= scores == maximum_filter1d(scores, len(times) + 1)
    return fits[:, -1] * (found & (sliding_window_view(spans, len(times) - 1) == 1).all(axis=1))
