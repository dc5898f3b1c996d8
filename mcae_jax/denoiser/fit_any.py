"""Chooses the fit that suits the samples, and checks its verdict against a second measurement."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcae_jax.core.arrays.clips import Clip
from mcae_jax.core.arrays.patches import PATCH_SIDE, Patches
from mcae_jax.core.arrays.rows import distinct_sample, sample_ids
from mcae_jax.core.files.order import UNORDERED, in_order
from mcae_jax.core.files.roles import has_fractions
from mcae_jax.denoiser.cleaning import clean
from mcae_jax.denoiser.fit import fit_rows
from mcae_jax.denoiser.fit_in_time import fit_in_time
from mcae_jax.denoiser.fit_pictures import fit_pictures
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.inference.verdict import Verdict
from mcae_jax.denoiser.marks import Marks
from mcae_jax.denoiser.new_data import with_ratios
from mcae_jax.denoiser.prepare.kind import prepare
from mcae_jax.denoiser.repeats import (
    binomial_halves,
    check_repeat,
    measured_verdict,
    pair_noise,
    without_outliers,
)
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.statistics import Check
from mcae_jax.noise.local import FEW_COLUMNS
from mcae_jax.noise.samples import LARGE_SAMPLE

BY_ROWS = "this kind of data or of noise is cleaned row by row, not in time"


class Samples(NamedTuple):
    """Flat `rows` of this `shape`, and what the user has said of them."""

    rows: np.ndarray
    shape: tuple[int, ...]
    names: Sequence[str] | None
    groups: np.ndarray | None
    clips: list[Clip]


def fit_samples(
    samples: Samples, repeat: np.ndarray | None, settings: Settings, progress: bool
) -> Fitted:
    given, clips = samples.rows, samples.clips
    marks = Marks.of(given, settings.bounds, int(bool(clips))) if settings.noisy else Marks()
    samples = samples._replace(rows=marks.as_gaps(given))
    repeat = None if repeat is None else marks.as_gaps(repeat)
    fitted = _with_marks(_fit_samples(samples, repeat, settings, progress), marks, given)
    return replace(fitted, saved_marks=marks.of_no_single_row(given))


def fit_patches(
    pictures: np.ndarray, repeat: np.ndarray | None, settings: Settings, progress: bool
) -> Fitted:
    pixels = pictures.reshape(*pictures.shape[:3], -1)
    marks = Marks.of(pixels, settings.bounds, ordered=2) if settings.noisy else Marks()
    measured = marks.as_gaps(pixels).reshape(pictures.shape)
    repeat = None if repeat is None else marks.as_gaps(repeat.reshape(pixels.shape))
    fitted = _fit_patches(measured, repeat, settings, progress)
    return _with_marks(fitted, marks.tiled(pixels.shape[-1], PATCH_SIDE**2), pictures)


def _with_marks(fitted: Fitted, marks: Marks, given: np.ndarray) -> Fitted:
    """The fit has counted the hidden ones among its gaps."""
    gaps = min(fitted.statistics.gaps, int(np.isnan(given).sum()))
    return replace(fitted, marks=marks, saved_marks=marks).noting(gaps=gaps)


def _fit_samples(
    samples: Samples, repeat: np.ndarray | None, settings: Settings, progress: bool
) -> Fitted:
    rows, shape, names, groups, clips = samples
    repeat = None if repeat is None else without_outliers(rows, repeat)
    told, fitted = _told_by(rows, repeat, settings), None
    if clips and not in_order(rows, clips):
        warnings.warn(f"{UNORDERED}, so each is taken on its own", stacklevel=4)
    elif clips and not (fitted := fit_in_time(rows, shape, names, clips, told, progress)):
        warnings.warn(BY_ROWS, stacklevel=4)
    if not fitted:
        ids, clips = distinct_sample(rows), []
        sample, groups = settings.widened(rows[ids]), groups if groups is None else groups[ids]
        fitted = fit_rows(sample, shape, names, groups, told, progress)
    finer = [c for c in fitted.statistics.records if has_fractions(4 * rows[:, c])]
    fitted = fitted.noting(fractional=tuple(finer))
    if repeat is not None:
        verdict = measured_verdict(
            (rows, repeat), [clean(fitted, x, clips).values for x in (rows, repeat)]
        )
        fitted = _checked(replace(fitted, settings=settings), verdict, "repeat")
    elif not clips:
        fitted = _checked_on_halves(fitted, rows)
    return with_ratios(fitted, rows, clips)


def _fit_patches(
    pictures: np.ndarray, repeat: np.ndarray | None, settings: Settings, progress: bool
) -> Fitted:
    adjacent, by_channel = Patches(pictures.shape, 1), (-1, *(pictures.shape[3:] or [1]))
    pixels = pictures.reshape(by_channel)
    repeat = None if repeat is None else without_outliers(pixels, repeat.reshape(by_channel))
    told = _told_by(
        adjacent.of(pictures), repeat if repeat is None else adjacent.of(repeat), settings
    )
    fitted = replace(fit_pictures(pictures, told, progress), settings=settings)
    rows = (patches := Patches(pictures.shape, fitted.dilation)).of(pictures)
    if repeat is not None:
        denoised = (patches.merged(clean(fitted, x).values) for x in (rows, patches.of(repeat)))
        verdict = measured_verdict((pixels, repeat), [x.reshape(by_channel) for x in denoised])
        fitted = _checked(fitted, verdict, "repeat")
    return with_ratios(fitted, rows, [])


def _told_by(rows: np.ndarray, repeat: np.ndarray | None, settings: Settings) -> Settings:
    """With the pair's noise, unless the user gave one or the rows show one that grows."""
    if repeat is None:
        return settings
    rows, repeat = (x[sample_ids(len(x), LARGE_SAMPLE)].astype(float) for x in (rows, repeat))
    check_repeat(rows, repeat)
    if settings.noise != "auto":
        return settings
    if rows.shape[1] > FEW_COLUMNS:
        own = prepare(rows, settings, np.random.default_rng(settings.seed)).noise
        if own.kind.grows and own.smoothed.any():
            return settings.model_copy(update={"noise_kind": own.kind.key})
    return settings.model_copy(update={"noise": pair_noise(rows, repeat).tolist()})


def _checked_on_halves(fitted: Fitted, rows: np.ndarray) -> Fitted:
    """Counts hold their own repeat. Half of them is noisier, so it can only refute a gain."""
    rows, columns = (
        rows[sample_ids(len(rows), LARGE_SAMPLE)],
        fitted.by_column(fitted.noise.smoothed),
    )
    counts = np.nan_to_num(rows[:, columns])
    if (
        not (fitted.noise.kind.is_poisson and counts.size)
        or ((counts < 0) | (counts % 1 > 0)).any()
    ):
        return fitted
    first, second = binomial_halves(rows.astype(float), columns, fitted.settings.seed)
    told = Settings(latent_dim=None, noise_kind=fitted.noise.kind.key, seed=fitted.settings.seed)
    half = fit_rows(first, fitted.shape, None, None, told, progress=False, networks=False)
    verdict = measured_verdict((first, second), [clean(half, first).values])
    return (
        fitted.noting(check="halves") if verdict.share_left else _checked(fitted, verdict, "halves")
    )


def _checked(fitted: Fitted, verdict: Verdict, check: Check) -> Fitted:
    """A correction that is not measured to help is not made."""
    if not verdict.share_left:
        fitted = replace(fitted, noise=fitted.noise.only_in(np.zeros(1))).noting(gain=None)
    return fitted.noting(**verdict._asdict(), check=check)
