"""A fitted denoiser on flat rows in the data's own units, with the statistics of its fit."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from mcae_jax.denoiser.clips import Angles, Clip, interpolated
from mcae_jax.denoiser.inference.contract import Model
from mcae_jax.denoiser.inference.risk import Risk
from mcae_jax.denoiser.inference.verdict import Outcome, Verdict, judge
from mcae_jax.denoiser.marks import Marks
from mcae_jax.denoiser.models.pipeline import Pipeline, RowModel
from mcae_jax.denoiser.models.stage import Structure
from mcae_jax.denoiser.prepare import range_factors, whitened_past_gaps
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.temporal.smoother import (
    MARGIN,
    STRETCH,
    Motion,
    Smoother,
    even_frames,
    padded,
)
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import Evidence
from mcae_jax.noise.model import NoiseModel

Check = Literal["repeat", "halves"]


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """All is of the fitted rows, or after `MCAE.assess` of others.

    Attributes:
        outcome, share_left: the `Verdict`.
        gain: over PCA of `pca_rank` on held-out rows, in dB, and its standard error.
        check: the second measurement that the verdict was checked against, if any.
        jumps, replaced: the cells that were found to be jumps, and those of them that are replaced.
        records: the columns of exact numbers that are left alone.
        fractional: those of them in which a gap is not filled with a whole number.
        noise_ratios: those of `NoiseRatios`. Other rows have this noise if theirs are as large.
    """

    structure: Structure
    pca_rank: int
    outcome: Outcome = "cannot tell"
    share_left: tuple[float, float] | None = None
    gain: tuple[float, float] | None = None
    check: Check | None = None
    gaps: int = 0
    jumps: int = 0
    replaced: int = 0
    records: tuple[int, ...] = ()
    fractional: tuple[int, ...] = ()
    noise_ratios: tuple[float, ...] = ()


class View(NamedTuple):
    """Rows as a model takes them.

    Attributes:
        known: the model's values, with NaN in the gaps.
        evidence: the noise in them.
        at, columns: where the rows lie in `known`, and which varying columns it has.
        scale, rest: `rest` plus `scale` times those cells gives the whitened rows back.
    """

    model: Model
    known: np.ndarray
    evidence: Evidence
    at: np.ndarray
    columns: np.ndarray
    scale: float
    rest: np.ndarray

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From the layout of `known` to that of the rows, with zeros in the other columns."""
        rows = np.zeros(self.rest.shape, values.dtype)
        rows[:, self.columns] = values[self.at]
        return rows


@dataclass(frozen=True, eq=False)
class Fitted:
    """`tracked` marks the columns of positions. It follows from the rest and the columns' names.

    With a `dilation`, a sample is a patch of a picture, whose pixels lie that far apart. Of the
    `marks`, only the `saved_marks` are written, since the others would give a row back.
    """

    settings: Settings
    shape: tuple[int, ...]
    columns: Columns
    noise: NoiseModel
    pipeline: Pipeline
    statistics: Statistics
    tracked: np.ndarray
    motion: Motion | None = None
    dilation: int = 0
    marks: Marks = field(default_factory=Marks)
    saved_marks: Marks = field(default_factory=Marks)

    @property
    def row_model(self) -> RowModel:
        kind = self.noise.kind
        return RowModel(self.pipeline, kind, self.settings.noise_kind == kind.key)

    @cached_property
    def in_time(self) -> tuple[Smoother, Evidence, np.ndarray, float]:
        """The model at the present noise, that noise, the model's columns and their scale."""
        assert self.motion
        evidence = Evidence(*np.array(self.noise.whitened)[:, self.motion.columns])
        usual = float(np.median(noisy)) if len(noisy := evidence.level[evidence.level > 0]) else 1
        motion = self.motion._replace(bands=self.motion.bands.times(1 / usual))
        evidence = evidence.times(1 / usual)
        return Smoother(motion, evidence.level), evidence, motion.columns, usual**0.5

    def view(
        self, rows: np.ndarray, clip: Clip | None = None, likelihoods: np.ndarray | None = None
    ) -> View:
        """Of independent rows, or of those that make up `clip`."""
        centred, at = self._centred(rows, clip), np.arange(len(rows))
        if clip is None:
            known = whitened_past_gaps(self.noise, self.pipeline.axes, centred)
            columns, rest = np.arange(known.shape[1]), np.zeros(known.shape)
            return View(self.row_model, known, self.noise.whitened, at, columns, 1, rest)
        (model, evidence, columns, scale), given = self.in_time, self.noise.whiten(centred)
        rest, tracked = interpolated(given), self.tracked[self.columns.varying[columns]]
        known, rest[:, columns] = even_frames(clip, given[:, columns], tracked)
        if likelihoods is not None:
            own = likelihoods[:, self.columns.varying[columns]]
            model = model.weighted(padded(clip.laid_out(own)))
        return View(model, known / scale, evidence, MARGIN + clip.frames, columns, scale, rest)

    def follows(self, rows: np.ndarray, clip: Clip) -> bool:
        """Whether the clip's first stretch moves as the model knows movement to."""
        model, _, columns, scale = self.in_time
        first = Clip(*(part[:STRETCH] for part in clip))
        frames = self.noise.whiten(self._centred(rows[first.rows], first))
        return len(frames) < MARGIN or model.follows(frames[:, columns] / scale)

    def _centred(self, rows: np.ndarray, clip: Clip | None) -> np.ndarray:
        rows = self.settings.widened(self.marks.as_gaps(rows))
        return self.columns.centred(self.angles(rows, clip).unwrapped(rows))

    def angles(self, rows: np.ndarray, clip: Clip | None) -> Angles:
        """Values end at their bounds, and do not wrap there."""
        return Angles.of(rows, None if self.settings.bounds else clip)

    def to_data(self, whitened: np.ndarray) -> np.ndarray:
        rows, varying = self.columns.restored(self.noise.unwhiten(whitened)), self.columns.varying
        if self.settings.bounds:
            rows[:, varying] = rows[:, varying].clip(*self.settings.bounds)
        return rows

    def by_column(self, of_varying: np.ndarray) -> np.ndarray:
        """With zeros for the constant columns."""
        values = np.zeros((*of_varying.shape[:-1], len(self.columns.centre)), of_varying.dtype)
        values[..., self.columns.varying] = of_varying
        return values

    @property
    def records(self) -> np.ndarray:
        """A mask over the varying columns."""
        return np.isin(self.columns.varying, self.statistics.records)

    def with_records(self, records: np.ndarray) -> Self:
        """With these of the varying columns left alone."""
        fitted = replace(self, noise=self.noise.only_in(~records))
        fitted = fitted.with_statistics(records=tuple(self.columns.varying[records].tolist()))
        if records.any() and (records | self.columns.discrete).all():
            return fitted.with_verdict(Verdict("left unchanged"))
        return fitted

    def with_statistics(self, **facts: object) -> Self:
        return replace(self, statistics=replace(self.statistics, **facts))  # type: ignore[arg-type]

    def with_verdict(self, verdict: Verdict) -> Self:
        return self.with_statistics(**verdict._asdict(), gain=None, check=None)

    def judged(self, risk: Risk, view: View) -> Self:
        """With the verdict from this risk of the view's model."""
        continuous = int(np.sum(~self.columns.discrete[view.columns]))
        verdict = judge(risk, view.evidence, view.model.responses, continuous)
        if verdict.share_left and view.model.precision.by_row:
            verdict = verdict.scaled(*range_factors(self.noise, view.model, view.known))
        return self.with_verdict(verdict)
