"""Fits a model to a recording."""

from collections.abc import Sequence

import numpy as np

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.denoiser.cleaning import with_counts
from mcae_jax.denoiser.clips import FITTED_CELLS, Clip, interpolated, sampled, unwrapped
from mcae_jax.denoiser.fit import fit_stages
from mcae_jax.denoiser.fitted import Fitted, Statistics
from mcae_jax.denoiser.inference.risk import FOLDS
from mcae_jax.denoiser.inference.verdict import Verdict
from mcae_jax.denoiser.models.cross_validation import CrossValidation
from mcae_jax.denoiser.points import find_points, tracked_columns
from mcae_jax.denoiser.prepare import Prepared, check_rows, prepare
from mcae_jax.denoiser.records import money_columns
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.temporal.learning import held_out_risk, learn
from mcae_jax.denoiser.temporal.smoother import MARGIN, Motion, even_frames
from mcae_jax.display import progress_bar
from mcae_jax.errors import InputError
from mcae_jax.noise.axes import SAMPLE
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import Evidence
from mcae_jax.noise.families.gaussian import Gaussian
from mcae_jax.noise.kinds import family
from mcae_jax.noise.local import FEW_COLUMNS
from mcae_jax.noise.model import NoiseModel


def fit_in_time(
    rows: np.ndarray,
    shape: tuple[int, ...],
    names: Sequence[str] | None,
    clips: Sequence[Clip],
    settings: Settings,
    progress: bool,
) -> Fitted | None:
    """None if the noise's family is only handled row by row, or every column is a flag or a code.

    The stages are fitted too, at the noise that time shows, for the embedding and for lone rows.
    """
    wrapped, pieces = _gathered(rows, sampled(clips, rows, FITTED_CELLS))
    raw = wrapped if settings.bounds else unwrapped(wrapped, pieces)
    columns = Columns.of(raw, noisy=True)
    points = find_points(raw[:, columns.varying], columns.varying, shape, names)
    by_rows = _by_rows(raw, columns, settings, points.shape[1] > 1)
    if by_rows and not by_rows.noise.kind.by_cell:
        return None
    columns, kind = (by_rows.columns, by_rows.noise.kind) if by_rows else (columns, Gaussian())
    if points.shape[1] > 1:  # Coarse pixels are no codes.
        in_point = np.isin(np.arange(len(columns.coded)), points)
        columns = columns.as_measured(columns.coded & in_point)
    check_rows(raw, columns, settings.model_copy(update={"noise": 1}))
    if not len(moving := np.flatnonzero(~columns.discrete)):
        return None
    columns = columns._replace(unsigned=np.nanmin(wrapped[:, columns.varying], axis=0) >= 0)
    places = columns.varying[moving]
    points = find_points(raw[:, places], places, shape, names)
    tracked = tracked_columns(shape, names, places[points])

    prior = by_rows.noise.evidence if by_rows and by_rows.noise.smoothed.any() else None
    if settings.noise != "auto":
        given = np.broadcast_to(settings.noise, raw.shape[1])[columns.varying]
        prior = Evidence.exactly((given / kind.deviations) ** 2.0)
    with progress_bar(0, 1, progress) as show:
        show(0, "following the movement")
        stable = kind.stabilise(columns.centred(raw))
        laid_out = [even_frames(p, stable[p.rows][:, moving], tracked[places]) for p in pieces]
        known, asides = zip(*laid_out, strict=True)
        deviations = prior.level[moving] ** 0.5 if prior else None
        learnt = learn(known, points, deviations, settings.seed, tracked[places])
        risk = held_out_risk(learnt, points)
        show(1, "followed the movement")
    unit = np.nanstd(stable, axis=0)
    unit[moving] = learnt.unit
    evidence = (prior or learnt.evidence.spread_over(moving, len(unit))).times(~columns.discrete)
    noise = NoiseModel(unit, True, evidence, kind)

    complete, random = interpolated(stable / unit), np.random.default_rng(settings.seed)
    complete += random.normal(size=complete.shape) * noise.smoothed.any()
    for piece, drawn, aside in zip(pieces, learnt.drawn, asides, strict=True):
        complete[np.ix_(piece.rows, moving)] = drawn[MARGIN + piece.frames] + aside / learnt.unit
    data, prepared = _as_rows(complete, pieces, columns, noise, settings)
    pipeline, blend = fit_stages(data, prepared, False, progress)
    motion = Motion(moving, points, learnt.bands, risk.responses)
    statistics = Statistics(structure=blend.structure, pca_rank=data.axes.rank)
    fitted = Fitted(settings, shape, columns, noise, pipeline, statistics, tracked, motion)
    if settings.noise == 0:
        return with_counts(fitted.with_verdict(Verdict("left unchanged")), raw, pieces)
    view = fitted.view(raw[pieces[0].rows], pieces[0])
    records = money_columns(raw, names)[columns.varying] & ~columns.discrete
    fitted = fitted.judged(risk, view).with_records(records & (not settings.has_given_noise))
    return with_counts(fitted, raw, pieces)


def _gathered(rows: np.ndarray, pieces: Sequence[Clip]) -> tuple[np.ndarray, list[Clip]]:
    """The pieces' rows, and the pieces among those."""
    ids = np.concatenate([piece.rows for piece in pieces])
    places = np.split(np.arange(len(ids)), np.cumsum([len(piece.rows) for piece in pieces])[:-1])
    own = [piece._replace(rows=at) for piece, at in zip(pieces, places, strict=True)]
    return rows[ids].astype(float), own


def _by_rows(
    raw: np.ndarray, columns: Columns, settings: Settings, has_points: bool
) -> Prepared | None:
    """What single rows show, if that is no Gaussian noise. Positions have no zero to grow from."""
    key = settings.noise_kind
    if key != "auto" and not family(key).by_cell:
        raise InputError(f"noise_kind={key!r} is for rows that are taken one by one, not in time")
    cannot_tell = has_points or len(columns.varying) <= FEW_COLUMNS
    if cannot_tell if key == "auto" else family(key).is_white:
        return None
    # With its extremes, every column that varies does so in the sample.
    ends = np.r_[np.nanargmin(raw, axis=0), np.nanargmax(raw, axis=0)]
    sample = raw[np.union1d(sample_ids(len(raw), 2 * SAMPLE), ends)]
    found = prepare(sample, settings, np.random.default_rng(settings.seed))
    return None if found.noise.kind.is_white else found


def _as_rows(
    complete: np.ndarray,
    pieces: Sequence[Clip],
    columns: Columns,
    noise: NoiseModel,
    settings: Settings,
) -> tuple[CrossValidation, Prepared]:
    """A sample of the whitened frames, with each piece as a group."""
    ids = sample_ids(len(complete), 2 * SAMPLE)
    groups = np.repeat(np.arange(len(pieces)), [len(piece.rows) for piece in pieces])[ids]
    limits, rows = noise.whiten(columns.limits(settings.bounds)), complete[ids]
    prepared = Prepared(columns, noise, rows, np.ones(rows.shape, bool), limits, False)
    as_noisy = settings if settings.noisy else settings.model_copy(update={"noise": "auto"})
    is_grouped = len(np.unique(groups)) >= FOLDS
    return CrossValidation(prepared, groups if is_grouped else None, as_noisy), prepared
