"""The part of noisy rows that their principal axes show to be signal."""

import numpy as np

from mcae_jax.noise.axes import fit_axes
from mcae_jax.noise.spectral import SMALLEST_SHARE
from mcae_jax.objective.parts import Subspace

# This power of a Wiener filter's gains. The whole filter would flatten the manifold's weaker bends.
SHRINKAGE = 1 / 3


def signal_subspace(rows: np.ndarray, levels: np.ndarray, latent_dim: int) -> Subspace | None:
    noisy = (levels > 0) & (np.ptp(rows, axis=0) > 0)
    if noisy.sum() <= latent_dim:
        return None
    unit = np.where(noisy, np.maximum(levels, SMALLEST_SHARE * rows.std(axis=0)), 1)
    axes = fit_axes((rows / unit)[:, noisy])
    rank = min(max(axes.rank, latent_dim + 1), axes.vectors.shape[1])
    # Zeros up to a multiple of 32 let similar rows share compiled code.
    gains, vectors = np.zeros(width := rank + -rank % 32), np.zeros((len(noisy), width))
    gains[:rank] = np.where(axes.gains > 0, axes.gains**SHRINKAGE, 1)[:rank]
    vectors[noisy, :rank] = axes.vectors[:, :rank]
    return Subspace(unit, vectors, gains, noisy)


def noise_left(subspace: Subspace | None, levels: np.ndarray) -> float:
    """The summed variance of the targets' noise."""
    if subspace is None:
        return np.sum(levels**2)
    return subspace.unit**2 @ subspace.axes**2 @ subspace.gains**2
