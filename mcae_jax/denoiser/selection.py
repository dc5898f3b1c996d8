"""Chooses the fit that suits the samples, and checks its verdict against a second measurement."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.arrays.tables import distinct_sample
from mcae_jax.denoiser.cleaning import clean
from mcae_jax.denoiser.clips import Clip
from mcae_jax.denoiser.fit import fit_pictures, fit_rows
from mcae_jax.denoiser.fit_in_time import fit_in_time
from mcae_jax.denoiser.fitted import Check, Fitted
from mcae_jax.denoiser.inference.outliers import JUMP_DEVIATIONS
from mcae_jax.denoiser.inference.risk import BLOCKS
from mcae_jax.denoiser.inference.verdict import Verdict
from mcae_jax.denoiser.marks import Marks
from mcae_jax.denoiser.new_data import with_ratios
from mcae_jax.denoiser.order import UNORDERED, in_order
from mcae_jax.denoiser.prepare import prepare
from mcae_jax.denoiser.settings import Settings
from mcae_jax.errors import InputError
from mcae_jax.files.patches import PATCH_SIDE, Patches
from mcae_jax.noise.axes import LARGE_SAMPLE
from mcae_jax.noise.columns import has_fractions
from mcae_jax.noise.local import FEW_COLUMNS

BY_ROWS = "this kind of data or of noise is cleaned row by row, not in time"


def without_outliers(given: np.ndarray, repeat: np.ndarray) -> np.ndarray:
    """The repeat, with gaps where either measurement has an error far beyond their noise."""
    apart = np.ma.masked_invalid(given - repeat.astype(float))
    apart = np.abs(apart - np.ma.median(apart, axis=0))
    # Most differences of sparse counts are 0.
    deviations = np.ma.median(np.ma.masked_equal(apart, 0), axis=0) / norm.ppf(3 / 4)
    return np.where(np.ma.filled(apart > JUMP_DEVIATIONS * deviations, False), np.nan, repeat)


def check_repeat(given: np.ndarray, repeat: np.ndarray) -> None:
    """Both are flat rows of one shape."""
    pair = np.ma.masked_invalid([given + 0.0 * repeat, repeat + 0.0 * given])
    if (pair.count(axis=1) < 2).any():
        raise InputError("the repeat and the input must both have values in every column")
    centred = pair - pair.mean(axis=1, keepdims=True)
    correlations = np.mean(centred[0] * centred[1], axis=0) / centred.std(axis=1).prod(axis=0)
    if not correlations.count() or correlations.min() > 1 - 1e-12:
        raise InputError("the repeat is a copy of the input; it must be a second measurement")
    # Sparse counts share little, but over all columns far more than chance gives.
    if correlations.mean() < 2 / np.sqrt(len(given) * np.sqrt(correlations.count())):
        raise InputError(
            "the repeat is unrelated to the input; it must measure the same things, in order"
        )


def pair_noise(given: np.ndarray, repeat: np.ndarray) -> np.ndarray:
    """Each column's deviation of noise, if both have as much. A constant offset is no noise."""
    return np.nanstd(given - repeat, axis=0) / 2**0.5


def measured_verdict(pair: Sequence[np.ndarray], denoised: Sequence[np.ndarray]) -> Verdict:
    """From the input and its repeat, and the first of them denoised, or both if their noise may
    differ in size.

    ‖denoised − repeat‖² − ‖given − repeat‖² is the change of the error, as the repeat's noise
    cancels. By Stein's lemma, how far each correction follows the pair's difference shows how much
    of it is that measurement's own noise. Each column counts in units of its noise.
    """
    noise = pair_noise(*pair)
    noise = np.where(noise > 0, noise, np.nan)
    moves = [(after - before) / noise for before, after in zip(pair, denoised, strict=False)]
    apart = (pair[0] - pair[1]) / noise
    with warnings.catch_warnings(action="ignore"):  # A column without noise has no values here.
        apart = apart - np.nanmean(apart, axis=0)
    follows = [-moves[0] * apart, (moves[1] if len(moves) > 1 else -moves[0]) * apart]
    parts = [(moves[0] + apart) ** 2 - apart**2, apart**2, *follows]
    by_row = np.transpose([np.nansum(part, axis=1) for part in parts])
    # Neighbouring rows may share their noise, so the jackknife leaves out whole blocks.
    blocks = np.array([block.sum(axis=0) for block in np.array_split(by_row, BLOCKS)])
    change, size, own, other = (blocks.sum(axis=0) - blocks).T
    if (own <= 0).any():
        return Verdict()
    left = 1 + change / size * (1 + other.clip(0) / own)
    least, most = left.mean() + np.array([-2, 2]) * np.sqrt((BLOCKS - 1) * left.var())
    return Verdict.between(max(least, 0) ** 0.5, most**0.5) if most > 0 else Verdict()


