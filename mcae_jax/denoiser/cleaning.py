"""Cleans any number of rows and clips in bounded memory, and decides which values to keep."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mcae_jax.arrays.rows import BLOCK_ROWS, float_type, sample_ids
from mcae_jax.denoiser.clips import Clip
from mcae_jax.denoiser.fitted import Fitted, View
from mcae_jax.denoiser.inference.verdict import correct, error_variances
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.denoiser.prepare import error_scales
from mcae_jax.denoiser.temporal.smoother import long_enough, stretches
from mcae_jax.files.numbers import FINEST_PLACE, last_place
from mcae_jax.noise.axes import SAMPLE
from mcae_jax.parallel import in_threads

# Standard errors hold a version of the cells for each probe, and so take an eighth of this.
CELLS_AT_ONCE = 2**19
# Rounding has a deviation of 0.29 of the last place, and an estimate of it stays below this.
ROUNDING_NOISE = 0.35

# The numbers of some rows, their clip if they have one, and those of them that are no mere context.
Part = tuple[np.ndarray, Clip | None, slice]


class Changes(NamedTuple):
    """Of a file, as it is written.

    Attributes:
        columns, untouched: how many there are, and how many keep every measured value.
        gaps, jumps: how many cells are missing, and how many are flagged.
        filled, replaced: how many of each get an estimate.
    """

    columns: int
    untouched: int
    gaps: int
    jumps: int
    filled: int
    replaced: int


class Cleaned(NamedTuple):
    """The result of `MCAE.examine`. Each part has the shape of the rows.

    Attributes:
        values: as from `denoise`.
        jumps: as from `jumps`.
        guesses: as from `guesses`, or None unless errors were asked for.
        errors: as from `standard_error`, or None likewise.
    """

    values: Any
    jumps: Any
    guesses: Any = None
    errors: Any = None


def clean(
    fitted: Fitted,
    rows: np.ndarray,
    clips: Sequence[Clip] = (),
    keep_jumps: bool | None = None,
    with_errors: bool = False,
    likelihoods: np.ndarray | None = None,
) -> Cleaned:
    """Rows that are in no clip, or in a very short one, are taken one by one."""
    replacing = np.full(rows.shape[1], not keep_jumps)
    if keep_jumps is None:
        replacing = _noisy_positions(fitted, rows)
    types = [float_type(rows), bool, bool, float_type(rows)][: 4 if with_errors else 2]
    result: list[np.ndarray] = [np.zeros(rows.shape, dtype) for dtype in types]
    alone, parts = np.ones(len(rows), bool), list[Part]()
    for clip in long_enough(clips):
        alone[clip.rows] = False
        parts += [(part.rows, part, own) for part, own in stretches(clip)]
    blocks = CELLS_AT_ONCE // rows.shape[1] // BLOCK_ROWS
    size, ids = BLOCK_ROWS * max(blocks // 8 if with_errors else blocks, 1), np.flatnonzero(alone)
    parts += [(ids[start : start + size], None, slice(None)) for start in range(0, len(ids), size)]

    def clean_part(part: Part) -> None:
        ids, clip, own = part
        view = fitted.view(rows[ids], clip, None if likelihoods is None else likelihoods[ids])
        found = _clean(fitted, rows[ids], clip, view, replacing, with_errors)
        for whole, values in zip(result, found, strict=False):
            whole[ids[own]] = values[own]

    in_threads(clean_part, parts[:1])  # Or each thread would compile the same code.
    in_threads(clean_part, parts[1:])
    return Cleaned(*result)


def without_networks(fitted: Fitted) -> Fitted:
    """It finds the same jumps, far sooner."""
    return replace(fitted, pipeline=replace(fitted.pipeline, weights={Linear.key: 1.0}))


def with_counts(fitted: Fitted, rows: np.ndarray, clips: Sequence[Clip] = ()) -> Fitted:
    """Notes the gaps and jumps of the fitted rows, and makes denoising keep their totals."""
    model = fitted if fitted.noise.kind.grows else without_networks(fitted)
    (values, jumps, *_), gaps = clean(model, rows, clips), np.isnan(rows)
    measured = (fitted.columns.centred(np.where(jumps | gaps, np.nan, x)) for x in (rows, values))
    noise = fitted.noise._replace(kind=fitted.noise.kind.keeping_totals(*measured))
    replaced = jumps[:, _noisy_positions(fitted, rows)]
    return replace(fitted, noise=noise).with_statistics(
        gaps=int(gaps.sum()), jumps=int(jumps.sum()), replaced=int(replaced.sum())
    )


def _noisy_positions(fitted: Fitted, rows: np.ndarray) -> np.ndarray:
    """Paths with no noise beyond their rounding were drawn or computed, so their leaps are real."""
    deviations = fitted.by_column(fitted.noise.deviations)[fitted.tracked]
    if not deviations.any():
        return fitted.tracked & False
    place = last_place(fitted.marks.as_gaps(rows[sample_ids(len(rows), SAMPLE)])[:, fitted.tracked])
    least = ROUNDING_NOISE * place if fitted.motion and place > FINEST_PLACE else 0
    return fitted.tracked & (np.median(deviations[deviations > 0]) > least)


def _clean(
    fitted: Fitted,
    rows: np.ndarray,
    clip: Clip | None,
    view: View,
    replacing: np.ndarray,
    with_errors: bool,
) -> Cleaned:
    columns, noise, in_time = fitted.columns, fitted.noise, not view.model.precision.by_row
    correction = correct(view.model, view.known, view.evidence.level if noise.noisy else None)
    whitened = view.rest + view.scale * view.spread(correction.clean)
    marked, measured = fitted.marks.cells(rows), fitted.marks.as_gaps(rows)
    values = fitted.angles(measured, clip).wrapped(fitted.to_data(whitened), rows)
    values = columns.possible(values, rows)
    whole = sorted(set(fitted.statistics.records) - set(fitted.statistics.fractional))
    values[:, whole] = values[:, whole].round()

    smoothed = noise.smoothed & ~columns.discrete
    # Time contradicts a value even where no noise was shown, unless the user says there is none.
    is_exact = fitted.statistics.outcome == "left unchanged"
    judged = ~columns.discrete & (not is_exact) if in_time else smoothed
    jumps = fitted.by_column(view.spread(correction.completed.outliers) & judged) & ~marked
    kept = marked | np.where(jumps, ~replacing, ~np.isnan(rows) & ~fitted.by_column(smoothed))
    if in_time and fitted.motion and fitted.motion.points.shape[1] == 2:
        values = _within_seen(values, np.where(jumps, np.nan, measured), fitted.tracked)
    values = np.where(kept, rows, values)
    if not with_errors:
        return Cleaned(values, jumps)

    variances = error_variances(view.model, correction, view.evidence.level)
    if not noise.noisy:
        variances = np.where(correction.completed.seen, correction.whole**2, variances)
    guesses = np.zeros(view.known.shape, bool)
    if in_time:
        guesses = fitted.in_time[0].guesses(variances, correction.completed.seen)
    as_measured = np.where(noise.smoothed, noise.whitened.level, 1) * (
        ~columns.discrete & ~fitted.records & (not is_exact)
    )
    variances = view.scale**2 * view.spread(variances)
    variances[:, np.setdiff1d(np.arange(len(smoothed)), view.columns)] = 1
    variances = np.where(kept[:, columns.varying], as_measured, variances)
    errors = fitted.by_column(np.sqrt(variances) * error_scales(noise, view.model, whitened))
    errors[marked] = 0
    return Cleaned(values, jumps, fitted.by_column(view.spread(guesses)) & np.isnan(rows), errors)


def _within_seen(values: np.ndarray, known: np.ndarray, tracked: np.ndarray) -> np.ndarray:
    """A filled point of a video stays in the part of the picture where it was seen."""
    seen = np.ma.masked_invalid(known)
    bounded = values.clip(seen.min(axis=0).filled(-np.inf), seen.max(axis=0).filled(np.inf))
    return np.where(np.isnan(known) & tracked, bounded, values)
