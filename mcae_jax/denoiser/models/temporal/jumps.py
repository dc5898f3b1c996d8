"""Points that leave their path for a few frames and come back, as no movement around them does."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import binary_closing, label, maximum_filter1d, median_filter, uniform_filter1d
from scipy.stats import chi2, norm

from mcae_jax.core.arrays.clips import interpolated
from mcae_jax.core.files.points import pooled
from mcae_jax.denoiser.inference.gaps import conditional_mean
from mcae_jax.denoiser.inference.outliers import COMPARABLE, FEWEST_PEERS, JUMP_DEVIATIONS
from mcae_jax.denoiser.models.temporal.precision import BandPrecision
from mcae_jax.denoiser.models.temporal.steps import LONGEST_JUMP

MOST_PASSES, REVIEWS = 6, 2
# The frames around a suspect that tell how lively its point is there.
NEARBY = 13
# A jump disturbs the scores of other points, but by less than this share of its own.
DISTURBANCE = 0.4
# A jump goes this many times further than its point moves in a frame, or than its speed changes.
# The tip of a punch does not.
OUTRUNS, OUTTURNS = 1.5, 4
# The square of its sharpest kink is at least this share of its own.
ABRUPT = 0.5


def rough_jumps(known: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Far from a running median, for the point's speed. It needs no model."""
    frames = interpolated(known)
    off = np.abs(frames - median_filter(frames, (9, 1), mode="nearest"))
    steps = np.abs(np.diff(frames, axis=0, prepend=frames[:1]))
    usual = np.maximum(median_filter(steps, (NEARBY, 1)), np.median(steps, axis=0))
    far = (off > JUMP_DEVIATIONS * usual) & (usual > 0)
    return (pooled(far.astype(int), points) > 0) & ~np.isnan(known)


