"""A fitted model on other rows or recordings: their noise, and whether it helps them.

Unfamiliar signal adds to both `NoiseRatios`, so neither shows noise alone: a clean row of another
kind moves as far as a noisy one of the fitted kind.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.denoiser.clips import JUDGED_CELLS, Clip, sampled
from mcae_jax.denoiser.fitted import Fitted, View
from mcae_jax.denoiser.inference.outliers import raised_thresholds
from mcae_jax.denoiser.inference.risk import risk_on
from mcae_jax.denoiser.inference.verdict import Verdict
from mcae_jax.denoiser.marks import Marks
from mcae_jax.denoiser.points import find_points
from mcae_jax.denoiser.prepare import prepare
from mcae_jax.denoiser.settings import Level, Settings
from mcae_jax.denoiser.temporal.learning import learn
from mcae_jax.denoiser.temporal.smoother import long_enough
from mcae_jax.errors import InputError
from mcae_jax.noise.axes import LARGE_SAMPLE, SAMPLE, SMALL_SAMPLE, Axes
from mcae_jax.noise.columns import kinds_of_columns
from mcae_jax.noise.evidence import HARMLESS_SHARE, Evidence, most_noise
from mcae_jax.noise.families.gaussian import Gaussian
from mcae_jax.noise.floor import FEWEST_DIRECTIONS, rough_jitter

# Fewer rows than these cannot measure their own noise, or have only a rough floor.
FEWEST_ROWS, FEW_ROWS = 10, 50
# Variances within this factor count as the fitted one.
SAME_NOISE = 1.4
# The signal ends in a cliff if the axes with less than the first gain have the second in all.
WEAK_GAIN, WEAK_TOTAL = 0.8, 0.3
# Jumps are rare. A column with more of them than this has another origin, unit or meaning.
MOST_JUMPS, FEWEST_JUMPS = 0.1, 5


class NoiseRatios(NamedTuple):
    """Two measures of the rows' variance of noise, over the fitted one.

    Attributes:
        moved: from how far the model moves the rows.
        floor: from the directions or frequencies with the least variance, or else infinite.
        error: the standard error of log(`moved`).
    """

    moved: float = 1
    floor: float = np.inf
    error: float = np.inf

    @classmethod
    def of(cls, views: Sequence[View], axes: Axes) -> Self:
        model, level = views[0].model, views[0].evidence.level
        samples, smoothed = [model.sample(view.known) for view in views], level > 0
        moves = [model.denoise(x, np.ones_like(seen)) - x for x, seen, _ in samples]
        seen = np.concatenate([sample.seen for sample in samples])[:, smoothed]
        if not (some := seen.any(axis=1)).any():
            return cls()
        responses = model.responses[smoothed]
        freedom = (seen @ (1 - responses)).clip(1e-3)
        sizes = np.sum(np.concatenate(moves)[:, smoothed] ** 2 * seen, axis=1)
        # The median of χ², or for less than one degree of freedom, of a weak correction along one.
        moved = np.median((sizes / (freedom * (1 - 2 / 9 / freedom.clip(1)) ** 3))[some])
        # The gaps were drawn with the fitted noise, which must not count as the rows' own.
        missing = 1 - seen.mean()
        if model.precision.by_row:
            floor = (_floor(axes, samples[0].values, level) - missing) / (1 - missing)
        else:
            floor = _floor_in_time([view.known[:, smoothed] for view in views], level[smoothed])
        leaked = missing * responses.mean().clip(0, 1)
        moved = max((moved - leaked) / (1 - leaked), 1e-12)
        return cls(moved, floor, 2 / np.sqrt(freedom.clip(1)[some].sum()))

    @property
    def saved(self) -> tuple[float, float]:
        """Finite and positive."""
        moved, floor = np.clip(self[:2], 1e-12, 1e300).tolist()
        return moved, floor

    def are_fitted(self, fitted: Fitted, count: int) -> bool:
        """For `count` rows."""
        # The fitted rows can be far from 1, if their level was the user's word or they are few.
        reach = np.log(SAME_NOISE) if count >= FEW_ROWS else 1e-3
        at_fit = fitted.statistics.noise_ratios
        if at_fit and (np.abs(np.log(self.saved) - np.log(at_fit)) < reach).all():
            return True
        if not fitted.noise.evidence.low.any():  # The fit itself never showed its level.
            return False
        reach = min(np.log(SAME_NOISE) + 2 * self.error, -np.log(HARMLESS_SHARE))
        is_usual = abs(np.log(self.moved)) < reach and self.floor > HARMLESS_SHARE
        if count < FEWEST_ROWS:
            return count >= FEWEST_DIRECTIONS and is_usual and _ends_in_a_cliff(fitted)
        on_floor = count >= FEW_ROWS and 1 / SAME_NOISE < self.floor < SAME_NOISE
        return is_usual or (on_floor and self.moved > 1)


def _floor(axes: Axes, rows: np.ndarray, level: np.ndarray) -> float:
    """Few rows span little but signal, so their floor is also sought beside the signal's axes."""
    if len(rows) < FEWEST_DIRECTIONS:
        return np.inf
    deviations = np.sqrt(level[smoothed := level > 0])
    rows, spare = rows[:, smoothed] / deviations, int(smoothed.sum()) - axes.rank
    if len(rows) > 2 * rows.shape[1] or spare < FEWEST_DIRECTIONS:
        return most_noise(rows)
    signal, _ = np.linalg.qr(axes.vectors[smoothed][:, axes.gains > 0] / deviations[:, None])
    left, singular, _ = np.linalg.svd(rows - rows @ signal @ signal.T, full_matrices=False)
    beside = (left * singular)[:, :spare]
    return min(most_noise(rows), most_noise(np.pad(beside, [(0, 0), (0, spare - beside.shape[1])])))


