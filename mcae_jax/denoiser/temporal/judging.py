"""Stein's risk of cleaning in time."""

from collections.abc import Callable, Sequence

import numpy as np

from mcae_jax.core.parallel.workers import in_threads
from mcae_jax.denoiser.assessment.folds import FOLDS
from mcae_jax.denoiser.assessment.risk import Risk
from mcae_jax.denoiser.temporal.bands import fit_bands
from mcae_jax.denoiser.temporal.learning import Learnt
from mcae_jax.denoiser.temporal.motion import Smoother, padded

# In units of the noise. The solve for the gaps is not exact enough for a shorter one.
PROBE_LENGTH = 0.3


def held_out_risk(learnt: Learnt, points: np.ndarray) -> tuple[Risk, np.ndarray]:
    """Each stretch of time is cleaned with the bands of other stretches."""
    parts = -(-FOLDS // len(learnt.drawn))
    drawn, hidden = (
        [part for piece in pieces for part in np.array_split(piece, parts)]
        for pieces in (learnt.drawn, learnt.hidden)
    )
    level = learnt.evidence.level / learnt.unit**2

    def without(fold: int) -> Smoother:
        others = [frames for index, frames in enumerate(drawn) if index % FOLDS != fold]
        return Smoother(fit_bands(others, points), points, level)

    smoothers = in_threads(without, range(FOLDS))
    known = [np.where(mask, np.nan, frames) for frames, mask in zip(drawn, hidden, strict=True)]
    return risk_in_time(lambda index: smoothers[index % FOLDS], list(map(padded, known)))


def risk_in_time(
    smoother_of: Callable[[int], Smoother], known: Sequence[np.ndarray]
) -> tuple[Risk, np.ndarray]:
    """Of padded stretches without jumps, and which cells it covers. Hidden frames are left out."""

    def probed(index: int) -> np.ndarray:
        smoother, seen = smoother_of(index), ~np.isnan(known[index])
        frames = smoother.fill(known[index])
        probe = np.random.default_rng(index).choice([-1.0, 1.0], seen.shape) * seen
        length = PROBE_LENGTH * smoother.unit
        moved = frames + length * smoother.fill(np.where(seen, probe, np.nan))
        clean, other = smoother.smooth(frames, seen), smoother.smooth(moved, seen)
        parts = np.stack([(clean - frames) * seen, (other - clean) * probe / length, seen])
        return parts[:, seen.any(axis=1)]

    residuals, changes, seen = np.concatenate(in_threads(probed, range(len(known))), axis=1)
    responses = (changes.sum(axis=0) / seen.sum(axis=0).clip(1)).clip(0, 1)
    return Risk(residuals, changes.sum(axis=1), responses), seen > 0
