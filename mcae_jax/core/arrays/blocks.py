"""Applies a function of rows to any number of them in bounded memory."""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike

BLOCK_ROWS = 256


def in_parts(
    function: Callable[[np.ndarray], ArrayLike], rows: np.ndarray, size: int, each: Callable = map
) -> np.ndarray:
    """Only the result is ever held whole. `each` maps a function over the later parts."""
    first = np.asarray(function(rows[:size]))
    result = np.empty((len(rows), *first.shape[1:]), first.dtype)
    result[:size] = first

    def fill(start: int) -> None:
        result[start : start + size] = function(rows[start : start + size])

    list(each(fill, range(size, len(rows), size)))
    return result


def in_blocks(
    function: Callable[[np.ndarray], ArrayLike], rows: np.ndarray, size: int = BLOCK_ROWS
) -> np.ndarray:
    """The last block is padded, so that a jitted `function` compiles once."""

    def padded(block: np.ndarray) -> np.ndarray:
        full = block[np.minimum(np.arange(size), len(block) - 1)]
        return np.asarray(function(full))[: len(block)]

    return in_parts(padded, rows, size)


def by_rows(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """A function that keeps the shape of independent rows, extended to stacks of such rows."""
    return lambda stack: function(stack.reshape(-1, stack.shape[-1])).reshape(stack.shape)
