"""Whether rows follow one another in time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter
from scipy.stats import rankdata

from mcae_jax.denoiser.clips import JUDGED_CELLS, Clip, sampled
from mcae_jax.denoiser.points import find_points
from mcae_jax.files.roles import MOST_SOURCES, is_steady

UNORDERED = "the rows are too few or too unlike their neighbours to show an order in time"
FEWEST_STEPS = 20
# In standard errors of a correlation.
SURE = 4
# A column moves if rows far apart differ this many times more than neighbours. Some must.
MOVES, MOVING_SHARE = 2, 0.25
# Sorting a table can make a few columns move, but seldom this many, or this share.
MANY_COLUMNS, MOST_COLUMNS = 16, 0.8
# Movement keeps its direction from one step to the next, by this correlation of their signs.
PERSISTENCE_OF_MANY, PERSISTENCE_OF_FEW = 0.03, 0.2
# The steps are of any length up to this share of all rows. Longer ones would follow a mere trend.
LONGEST_STEP = 1 / 50
# A leap is this many times any of the three steps before it and after it.
LEAP, AROUND = 2, np.array([1, 1, 1, 0, 1, 1, 1])
# A sort key keeps its way for this many rows on average, and then leaps by as many usual steps.
SHORTEST_RUN, NEW_GROUP = 3, 3
# The rows of one source are nearer than those of two: this is the ratio of their squared steps.
SAME_SOURCE = 0.7


def in_order(rows: np.ndarray, clips: Sequence[Clip]) -> bool:
    """For rows that are said to be a recording: whether time tells anything about them."""
    pieces = _laid_out(rows, clips)
    return bool(pieces) and (_are_related(_standardised(pieces)) or _have_peaks(pieces))


def is_recording(
    values: np.ndarray, names: Sequence[str] | None, clips: Sequence[Clip], has_clock: bool
) -> bool:
    """For samples of which nothing was said. `has_clock` rules out that they were only sorted."""
    rows, clips = values.reshape(len(values), -1), [clip for clip in clips if len(clip.rows) > 1]
    pieces = _laid_out(rows, clips)
    if not pieces or 2 * sum(len(clip.rows) for clip in clips) < len(rows):
        return False
    frames = np.concatenate(pieces)
    if len(frames) < FEWEST_STEPS * len(pieces):  # Years of a panel, say.
        return False
    if has_clock and _have_peaks(_centred(rows, clips)):
        return True
    points = find_points(frames, np.arange(frames.shape[1]), values.shape[1:], names)
    has_points = points.shape[1] > 1 and points.size > frames.shape[1] / 2
    # Groups that differ from one another are no movement, unless they are known to be tracks.
    ranks = _standardised(pieces if has_clock and has_points else _centred(rows, clips))
    moving = _steps(ranks).mean(axis=0).filled(np.inf) < 2 / MOVES
    if not (moving.any() and _are_related(ranks)):
        return False
    if has_clock or moving.mean() < MOVING_SHARE:
        return has_clock
    steps = np.concatenate([np.diff(piece, axis=0) for piece in pieces])
    if any(map(_is_a_key, steps.T)) or not _go_there_and_back([r[:, moving] for r in ranks]):
        return False
    return has_points or _persist(pieces, moving)


def tells_sources_apart(rows: np.ndarray, mixed: Sequence[Clip], split: Sequence[Clip]) -> bool:
    """Whether neighbouring frames are nearer in the `split` clips than in the `mixed` ones."""
    steps = (
        [np.diff(rows[piece.rows], axis=0) for piece in sampled(clips, rows, JUDGED_CELLS)]
        for clips in (split, mixed)
    )
    return _are_shorter(*steps)


def take_turns(rows: np.ndarray, clips: Sequence[Clip]) -> bool:
    """Whether a row is nearer to one a few rows on than to the next, as no movement would be."""
    pieces = [rows[piece.rows] for piece in sampled(clips, rows, JUDGED_CELLS)]
    nearest, *further = (
        [piece[lag:] - piece[:-lag] for piece in pieces] for lag in range(1, MOST_SOURCES + 1)
    )
    return any(_are_shorter(steps, nearest) for steps in further)


def _laid_out(rows: np.ndarray, clips: Sequence[Clip]) -> list[np.ndarray]:
    return [clip.laid_out(rows[clip.rows]) for clip in sampled(clips, rows, JUDGED_CELLS)]


def _centred(rows: np.ndarray, clips: Sequence[Clip]) -> list[np.ndarray]:
    """As `_laid_out`, less the mean of what is sampled of each clip."""
    pieces, clip_of = sampled(clips, rows, JUDGED_CELLS), np.zeros(len(rows), int)
    for number, clip in enumerate(clips):
        clip_of[clip.rows] = number
    ids = np.concatenate([piece.rows for piece in pieces])
    means = pd.DataFrame(rows[ids]).groupby(clip_of[ids]).mean()
    return [
        piece.laid_out(rows[piece.rows] - means.loc[clip_of[piece.rows[0]]].to_numpy())
        for piece in pieces
    ]


def _are_related(ranks: Sequence[np.ndarray]) -> bool:
    """Whether neighbouring frames are more alike than shuffled ones, in some of the columns."""
    steps = _steps(ranks)
    if len(steps) < FEWEST_STEPS:
        return False
    scores = ((1 - steps.mean(axis=0) / 2) * np.sqrt(steps.count(axis=0))).compressed()
    return bool(len(scores) and np.quantile(scores, 1 - MOVING_SHARE) > SURE)


def _have_peaks(pieces: Sequence[np.ndarray]) -> bool:
    """Whether some columns move in their values, though a flat baseline fills most of the ranks.

    The bar is twice as high as for ranks, since two outliers can be neighbours by chance.
    """
    if len(steps := _steps(pieces)) < FEWEST_STEPS:
        return False
    variances = np.ma.masked_invalid(np.concatenate(pieces)).var(axis=0)
    moving = MOVES * steps.mean(axis=0) < 2 / MOVES * variances
    return bool(moving.filled(False).mean() >= MOVING_SHARE)


def _are_shorter(steps: Sequence[np.ndarray], than: Sequence[np.ndarray]) -> bool:
    """In some of the columns, and beyond chance."""
    if min(sum(map(len, part)) for part in (steps, than)) < FEWEST_STEPS:
        return False
    own, other = (np.ma.masked_invalid(np.abs(np.concatenate(part))) for part in (steps, than))
    error = np.ma.sqrt(sum(part.var(axis=0) / part.count(axis=0) for part in (own, other)))
    short, long = own.mean(axis=0), other.mean(axis=0)
    shorter = (short**2 < SAME_SOURCE * long**2) & (long - short > SURE * error)
    return bool(shorter.filled(False).mean() >= MOVING_SHARE)


def _is_a_key(steps: np.ndarray) -> bool:
    """Whether a column goes one way by random spacings, and turns only by a leap to a new group."""
    steps = steps[np.abs(steps) > 0]
    turns, sizes = np.flatnonzero(np.diff(np.sign(steps))), np.abs(steps)
    if len(steps) < max(FEWEST_STEPS, SHORTEST_RUN * len(turns)) or is_steady(steps):
        return False
    at_turns = np.maximum(sizes[turns], sizes[turns + 1])
    return not len(turns) or bool(np.median(at_turns) > NEW_GROUP * np.median(sizes))


def _go_there_and_back(ranks: Sequence[np.ndarray]) -> bool:
    """Whether both the rises and the falls grow with the number of frames that they span.

    Rows that are sorted by a size, seen or hidden, go one way until they leap to the next group.
    What goes against that way is noise, which is no larger between distant rows than near ones.
    """
    runs = [run for piece in ranks for run in np.split(piece, 1 + _leaps(piece))]
    for lag in (2**power for power in range(1, sum(map(len, ranks)).bit_length() - 2)):
        if sum(map(len, runs := [run for run in runs if len(run) > 2 * lag])) < FEWEST_STEPS:
            break
        if np.mean(_backwards(runs, lag) > MOVES * _backwards(runs, 1)) >= MOVING_SHARE:
            return True
    return False


def _leaps(piece: np.ndarray) -> np.ndarray:
    sizes = np.sqrt(np.nansum(np.diff(piece, axis=0) ** 2, axis=1))
    around = maximum_filter(sizes, footprint=AROUND, mode="constant")
    return np.flatnonzero(sizes > LEAP * around)


def _backwards(runs: Sequence[np.ndarray], lag: int) -> np.ndarray:
    """Each column's mean movement over `lag` frames, counting only that against its run's way."""
    steps = [run[lag:] - run[:-lag] for run in runs]
    against = sum(np.nansum(np.abs(s), axis=0) - np.abs(np.nansum(s, axis=0)) for s in steps)
    return against / np.maximum(sum(np.sum(~np.isnan(s), axis=0) for s in steps), 1)


def _persist(pieces: Sequence[np.ndarray], moving: np.ndarray) -> bool:
    """Whether many columns keep their direction, which panels and random walks do not."""
    if not ((many := moving.sum() >= MANY_COLUMNS) or moving.mean() >= MOST_COLUMNS):
        return False
    for lag in 2 ** np.arange(1 + int(np.log2(max(LONGEST_STEP * sum(map(len, pieces)), 1)))):
        signs = [np.sign(piece[lag:, moving] - piece[:-lag, moving]) for piece in pieces]
        # The two steps share no frame, whose noise would turn one against the other.
        agree = np.concatenate([part[lag + 1 :] * part[: -lag - 1] for part in signs])
        if (count := np.sum(~np.isnan(agree))) > 0:
            chance = SURE * np.sqrt(lag * np.sqrt(moving.sum()) / count)
            if np.nanmean(agree) > max(PERSISTENCE_OF_MANY if many else PERSISTENCE_OF_FEW, chance):
                return True
    return False


def _standardised(pieces: Sequence[np.ndarray]) -> list[np.ndarray]:
    """By ranks, so that jumps weigh little."""
    ranks = rankdata(np.concatenate(pieces), axis=0, nan_policy="omit")
    spread = np.ma.masked_invalid(ranks).std(axis=0).filled(0)
    ends = np.cumsum([len(piece) for piece in pieces[:-1]], dtype=int)
    return np.split(ranks / np.where(spread > 0, spread, np.nan), ends)


def _steps(pieces: Sequence[np.ndarray]) -> np.ma.MaskedArray:
    seen = (piece[~np.isnan(piece).all(axis=1)] for piece in pieces)
    return np.ma.masked_invalid(np.concatenate([np.diff(piece, axis=0) ** 2 for piece in seen]))
