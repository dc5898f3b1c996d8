"""The corruptions of the MCAE paper's A.4. Like the paper, they do not clip."""

from typing import Literal

import numpy as np

from mcae_jax.core.errors import InputError

NoiseKind = Literal["gaussian", "shot", "impulse"]


def add_noise(
    clean: np.ndarray, kind: NoiseKind, level: float, rng: np.random.Generator
) -> np.ndarray:
    """Adds `level` times a Gaussian, `level` times Poisson(value), or 1 with chance `level`."""
    if not level:
        return clean
    if kind == "gaussian":
        return clean + level * rng.standard_normal(clean.shape, np.float32)
    if kind == "impulse":
        return clean + (rng.random(clean.shape, np.float32) < level)
    if (clean < 0).any():
        raise InputError("shot noise needs intensities, but the data has negative values")
    return clean + level * rng.poisson(clean).astype(np.float32)
