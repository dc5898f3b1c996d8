"""Changes of level that last. No band can follow one, so they are taken out and put back."""

import numpy as np
from scipy.ndimage import correlate1d, maximum_filter, maximum_filter1d, median_filter
from scipy.stats import norm

from mcae_jax.denoiser.inference.outliers import JUMP_DEVIATIONS

# A value that comes back within this many frames has jumped, and has made no step.
LONGEST_JUMP = 5
# A step is this many times any change around it, so that a jump's return rules it out.
OVER_NEIGHBOURS = 3
# The frames on each side from which a step is fitted that no single change shows.
FITTED_FRAMES = 16
# What that fit may leave, over the variance of the noise.
MOST_MISFIT = 1.7
# Such a step needs this t statistic.
STEP_DEVIATIONS = 4


def lasting_steps(values: np.ndarray, frames: np.ndarray, tracked: np.ndarray) -> np.ndarray:
    """What the steps so far add to each of `values`, which lie at `frames` and may have gaps.

    In the `tracked` columns only a large one counts, as a small one is likelier part of a jump.
    """
    steps = np.zeros(values.shape)
    for column, seen in enumerate(map(np.flatnonzero, ~np.isnan(values.T))):
        if len(seen) > 2 * LONGEST_JUMP + 1:
            spans = np.diff(frames[seen])
            steps[seen[1:], column] = _steps(values[seen, column], spans, tracked[column])
    return steps.cumsum(axis=0)


def _steps(values: np.ndarray, spans: np.ndarray, only_large: bool) -> np.ndarray:
    """The height of each step between two values that lie `spans` frames apart, or else 0."""
    changes, width = np.diff(values), 2 * LONGEST_JUMP + 1
    # Over the speeds on both sides. A step of h gives h here, and −h / 2 at each neighbour.
    excess = changes - spans * correlate1d(changes / spans, [0.5, 0, 0.5])
    usual = np.median(size := np.abs(excess)) / norm.ppf(0.75)
    beside = np.abs([np.roll(excess, shift) + excess / 2 for shift in (-1, 1)]).max(axis=0)
    further = maximum_filter(size, footprint=np.abs(np.arange(width) - LONGEST_JUMP) > 1)
    nearby = np.maximum(beside, further)
    large = size > np.maximum(JUMP_DEVIATIONS * usual, OVER_NEIGHBOURS * nearby) * (1 + only_large)
    # A jump may come back unseen, in a long gap or beyond the end.
    large &= maximum_filter1d(spans, width, mode="constant", cval=width) <= LONGEST_JUMP
    steps = excess * (large & (spans == 1))
    if only_large:
        return steps

    values = values - np.append(0, steps.cumsum())
    # The flank of a peak can fit a step on a parabola or on a cubic, but seldom on both.
    (other, others), (fitted, scores) = (_fitted(values, usual / 5**0.5, d) for d in (2, 3))
    scores = np.minimum(scores, others) * (fitted * other > 0)
    width = 2 * FITTED_FRAMES + 1
    small = (scores > STEP_DEVIATIONS) & (scores == maximum_filter1d(scores, width))
    small &= maximum_filter1d(spans, width, mode="constant", cval=width) == 1
    # A steep ramp fits a step too, but takes several frames.
    at_once = np.diff(values) - median_filter(changes, 2 * LONGEST_JUMP + 1)
    return steps + fitted * (small & (at_once * fitted > fitted**2 / 2))


def _fitted(values: np.ndarray, noise: float, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """By least squares on a polynomial, the step after each value and its t statistic.

    That is 0 where more than noise is left, since lively movement fits a step as well.
    """
    times = np.arange(2 * FITTED_FRAMES) - FITTED_FRAMES + 0.5
    basis, triangle = np.linalg.qr(np.c_[np.vander(times, degree + 1), times > 0])
    values = values - values.mean()
    *_, along = parts = [correlate1d(values, vector)[1:] for vector in basis.T]
    left = correlate1d(values**2, np.ones(len(times)))[1:] - np.sum(np.square(parts), axis=0)
    variances = np.maximum(left / (len(times) - len(parts)), max(noise**2, 1e-300))
    scores = np.abs(along) / np.sqrt(variances)
    return along / triangle[-1, -1], scores * (variances <= MOST_MISFIT * noise**2)