def binomial_halves(counts: np.ndarray, columns: np.ndarray, seed: int) -> np.ndarray:
    """Two independent halves of Poisson counts (Batson et al. 2019). Other columns are in both."""
    halves, own = np.stack([counts, counts]), counts[:, columns]
    first = np.random.default_rng(seed).binomial(np.nan_to_num(own).astype(int), 1 / 2) + 0 * own
    halves[0][:, columns], halves[1][:, columns] = first, own - first
    return halves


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
    given, shape, names, groups, clips = samples
    marks = Marks.of(given, settings.bounds, int(bool(clips))) if settings.noisy else Marks()
    rows = marks.as_gaps(given)
    repeat = None if repeat is None else without_outliers(rows, marks.as_gaps(repeat))
    assumed, fitted = _with_noise_from(rows, repeat, settings), None
    if clips and not in_order(rows, clips):
        warnings.warn(f"{UNORDERED}, so each is taken on its own", stacklevel=3)
    elif clips and not (fitted := fit_in_time(rows, shape, names, clips, assumed, progress)):
        warnings.warn(BY_ROWS, stacklevel=3)
    if not fitted:
        ids, clips = distinct_sample(rows), []
        sample, groups = settings.widened(rows[ids]), groups if groups is None else groups[ids]
        fitted = fit_rows(sample, shape, names, groups, assumed, progress)
    finer = [c for c in fitted.statistics.records if has_fractions(4 * rows[:, c])]
    fitted = fitted.with_statistics(fractional=tuple(finer))
    if repeat is not None:
        denoised = [clean(fitted, x, clips).values for x in (rows, repeat)]
        verdict = measured_verdict((rows, repeat), denoised)
        fitted = _checked(replace(fitted, settings=settings), verdict, "repeat")
    elif not clips:
        fitted = _checked_on_halves(fitted, rows)
    fitted = _with_marks(with_ratios(fitted, rows, clips), marks, given)
    return replace(fitted, saved_marks=marks.of_no_single_row(given))


def fit_patches(
    given: np.ndarray, repeat: np.ndarray | None, settings: Settings, progress: bool
) -> Fitted:
    grid = given.reshape(*given.shape[:3], -1)
    marks = Marks.of(grid, settings.bounds, ordered=2) if settings.noisy else Marks()
    pictures, by_channel = marks.as_gaps(grid).reshape(given.shape), (-1, grid.shape[-1])
    adjacent, pixels = Patches(pictures.shape, 1), pictures.reshape(by_channel)
    if repeat is not None:
        repeat = without_outliers(pixels, marks.as_gaps(repeat.reshape(by_channel)))
    assumed = _with_noise_from(
        adjacent.of(pictures), repeat if repeat is None else adjacent.of(repeat), settings
    )
    fitted = replace(fit_pictures(pictures, assumed, progress), settings=settings)
    rows = (patches := Patches(pictures.shape, fitted.dilation)).of(pictures)
    if repeat is not None:
        denoised = (patches.merged(clean(fitted, x).values) for x in (rows, patches.of(repeat)))
        verdict = measured_verdict((pixels, repeat), [x.reshape(by_channel) for x in denoised])
        fitted = _checked(fitted, verdict, "repeat")
    marks = marks.tiled(grid.shape[-1], PATCH_SIDE**2)
    return _with_marks(with_ratios(fitted, rows, []), marks, given)


def _with_marks(fitted: Fitted, marks: Marks, given: np.ndarray) -> Fitted:
    """The fit has counted the hidden ones among its gaps."""
    gaps = min(fitted.statistics.gaps, int(np.isnan(given).sum()))
    return replace(fitted, marks=marks, saved_marks=marks).with_statistics(gaps=gaps)


def _with_noise_from(rows: np.ndarray, repeat: np.ndarray | None, settings: Settings) -> Settings:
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
    rows = rows[sample_ids(len(rows), LARGE_SAMPLE)]
    columns = fitted.by_column(fitted.noise.smoothed)
    counts = np.nan_to_num(rows[:, columns])
    is_poisson = fitted.noise.kind.is_poisson and counts.size
    if not is_poisson or ((counts < 0) | (counts % 1 > 0)).any():
        return fitted
    first, second = binomial_halves(rows.astype(float), columns, fitted.settings.seed)
    assumed = Settings(latent_dim=None, noise_kind=fitted.noise.kind.key, seed=fitted.settings.seed)
    half = fit_rows(first, fitted.shape, None, None, assumed, progress=False, networks=False)
    verdict = measured_verdict((first, second), [clean(half, first).values])
    if verdict.share_left:
        return fitted.with_statistics(check="halves")
    return _checked(fitted, verdict, "halves")


def _checked(fitted: Fitted, verdict: Verdict, check: Check) -> Fitted:
    """A correction that is not measured to help is not made."""
    if not verdict.share_left:
        fitted = replace(fitted, noise=fitted.noise.only_in(np.zeros(1))).with_statistics(gain=None)
    return fitted.with_statistics(**verdict._asdict(), check=check)
