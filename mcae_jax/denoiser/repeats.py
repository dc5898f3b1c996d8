"""A second measurement of the same things, which settles the noise and the verdict."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.stats import norm

from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.inference.folds import BLOCKS
from mcae_jax.denoiser.inference.outliers import JUMP_DEVIATIONS
from mcae_jax.denoiser.inference.verdict import Verdict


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
