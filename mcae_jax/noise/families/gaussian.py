"""Noise that is independent between cells and alike in all rows."""

from dataclasses import dataclass

import jax

from mcae_jax.noise.family import Family


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gaussian(Family):
    key, is_white = "gaussian", True

    def __str__(self) -> str:
        return "Gaussian"