def _floor_in_time(known: Sequence[np.ndarray], level: np.ndarray) -> float:
    """That of fourth differences, in the usual column or in one that is far steadier."""
    counts = np.sum([np.sum(~np.isnan(np.diff(x, 4, axis=0)), axis=0) for x in known], axis=0)
    floors = rough_jitter(known, 4) ** 2 / level
    steadiest = floors[counts >= FEW_ROWS].min(initial=np.inf)
    if steadiest < HARMLESS_SHARE**3 or not counts.any():
        return steadiest
    return float(np.median(floors[counts > 0]))


def _ends_in_a_cliff(fitted: Fitted) -> bool:
    """Then no fine detail lies under the noise, and even a few rows show whether they have any."""
    axes = fitted.pipeline.axes
    spare, weak = fitted.noise.smoothed.sum() - axes.rank, axes.gains[axes.gains < WEAK_GAIN]
    return bool(spare >= FEWEST_DIRECTIONS and weak.sum() < WEAK_TOTAL)


def at_noise(
    fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip], noise: Level | None
) -> Fitted:
    """The model at the given noise, at the measured one or, with None, at no more than its own."""
    is_given = noise is not None and noise != "auto"
    if is_given and np.any(noise) and not fitted.noise.noisy:
        raise InputError("this model was fitted with noise 0, so it cannot remove any; fit again")
    if not fitted.noise.noisy:
        return fitted
    fitted = replace(fitted, marks=fitted.marks.joined(_own_marks(fitted, rows, clips)))
    if noise is None and not fitted.noise.smoothed.any():
        return fitted
    rows = fitted.marks.as_gaps(rows)
    columns, clips = fitted.columns, _informative(rows, clips)
    if not fitted.noise.kind.is_sparse:
        mostly, coded = kinds_of_columns(rows[sample_ids(len(rows), SAMPLE)][:, columns.varying])
        # In time, few values are coarse pixels rather than codes.
        columns = columns._replace(discrete=columns.discrete | mostly | (coded & (not clips)))
    if is_given:
        evidence = fitted.noise.exactly(np.resize(np.array(noise), rows.shape[1])[columns.varying])
    else:
        evidence = _evidence(fitted, rows, clips)
        evidence = evidence.at_most(fitted.noise.evidence.level) if noise is None else evidence
    deviations = np.sqrt(evidence.level) / fitted.noise.unit
    thresholds = raised_thresholds(fitted.pipeline.jump_deviations, deviations)
    pipeline = replace(fitted.pipeline, jump_deviations=thresholds)
    fitted = replace(fitted, columns=columns, pipeline=pipeline)
    usable = ~columns.discrete & (True if clips else ~_contradicted(fitted, rows))
    fitted = replace(fitted, noise=fitted.noise._replace(evidence=evidence.times(usable)))
    verdict = Verdict("left unchanged" if noise == 0 else "cannot tell")
    return fitted.with_verdict(verdict).with_records(fitted.records & (not is_given))


def assessed(
    fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip], noise: Level | None
) -> Fitted:
    """As `at_noise`, with the verdict for these rows."""
    fitted = at_noise(fitted, rows, clips, noise)
    if not fitted.noise.noisy or fitted.statistics.outcome == "left unchanged":
        return fitted.with_statistics(gain=None)
    rows = fitted.marks.as_gaps(rows)
    views = _views(fitted, rows, _informative(rows, clips), SAMPLE)
    return fitted.judged(risk_on([(view.model, view.known) for view in views]), views[0])