def find_jumps(
    precision: BandPrecision,
    start: np.ndarray,
    hidden: np.ndarray,
    points: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The jumps, and the frames with those and the `hidden` cells filled.

    `noise` is each column's variance.
    """
    kernels = precision.filter.kernels(precision.filter.diagonals(), LONGEST_JUMP) * noise.clip(1)
    threshold = _thresholds(points, len(noise))
    frames, strengths = conditional_mean(precision, start, hidden), np.zeros(start.shape)
    lively = _row_scales(precision(frames) ** 2 / kernels[0], ~hidden, points)
    for _ in range(MOST_PASSES):
        seen = ~hidden & (strengths == 0)
        found = _strongest(precision(frames) * seen, kernels, points, threshold * lively) * seen
        if not found.any():
            break
        # Beside a gap it is hard to tell which side of a step is the wrong one, so both go.
        between = binary_closing(~seen | (found > 0), np.ones((LONGEST_JUMP - 1, 1))) & seen
        beside = maximum_filter1d(found, 2 * LONGEST_JUMP - 1, axis=0)
        strengths += np.where(between, beside, found)
        frames = conditional_mean(precision, frames, hidden | (strengths > 0))
    jumps = strengths > 0
    # Each one that is taken back sheds light on those beside it.
    for _ in range(REVIEWS):
        if not jumps.any():
            break
        off = np.where(jumps, start - frames, 0)
        suspects, jumps = (
            jumps,
            _confirmed(precision, frames, off, hidden, strengths, points, noise),
        )
        if (jumps == suspects).all():
            break
        frames = conditional_mean(
            precision, np.where(hidden | jumps, frames, start), hidden | jumps
        )
    return jumps, frames


def _confirmed(
    precision: BandPrecision,
    frames: np.ndarray,
    off: np.ndarray,
    hidden: np.ndarray,
    strengths: np.ndarray,
    points: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Of the suspects, which lie `off` the `frames` that were filled without them."""
    suspects, threshold = off != 0, _thresholds(points, len(noise))
    variances = precision.diagonal * noise.clip(1)
    runs, _ = label(suspects, [[0, 1, 0]] * 3)

    def size(offsets: np.ndarray) -> np.ndarray:
        return pooled(offsets**2 / noise.clip(1), points)

    # With the suspects gone, a jump's surroundings are calm, and a fast movement's are not.
    seen, far = ~hidden & ~suspects, size(off)
    scores = uniform_filter1d(precision(frames) ** 2 / variances * seen, NEARBY, axis=0)
    counts = uniform_filter1d(seen.astype(float), NEARBY, axis=0)
    scale = (pooled(scores, points) / pooled(counts, points).clip(1e-6)).clip(1)
    by_run = np.bincount(runs.ravel(), pooled(off * precision(off) / noise.clip(1), points).ravel())
    jumps = suspects & (np.minimum(strengths, by_run[runs]) > threshold * scale)
    jumps &= far > np.maximum(threshold / 2, maximum_filter1d(far, NEARBY, axis=0) * COMPARABLE**2)
    return jumps & _look_like_jumps(frames, off, size)


def _thresholds(points: np.ndarray, columns: int) -> np.ndarray:
    return chi2.isf(2 * norm.sf(JUMP_DEVIATIONS), pooled(np.ones(columns), points))


def _look_like_jumps(
    path: np.ndarray, off: np.ndarray, size: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Whatever the model says, a jump outruns its point, is abrupt and, unlike a step, ends."""
    given, far = path + off, size(off)

    def nearby(order: int) -> np.ndarray:
        changes = np.pad(size(np.diff(path, order, axis=0)), [(1, order - 1), (0, 0)])
        return uniform_filter1d(changes, NEARBY, axis=0)

    kinks = np.pad(size(np.diff(given, 2, axis=0)), [(1, 1), (0, 0)])
    (frames, columns), lags = np.nonzero(far), np.arange(-LONGEST_JUMP, LONGEST_JUMP + 1)
    around = given[(frames[:, None] + lags).clip(0, len(path) - 1), columns[:, None]]
    level = around - lags * np.median(np.diff(around), axis=1, keepdims=True)
    from_median = np.zeros(path.shape)
    from_median[frames, columns] = given[frames, columns] - np.median(level, axis=1)
    return (
        (far > np.minimum(OUTRUNS**2 * nearby(1), OUTTURNS**2 * nearby(2)))
        & (maximum_filter1d(kinks, LONGEST_JUMP + 2, axis=0) > ABRUPT * far)
        & (size(from_median) > np.maximum(COMPARABLE**2 * far, JUMP_DEVIATIONS**2 / 3))
    )


def _strongest(
    residuals: np.ndarray, kernels: np.ndarray, points: np.ndarray, threshold: np.ndarray
) -> np.ndarray:
    """The χ² of a constant offset over a few frames, on the frames of those that stand out."""
    sums, scores = np.zeros(residuals.shape), []
    for extra in range(min(LONGEST_JUMP, len(residuals))):
        sums[: len(sums) - extra] += residuals[extra:]
        lags = np.abs(np.subtract.outer(*[np.arange(extra + 1)] * 2))
        scores.append(pooled(sums**2 / kernels[lags].sum(axis=(0, 1)), points))
    best = np.max(scores, axis=0)
    around = maximum_filter1d(best, 2 * LONGEST_JUMP - 1, axis=0)
    clear = (best == around) & (best > DISTURBANCE * around.max(axis=1, keepdims=True))
    found = np.zeros(best.shape)
    for frame, column in np.argwhere(clear & (best > threshold)):
        frames = slice(frame, frame + 1 + np.argmax([score[frame, column] for score in scores]))
        if best[frame, column] > threshold[frames, column].max():
            found[frames, column] = best[frame, column]
    return found


def _row_scales(scores: np.ndarray, seen: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A frame that is unusual all over holds an event, not jumps."""
    enough = seen.sum(axis=1) >= FEWEST_PEERS * points.shape[1]
    scales = np.ones((len(scores), 1))
    scales[enough, 0] = np.nanmedian(np.where(seen, scores, np.nan)[enough], axis=1) / chi2.median(
        1
    )
    return scales.clip(1)
