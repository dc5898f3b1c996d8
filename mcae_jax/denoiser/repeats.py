"""A second measurement of the same things, which settles the noise and the verdict."""

import warnings

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.inference.folds import BLOCKS
from mcae_jax.denoiser.inference.verdict import Verdict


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


def measured_verdict(given: np.ndarray, denoised: np.ndarray, repeat: np.ndarray) -> Verdict:
    """‖denoised − repeat‖² − ‖given − repeat‖² is the change of the error, as the repeat's noise
    cancels. Each column counts in units of its noise, and the range is two standard errors wide.
    """
    noise = pair_noise(given, repeat)
    moves, apart = (
        (x / np.where(noise > 0, noise, np.nan)) for x in (denoised - given, given - repeat)
    )
    with warnings.catch_warnings(action="ignore"):  # A column without noise has no values here.
        apart = apart - np.nanmean(apart, axis=0)
    parts = np.nansum([moves**2 + 2 * moves * apart, apart**2 / 2], axis=2)
    # Neighbouring rows may share their noise, so the standard error is that between blocks.
    changes, sizes = np.transpose([b.sum(axis=1) for b in np.array_split(parts, BLOCKS, axis=1)])
    ratio = changes.sum() / sizes.sum()
    error = np.sqrt(np.sum((changes - ratio * sizes) ** 2)) / sizes.sum()
    least, most = np.clip([1 + ratio - 2 * error, 1 + ratio + 2 * error], 0, None)
    return Verdict.between(least**0.5, most**0.5)


def binomial_halves(counts: np.ndarray, columns: np.ndarray, seed: int) -> np.ndarray:
    """Two independent halves of Poisson counts (Batson et al. 2019). Other columns are in both."""
    halves, own = np.stack([counts, counts]), counts[:, columns]
    first = np.random.default_rng(seed).binomial(np.nan_to_num(own).astype(int), 1 / 2) + 0 * own
    halves[0][:, columns], halves[1][:, columns] = first, own - first
    return halves