def with_ratios(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> Fitted:
    """With the ratios by which it knows its own rows, and others like them."""
    if not fitted.noise.evidence.level.any():
        return fitted
    views = _views(fitted, rows, _informative(rows, clips), SMALL_SAMPLE)
    return fitted.with_statistics(noise_ratios=NoiseRatios.of(views, fitted.pipeline.axes).saved)


def _own_marks(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> Marks:
    if not fitted.dilation:
        return Marks.of(rows, fitted.settings.bounds, ordered=int(bool(clips)))
    # Patches overlap, so a pixel is counted only where it is the first of one.
    channels = math.prod(fitted.shape[2:])
    marks = Marks.of(rows[:, :channels], fitted.settings.bounds)
    return marks.tiled(channels, rows.shape[1] // channels)


def _informative(rows: np.ndarray, clips: Sequence[Clip]) -> list[Clip]:
    return [clip for clip in long_enough(clips) if not np.isnan(rows[clip.rows]).all()]


def _views(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip], count: int) -> list[View]:
    """Of about `count` rows. Frames are alike, so more of them are needed."""
    if not clips:
        return [fitted.view(rows[sample_ids(len(rows), count)])]
    pieces = sampled(clips, rows, JUDGED_CELLS * count // SAMPLE)
    return [fitted.view(rows[piece.rows], piece) for piece in pieces]


def _contradicted(fitted: Fitted, rows: np.ndarray) -> np.ndarray:
    """The varying columns that the model takes for jumps far too often."""
    known = _views(fitted, rows, (), SMALL_SAMPLE)[0].known
    most = np.maximum(MOST_JUMPS * np.sum(~np.isnan(known), axis=0), FEWEST_JUMPS)
    return fitted.row_model.outliers(known).sum(axis=0) > most


def _evidence(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> Evidence:
    """Rows that behave like the fitted ones share their evidence. Others need their own."""
    low, level, high = fitted.noise.evidence
    if level.any():
        ratios = NoiseRatios.of(_views(fitted, rows, clips, SMALL_SAMPLE), fitted.pipeline.axes)
        if ratios.are_fitted(fitted, len(rows)):
            return Evidence(low * min(ratios.moved, 1), level, high * max(ratios.moved, 1))
    return _in_time(fitted, rows, clips) if clips else _by_rows(fitted, rows)


def _by_rows(fitted: Fitted, rows: np.ndarray) -> Evidence:
    kind, varying = fitted.noise.kind, fitted.columns.varying
    rows = fitted.settings.widened(rows[sample_ids(len(rows), LARGE_SAMPLE)])
    assumed: dict[str, object]
    if kind.grows or kind.mixes_columns:  # Its transform is kept, and only the level is new.
        rows, assumed = kind.stabilise(fitted.columns.centred(rows)), {"noise_kind": Gaussian.key}
    else:
        rows, assumed = rows[:, varying], {"noise_kind": kind.key, "bounds": fitted.settings.bounds}
    rows = rows[~np.isnan(rows).all(axis=1)]
    present = np.flatnonzero(~np.isnan(rows).all(axis=0))
    if len(rows) >= FEWEST_ROWS:
        with suppress(InputError):  # Too little varies, or the rows lie beyond the bounds.
            settings = Settings.model_validate(assumed)
            own = prepare(rows[:, present], settings, np.random.default_rng(0))
            return own.noise.evidence.spread_over(present[own.columns.varying], len(varying))
    return Evidence.exactly(np.zeros(len(varying)))


def _in_time(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip]) -> Evidence:
    """A column whose bound on its noise agrees with the fitted level keeps that evidence."""
    views, (low, level, high) = _views(fitted, rows, clips, SAMPLE), fitted.noise.evidence
    frames = np.concatenate([view.known for view in views])
    varies = np.fmax.reduce(frames) > np.fmin.reduce(frames)
    moving, ratios = views[0].columns[varies], np.full(len(level), np.inf)
    # In a short clip, the drawn frames beyond its ends would pass for evidence.
    if not len(moving) or np.sum(~np.isnan(frames).all(axis=1)) < FEW_ROWS:
        return Evidence.exactly(0 * level)
    points = find_points(frames[:, varies], fitted.columns.varying[moving], fitted.shape, None)
    known = [view.scale * view.known[:, varies] for view in views]
    learnt = learn(known, points, None, 0, fitted.tracked[fitted.columns.varying[moving]])
    own = learnt.evidence.spread_over(moving, len(level)).times(fitted.noise.unit**2)
    ratios[moving] = learnt.unit**2
    alike = (np.abs(np.log(ratios)) < np.log(SAME_NOISE)) & (level > 0)
    ratios = np.where(alike, ratios, 1)
    return Evidence(*np.where(alike, [low * ratios.clip(max=1), level, high * ratios.clip(1)], own))
