"""Applies a function of rows to any number of them in bounded memory."""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike

BLOCK_ROWS = 256


def in_blocks(function: Callable[[np.ndarray], ArrayLike], rows: np.ndarray) -> np.ndarray:
    """The last block is padded, so that a jitted `function` compiles once."""
    results = []
    for start in range(0, len(rows), BLOCK_ROWS):
        block = rows[start : start + BLOCK_ROWS]
        padded = block[np.minimum(np.arange(BLOCK_ROWS), len(block) - 1)]
        results.append(np.asarray(function(padded))[: len(block)])
    return np.concatenate(results)
