"""Tells jumps in time from quick movements, and from changes of level that last.

Each test measures a step against a mean square over the whole column. A column that is full of
edges so leaves them to the bands, which can learn what the other columns share of them.
"""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import label, maximum_filter1d, median_filter, uniform_filter1d
from scipy.stats import chi2, norm

from mcae_jax.denoiser.clips import interpolated
from mcae_jax.denoiser.inference.contract import Precision, conditional_mean
from mcae_jax.denoiser.inference.outliers import JUMP_DEVIATIONS, scan
from mcae_jax.denoiser.points import pooled
from mcae_jax.denoiser.temporal.bands import LONGEST_JUMP
from mcae_jax.noise.floor import rough_jitter

# A large step is this many times any change around it, so that a jump's return rules it out.
OVER_NEIGHBOURS = 3
# The frames on each side from which a step is fitted that no single change shows.
HALF_WINDOW = 16
# Such a step's t statistic, and that fit's residual variance over the noise's.
LEAST_T, MOST_MISFIT = 4, 1.7
# The frames over which a point's local variance and speed are measured.
WINDOW = 2 * LONGEST_JUMP + 3
# A jump's offset over the local speed, or over the acceleration. A punch's tip passes neither.
OVER_SPEED, OVER_ACCELERATION = 1.5, 4
# Below these likelihoods a tracker doubts its sighting, and may have lost the point altogether.
DOUBTED, UNSEEN = 1 / 2, 0.1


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


