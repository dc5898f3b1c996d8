"""Applies a function of rows to any number of them in bounded memory."""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike

BLOCK_ROWS = 256


def in_blocks(
    function: Callable[[np.ndarray], ArrayLike], rows: np.ndarray, size: int = BLOCK_ROWS
) -> np.ndarray:
    """The last block is padded, so that a jitted `function` compiles once."""
    results = []
    for start in range(0, len(rows), size):
        block = rows[start : start + size]
        padded = block[np.minimum(np.arange(size), len(block) - 1)]
        results.append(np.asarray(function(padded))[: len(block)])
    return np.concatenate(results)
