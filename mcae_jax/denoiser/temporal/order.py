"""Whether rows follow one another in time."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from mcae_jax.denoiser.temporal.clips import JUDGED_CELLS, Clip, sampled
from mcae_jax.denoiser.temporal.points import find_points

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


def in_order(rows: np.ndarray, clips: Sequence[Clip]) -> bool:
    """For rows that are said to be a recording: whether time tells anything about them."""
    return bool(pieces := _laid_out(rows, clips)) and _are_related(pieces)


def is_recording(
    values: np.ndarray, names: Sequence[str] | None, clips: Sequence[Clip], has_clock: bool
) -> bool:
    """For samples of which nothing was said."""
    if not (pieces := _laid_out(values.reshape(len(values), -1), clips)):
        return False
    frames = np.concatenate(pieces)
    points = find_points(frames, np.arange(frames.shape[1]), values.shape[1:], names)
    has_points = points.shape[1] > 1 and points.size > frames.shape[1] / 2
    return _are_moving(pieces, has_clock or has_points)


def _laid_out(rows: np.ndarray, clips: Sequence[Clip]) -> list[np.ndarray]:
    return [clip.laid_out(rows[clip.rows]) for clip in sampled(clips, rows, JUDGED_CELLS)]


def _are_related(pieces: Sequence[np.ndarray]) -> bool:
    """Whether neighbouring frames are more alike than shuffled ones, in some of the columns."""
    steps = _steps(_standardised(pieces))
    if len(steps) < FEWEST_STEPS:
        return False
    scores = ((1 - steps.mean(axis=0) / 2) * np.sqrt(steps.count(axis=0))).compressed()
    return bool(len(scores) and np.quantile(scores, 1 - MOVING_SHARE) > SURE)


def _are_moving(pieces: Sequence[np.ndarray], hinted: bool) -> bool:
    """Stronger evidence, which sorted tables, panels and random walks do not give.

    Less is needed if a clock or coordinates have `hinted` at a recording.
    """
    frames = np.concatenate(pieces)
    if len(frames) < FEWEST_STEPS * len(pieces):  # Years of a panel, say.
        return False
    rises = np.ma.masked_invalid(np.diff(frames, axis=0))
    is_sorted = ((rises.min(axis=0) >= 0) | (rises.max(axis=0) <= 0)) & (np.ma.ptp(rises, 0) > 0)
    if not _are_related(pieces) or 0 < is_sorted.filled(False).sum() <= 1 < frames.shape[1]:
        return False
    moving = _steps(_standardised(pieces)).mean(axis=0).filled(np.inf) < 2 / MOVES
    if moving.mean() < MOVING_SHARE:
        return False
    if hinted or not ((many := moving.sum() >= MANY_COLUMNS) or moving.mean() >= MOST_COLUMNS):
        return hinted
    for lag in 2 ** np.arange(1 + int(np.log2(max(LONGEST_STEP * len(frames), 1)))):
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
