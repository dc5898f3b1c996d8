"""A model's correction, limited to about as far as noise can have moved the row."""

from typing import NamedTuple

import numpy as np

from mcae_jax.denoiser.inference.contract import Completed, Model

# In deviations. Noise moves one cell in 2,000 further.
LARGEST_MOVE = 3.5
# The normal score beyond which a row is too far off for noise; one row in 500 of noise alone is.
NORMAL_SCORE = 2.9


class Correction(NamedTuple):
    """`clean` has `shares` of the `whole` correction in each seen cell, and all of it elsewhere."""

    completed: Completed
    whole: np.ndarray
    clean: np.ndarray
    shares: np.ndarray


def correct(model: Model, known: np.ndarray, variances: np.ndarray | None) -> Correction:
    """For noise of these variances. With None, the correction has no limit."""
    values, seen, _ = completed = model.complete(known)
    whole = model.denoise(values, seen) - values
    if variances is None:
        return Correction(completed, whole, values + whole, np.ones(values.shape))
    sizes = np.sqrt(model.row_levels(values, seen))
    moves, shares = limited(whole / sizes, seen, variances, model.responses)
    return Correction(completed, whole, values + np.where(seen, moves * sizes, whole), shares)


def limited(
    corrections: np.ndarray, seen: np.ndarray, variances: np.ndarray, responses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The moves to make, and the share of its correction that each is before the cell's own limit.

    All is in the model's units, where the stages take the noise for 1 and it is `variances`. A
    correction is proportional to the variance (Tweedie). Of a large one, the share with the lowest
    risk is taken (James and Stein), and no cell moves far (Efron and Morris).
    """
    variances = variances.clip(max=1e50)  # Its square must not overflow.
    shares, removed = variances.clip(max=1), (1 - responses).clip(1e-3, 1)
    size = (corrections**2 * seen) @ shares**2
    useful = seen @ (variances * shares * removed)
    freedom = useful**2 / (seen @ ((variances * shares) ** 2 * removed)).clip(1e-300)
    useful, freedom = (part * redundancy(seen, responses) for part in (useful, freedom))
    # A quantile of χ², after Wilson and Hilferty.
    ninth = 2 / 9 / freedom.clip(1)
    usual = useful * (1 - ninth + NORMAL_SCORE * ninth**0.5) ** 3
    size = size.clip(1e-300)
    far = np.maximum(size, usual)
    scale = (useful + (usual - useful) * (usual / far) ** 2) / far
    # A row that the model explains better than expected can have more of its correction.
    scale = np.maximum(scale, useful * (1 - 2 / freedom.clip(2)) / np.maximum(size, useful / 1e12))
    shares, reach = np.minimum(scale[:, None] * shares, 1), LARGEST_MOVE * np.sqrt(variances)
    return (shares * corrections).clip(-reach, reach), shares


def redundancy(seen: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """With gaps, fewer cells check each other: about this share of the usual noise is removed."""
    removed = np.clip(1 - responses.mean(), 0.1, 1)
    return seen.mean(axis=1) ** (1 / removed - 1)