def hampel_outliers(known: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points far from their running median, for their speed. It serves until there is a model."""
    frames = interpolated(known)
    off = np.abs(frames - median_filter(frames, (2 * LONGEST_JUMP - 1, 1), mode="nearest"))
    speeds = np.abs(np.diff(frames, axis=0, prepend=frames[:1]))
    usual = np.maximum(median_filter(speeds, (WINDOW, 1)), np.median(speeds, axis=0))
    far = (off > JUMP_DEVIATIONS * usual) & (usual > 0)
    return (pooled(far.astype(int), points) > 0) & ~np.isnan(known)


def lost_sightings(known: np.ndarray, points: np.ndarray, likelihoods: np.ndarray) -> np.ndarray:
    """The cells of a point that its tracker doubted and that a leap shows to be elsewhere.

    A tracker that has lost a point still reports one, wherever the picture resembles it. So in a
    run of doubted frames that has a leap, the least likely are errors however long it lasts. So is
    a short, doubted stay between two leaps.
    """
    found = np.zeros(known.shape, bool)
    for point in points:
        frames = np.flatnonzero(~np.isnan(known[:, point]).any(axis=1))
        doubted, unseen = (likelihoods[frames, point[0]] < limit for limit in (DOUBTED, UNSEEN))
        if (sure := ~doubted[1:] & ~doubted[:-1]).sum() < WINDOW:
            continue
        velocities = np.diff(known[np.ix_(frames, point)], axis=0) / np.diff(frames)[:, None]
        # A blurred, quick movement is doubted too, but unlike scatter it keeps its direction.
        steady = median_filter(velocities, (5, 1))
        speeds, local = (np.linalg.norm(each, axis=1) for each in (velocities, steady))
        leaps = speeds > JUMP_DEVIATIONS * np.maximum(local, np.quantile(speeds[sure], 0.9))
        runs, stays = label(doubted)[0], np.append(0, leaps.cumsum())
        lost = unseen & np.isin(runs, np.r_[runs[:-1][leaps], runs[1:][leaps]])
        lengths = np.bincount(stays)
        lost |= ((lengths <= WINDOW) & (2 * np.bincount(stays, doubted) > lengths))[stays]
        found[np.ix_(frames[lost], point)] = True
    return found


def excursions(
    known: np.ndarray, points: np.ndarray, likelihoods: np.ndarray | None = None
) -> np.ndarray:
    """The cells of a point between a leap and the leap that undoes it, however long it stays away.

    Of several ways to pair the leaps, the shortest absences are taken for the errors. The point is
    not away where it spends most of its time, or where alone its tracker believed in it.
    """
    found = np.zeros(known.shape, bool)
    if points.shape[1] == 1:
        return found
    doubted = np.zeros(known.shape) if likelihoods is None else likelihoods < DOUBTED
    leaps = np.array([_leaps(known[:, point]) for point in points])
    # Where most points leap together, the scene has moved.
    leaps[:, leaps.any(axis=2).sum(axis=0) > max(len(points) / 2, 1)] = 0
    for point, steps in zip(points, leaps, strict=True):
        seen, sizes = ~np.isnan(known[:, point]).any(axis=1), np.linalg.norm(steps, axis=1)
        pairs, taken = pairwise(np.flatnonzero(sizes).tolist()), set[int]()
        for out, back in sorted(pairs, key=lambda pair: pair[1] - pair[0]):
            undoes = np.linalg.norm(steps[out] + steps[back]) < min(sizes[out], sizes[back]) / 2
            if not undoes or taken & {out, back}:
                continue
            away = seen & np.isin(np.arange(len(seen)), range(out, back))
            inside, outside = (doubted[frames, point[0]] for frames in (away, seen & ~away))
            if len(inside) < len(outside) and not inside.mean() < 1 / 2 < outside.mean():
                taken |= {out, back}
                found[np.ix_(away, point)] = True
    return found


def _leaps(path: np.ndarray) -> np.ndarray:
    """The step into each frame that a point reaches far too quickly, and otherwise 0."""
    leaps, frames = np.zeros(path.shape), np.flatnonzero(~np.isnan(path).any(axis=1))
    steps = np.diff(path[frames], axis=0)
    if len(speeds := np.linalg.norm(steps, axis=1) / np.diff(frames)) >= WINDOW:
        usual = np.maximum(median_filter(speeds, 5), np.quantile(speeds, 0.9))
        leaps[frames[1:]] = steps * (speeds > JUMP_DEVIATIONS * usual)[:, None]
    return leaps


def find_jumps(
    precision: Precision,
    start: np.ndarray,
    hidden: np.ndarray,
    points: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The jumps, and the frames with those and the `hidden` cells filled.

    `noise` is each column's variance. Suspects are taken back until all that are left pass the
    tests, since each one that returns changes the path beside it.
    """
    noise = noise.clip(1)
    critical = chi2.isf(2 * norm.sf(JUMP_DEVIATIONS), pooled(np.ones(len(noise)), points))
    excess, path = scan(precision, start, hidden, points, critical, noise)
    jumps = excess > 0
    while jumps.any():
        off, seen = np.where(jumps, start - path, 0), ~hidden & ~jumps
        # A run's Wald statistic, now that its neighbours are known, must pass as well.
        runs, _ = label(jumps, [[0, 1, 0]] * 3)
        wald = np.bincount(runs.ravel(), pooled(off * precision(off) / noise, points).ravel())
        # Without the suspects, a jump's surroundings are calm, and a quick movement's are not.
        squares = pooled(precision(path) ** 2 / precision.diagonal / noise * seen, points)
        local = _local_mean(squares) / _local_mean(pooled(1.0 * seen, points)).clip(1 / WINDOW)
        passes = np.minimum(excess, wald[runs] / critical) > local.clip(1)
        passes &= _is_abrupt(path / noise**0.5, off / noise**0.5, points)
        if passes[jumps].all():
            break
        jumps &= passes
        path = conditional_mean(precision, np.where(hidden | jumps, path, start), hidden | jumps)
    return jumps, path


def _is_abrupt(path: np.ndarray, off: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whatever the model says, a jump outruns its `path`, and has a kink of about its own size."""

    def squared(frames: np.ndarray, order: int) -> np.ndarray:
        changes = np.pad(np.diff(frames, order, axis=0), [(1, order - 1), (0, 0)])
        return pooled(changes**2, points)

    speeds, accelerations = (_local_mean(squared(path, order)) for order in (1, 2))
    least = np.minimum(OVER_SPEED**2 * speeds, OVER_ACCELERATION**2 * accelerations)
    kinks = maximum_filter1d(squared(path + off, 2), LONGEST_JUMP + 2, axis=0)
    return (least < (sizes := pooled(off**2, points))) & (sizes < 2 * kinks)


def _local_mean(values: np.ndarray) -> np.ndarray:
    return uniform_filter1d(values, WINDOW, axis=0)
