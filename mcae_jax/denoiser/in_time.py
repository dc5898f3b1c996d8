"""Fits a model to a recording, and measures another recording against it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.core.training.progress import progress_bar
from mcae_jax.denoiser.assessment.folds import FOLDS
from mcae_jax.denoiser.assessment.outcome import Outcome, judge_outcome
from mcae_jax.denoiser.assessment.risk import Risk
from mcae_jax.denoiser.columns import Columns, kinds_of_columns
from mcae_jax.denoiser.estimator_settings import Level, Settings
from mcae_jax.denoiser.fit import fit_denoiser
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.new_rows import FAR_CLEANER, FEW_ROWS, SAME_NOISE
from mcae_jax.denoiser.noise.evidence import Evidence
from mcae_jax.denoiser.noise.kinds import KINDS, Counts, Gaussian
from mcae_jax.denoiser.noise.local import FEW_COLUMNS
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.prepare.kind import prepare
from mcae_jax.denoiser.prepare.rows import Prepared, check_rows
from mcae_jax.denoiser.temporal.clips import Clip, interpolated, sampled
from mcae_jax.denoiser.temporal.jitter import rough_jitter
from mcae_jax.denoiser.temporal.judging import held_out_risk, risk_in_time
from mcae_jax.denoiser.temporal.learning import Learnt, learn
from mcae_jax.denoiser.temporal.motion import MARGIN, Motion, padded
from mcae_jax.denoiser.temporal.order import are_moving, are_related
from mcae_jax.denoiser.temporal.points import find_points

# More adds under 0.05 dB on poses. Less is enough to tell the order, the noise and the gain.
FITTED_CELLS, JUDGED_CELLS = 1_500_000, 400_000
# A chart needs no more, since neighbouring frames are alike.
EMBEDDED_ROWS = 2000
UNORDERED = "the rows are too few or too unlike their neighbours to show an order in time"
BY_ROWS = "this kind of noise is removed row by row, not in time"
SHUFFLED = "rows leap about as if they were in no order in time"


def in_order(rows: np.ndarray, clips: Sequence[Clip]) -> bool:
    """For rows that are said to be a recording: whether time tells anything about them."""
    return bool(pieces := _laid_out(rows, clips)) and are_related(pieces)


def followed(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> list[Clip]:
    recording = fitted.recording
    return [clip for clip in clips if recording.follows(rows, clip)]


def is_recording(
    values: np.ndarray, names: Sequence[str] | None, clips: Sequence[Clip], has_clock: bool
) -> bool:
    """For samples of which nothing was said."""
    if not (pieces := _laid_out(values.reshape(len(values), -1), clips)):
        return False
    frames = np.concatenate(pieces)
    points = find_points(frames, np.arange(frames.shape[1]), values.shape[1:], names)
    has_points = points.shape[1] > 1 and points.size > frames.shape[1] / 2
    return are_moving(pieces, has_clock or has_points)


def fit_in_time(
    rows: np.ndarray,
    shape: tuple[int, ...],
    names: Sequence[str] | None,
    clips: Sequence[Clip],
    settings: Settings,
    progress: bool,
) -> Fitted | None:
    """None if the noise is of a kind that is only handled row by row.

    The model for single rows is fitted too, at the noise that time shows, for the embedding.
    """
    pieces = sampled(clips, rows, FITTED_CELLS)
    raw = rows[np.concatenate([piece.rows for piece in pieces])].astype(float)
    columns = Columns.of(raw, noisy=True)
    points = find_points(raw[:, columns.varying], columns.varying, shape, names)
    by_rows = _by_rows(raw, columns, settings, points.shape[1] > 1)
    if by_rows and not by_rows.noise.kind.by_cell:
        return None
    columns, kind = (by_rows.columns, by_rows.noise.kind) if by_rows else (columns, Gaussian())
    if points.shape[1] > 1:  # Coarse pixels are no codes.
        columns = columns.as_measured(
            columns.coded & np.isin(np.arange(len(columns.coded)), points)
        )
    check_rows(raw, columns, settings.model_copy(update={"noise": 1}))
    if not len(moving := np.flatnonzero(~columns.discrete)):
        raise InputError("every column is a flag or a code, so nothing can be cleaned in time")
    places = columns.varying[moving]
    points = find_points(raw[:, places], places, shape, names)
    given = None
    if settings.noise != "auto":
        given = (np.broadcast_to(settings.noise, rows.shape[1])[columns.varying] / kind.deviations)[
            moving
        ]
    elif by_rows and by_rows.noise.smoothed.any():
        given = np.sqrt(by_rows.noise.evidence.level[moving])
    with progress_bar(0, 1, progress) as show:
        show(0, "following the movement")
        known = [
            _frames(piece, kind.stabilise(columns.centred(rows[piece.rows]))[:, moving])
            for piece in pieces
        ]
        learnt = learn(known, points, given, settings.seed)
        risk, seen = held_out_risk(learnt, points)
        show(1, "followed the movement")

    unit = np.nanstd(raw[:, columns.varying], axis=0)
    unit[moving] = learnt.unit
    noise = NoiseModel(unit, True, learnt.evidence.spread_over(moving, len(unit)), kind)
    noise = (
        noise._replace(evidence=by_rows.noise.evidence) if by_rows and given is not None else noise
    )
    prepared, groups = _as_rows(raw, pieces, learnt, columns, noise, settings)
    as_noisy = settings if settings.noisy else settings.model_copy(update={"noise": "auto"})
    fitted = fit_denoiser(raw[:EMBEDDED_ROWS], shape, groups, as_noisy, progress, prepared)
    fitted = fitted._replace(
        settings=settings, motion=Motion(moving, points, learnt.bands, risk.responses)
    )
    fitted = _with_outcome(fitted, risk, seen, settings.noise)
    ends = np.cumsum([len(piece.rows) for piece in pieces])
    own = [
        p._replace(rows=np.arange(end - len(p.rows), end))
        for p, end in zip(pieces, ends, strict=True)
    ]
    fitted = fitted._replace(noise=noise)
    cleaned = fitted.clean_clips(raw, own)
    fitted = fitted.keeping_totals(raw, lambda: cleaned)
    gaps, jumps = int(np.isnan(raw).sum()), int(cleaned.jumps.sum())
    return fitted._replace(account=replace(fitted.account, gaps=gaps, jumps=jumps))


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
        known = [_frames(p, part[:, moving]) for p, part in zip(pieces, stable, strict=True)]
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
        frames = _frames(piece, recording.in_units(rows[piece.rows]))
        known.append(np.where(recording.smoother.mend(frames)[0], np.nan, frames))
    return _with_outcome(fitted, *risk_in_time(lambda index: recording.smoother, known), noise)


def far_steadier(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> bool:
    recording, pieces = fitted.recording, sampled(clips, rows, JUDGED_CELLS)
    frames = [piece.laid_out(recording.in_units(rows[piece.rows])) for piece in pieces]
    found, level = rough_jitter(frames, 4) ** 2, recording.level
    told = (level > 0) & (
        sum(np.sum(~np.isnan(np.diff(f, 4, axis=0)), axis=0) for f in frames) >= FEW_ROWS
    )
    return bool(told.any() and np.median(found[told] / level[told]) < FAR_CLEANER)


def _by_rows(
    raw: np.ndarray, columns: Columns, settings: Settings, has_points: bool
) -> Prepared | None:
    """What single rows show, if that is no Gaussian noise. Positions have no zero to grow from."""
    key = settings.noise_kind
    if key != "auto" and not KINDS[key].by_cell:
        raise InputError(f"noise_kind={key!r} is for rows that are taken one by one, not in time")
    if key == Gaussian.key or (
        key == "auto" and (has_points or len(columns.varying) <= FEW_COLUMNS)
    ):
        return None
    # With its extremes, every column that varies does so in the sample.
    ends = np.r_[np.nanargmin(raw, axis=0), np.nanargmax(raw, axis=0)]
    sample = raw[np.union1d(sample_ids(len(raw), EMBEDDED_ROWS), ends)]
    found = prepare(sample, settings, np.random.default_rng(settings.seed))
    return None if found.noise.kind.key == Gaussian.key else found


def _laid_out(rows: np.ndarray, clips: Sequence[Clip]) -> list[np.ndarray]:
    return [clip.laid_out(rows[clip.rows]) for clip in sampled(clips, rows, JUDGED_CELLS)]


def _frames(clip: Clip, values: np.ndarray) -> np.ndarray:
    return padded(clip.laid_out(values - clip.drift(values)))


def _as_rows(
    raw: np.ndarray,
    pieces: Sequence[Clip],
    learnt: Learnt,
    columns: Columns,
    noise: NoiseModel,
    settings: Settings,
) -> tuple[Prepared, np.ndarray | None]:
    """The frames as rows, with the gaps and jumps that time has filled, and their groups."""
    rows, measured = (
        interpolated(noise.whiten(columns.centred(raw))),
        np.ones((len(raw), len(noise.unit)), bool),
    )
    rows += np.random.default_rng(settings.seed).normal(size=rows.shape) * noise.smoothed.any()
    rows[:, ~columns.discrete] = np.concatenate(
        [drawn[MARGIN + piece.frames] for drawn, piece in zip(learnt.drawn, pieces, strict=True)]
    )
    ids = sample_ids(len(rows), EMBEDDED_ROWS)
    groups = np.repeat(np.arange(len(pieces)), [len(piece.rows) for piece in pieces])[ids]
    limits = noise.whiten(columns.limits(settings.bounds))
    prepared = Prepared(columns, noise, rows[ids], measured[ids], limits, False)
    return prepared, groups if len(np.unique(groups)) >= FOLDS else None


def _with_outcome(fitted: Fitted, risk: Risk, seen: np.ndarray, noise: Level) -> Fitted:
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
