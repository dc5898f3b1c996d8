"""A model that was fitted in time, on other recordings: their noise, and whether it helps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcae_jax.denoiser.assessment.outcome import Outcome, judge_outcome
from mcae_jax.denoiser.assessment.risk import Risk
from mcae_jax.denoiser.columns import kinds_of_columns
from mcae_jax.denoiser.estimator_settings import Level
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.new_rows import FAR_CLEANER, FEW_ROWS, SAME_NOISE
from mcae_jax.denoiser.noise.evidence import Evidence
from mcae_jax.denoiser.noise.kinds import Counts
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.temporal.clips import JUDGED_CELLS, Clip, sampled
from mcae_jax.denoiser.temporal.jitter import rough_jitter
from mcae_jax.denoiser.temporal.judging import risk_in_time
from mcae_jax.denoiser.temporal.learning import learn
from mcae_jax.denoiser.temporal.motion import even_frames
from mcae_jax.denoiser.temporal.points import find_points

SHUFFLED = "rows leap about as if they were in no order in time"


def followed(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> list[Clip]:
    recording = fitted.recording
    return [clip for clip in clips if recording.follows(rows, clip)]


def at_jitter(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip], noise: Level) -> Fitted:
    """The model with the noise of this recording, as given or measured."""
    varying, pieces = fitted.columns.varying, sampled(clips, rows, JUDGED_CELLS)
    raw = rows[np.concatenate([piece.rows for piece in pieces])][:, varying]
    usable = ~fitted.columns.discrete & (
        ~kinds_of_columns(raw)[0] | isinstance(fitted.noise.kind, Counts)
    )
    if noise != "auto":
        evidence = fitted.noise.exactly(np.broadcast_to(noise, rows.shape[1])[varying])
    elif len(moving := np.flatnonzero(usable & ~np.isnan(raw).all(axis=0))):
        stable = (fitted.noise.kind.stabilise(fitted.columns.centred(rows[p.rows])) for p in pieces)
        known = [even_frames(p, part[:, moving]) for p, part in zip(pieces, stable, strict=True)]
        points = find_points(raw[:, moving], varying[moving], fitted.shape, None)
        learnt, (low, level, high) = learn(known, points, None, 0), fitted.noise.evidence
        ratios = np.full(len(varying), np.inf)
        ratios[moving] = (learnt.unit / fitted.noise.unit[moving]) ** 2
        alike = (np.abs(np.log(ratios)) < np.log(SAME_NOISE)) & (level > 0)
        own, ratios = learnt.evidence.spread_over(moving, len(varying)), np.where(alike, ratios, 1)
        evidence = Evidence(
            *np.where(alike, [low * ratios.clip(max=1), level, high * ratios.clip(1)], own)
        )
    else:
        evidence = fitted.noise.evidence
    return fitted._replace(
        noise=fitted.noise._replace(evidence=evidence.times(usable)),
        account=replace(fitted.account, outcome="left unchanged" if noise == 0 else "cannot tell"),
    )


def with_account_in_time(
    fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip], noise: Level
) -> Fitted:
    """As `at_jitter`, with the outcome for this recording in place of the fitted one's."""
    fitted = at_jitter(fitted, rows, clips, noise)
    recording, known = fitted.recording, []
    for piece in sampled(clips, rows, JUDGED_CELLS):
        frames = even_frames(piece, recording.in_units(rows[piece.rows]))
        known.append(np.where(recording.smoother.mend(frames)[0], np.nan, frames))
    return with_outcome(fitted, *risk_in_time(lambda index: recording.smoother, known), noise)


def far_steadier(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> bool:
    recording, pieces = fitted.recording, sampled(clips, rows, JUDGED_CELLS)
    frames = [piece.laid_out(recording.in_units(rows[piece.rows])) for piece in pieces]
    found, level = rough_jitter(frames, 4) ** 2, recording.level
    told = (level > 0) & (
        sum(np.sum(~np.isnan(np.diff(f, 4, axis=0)), axis=0) for f in frames) >= FEW_ROWS
    )
    return bool(told.any() and np.median(found[told] / level[told]) < FAR_CLEANER)


def with_outcome(fitted: Fitted, risk: Risk, seen: np.ndarray, noise: Level) -> Fitted:
    motion, model = fitted.recording.motion, fitted.noise
    moving = NoiseModel(
        model.unit[motion.columns], True, Evidence(*np.array(model.evidence)[:, motion.columns])
    )
    columns = fitted.columns._replace(discrete=fitted.columns.discrete[motion.columns])
    outcome: Outcome
    outcome, left = judge_outcome(risk, seen, moving, columns, motion.responses)
    outcome = "left unchanged" if noise == 0 else outcome
    return fitted._replace(
        account=replace(fitted.account, outcome=outcome, share_left=left, gain=None)
    )
