"""A running sum that tells one sequence of batches from another, whatever their last bits."""

from functools import lru_cache
from typing import Any

import jax
import numpy as np

# Leaves are summed apart, or one in large units would hide the others.
SLOTS = 8
ROUNDING = 1e-5


class Tally:
    """A random projection of all the values, and their sum of squares.

    A change d moves the projection by about |d|, and rounding by a small share of the values' norm.
    """

    def __init__(self, step: int) -> None:
        self.step, self.sums = step, np.zeros((2, SLOTS))

    def add(self, batch: Any) -> None:
        weight = np.random.default_rng(self.step).normal()
        for index, leaf in enumerate(jax.tree.leaves(batch)):
            parts = np.stack([leaf.real, leaf.imag]) if np.iscomplexobj(leaf) else leaf
            values = parts.astype(np.float64, order="C").ravel()
            values[~np.isfinite(values)] = 0
            self.sums[:, index % SLOTS] += (
                weight * (values @ _direction(values.size)),
                values @ values,
            )
        self.step += 1


def same_tally(one: np.ndarray, other: np.ndarray) -> bool:
    return not (np.abs(one[0] - other[0]) > ROUNDING * np.sqrt(one[1])).any()


@lru_cache(SLOTS)
def _direction(size: int) -> np.ndarray:
    return np.random.default_rng([size, 1]).standard_normal(size, np.float32)
