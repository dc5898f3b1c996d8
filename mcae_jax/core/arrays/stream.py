"""Rows that are read only when they are asked for."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mcae_jax.core.errors import InputError

# Beyond this, a shuffled order is computed place by place instead of stored.
MOST_STORED_PLACES = 2**22
SHUFFLE_ROUNDS = 6


class Stream:
    """Indexed like an array, by a slice or by row numbers. `read` takes a flat array of those."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], rows: int) -> None:
        first = read(np.zeros(1, int))
        self._read, self.shape, self.dtype = read, (rows, *first.shape[1:]), first.dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        ids = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        rows = self._read(ids.ravel()) if ids.size else np.empty(0, self.dtype)
        return rows.reshape(*ids.shape, *self.shape[1:])


def read_records(source: Any, ids: np.ndarray, feature: str | None = None) -> Any:
    """From a random-access source, as TFDS and Grain have. Each leaf starts with `ids.shape`."""
    numbers = ids.ravel().tolist()
    at_once = getattr(source, "__getitems__", None)
    records = at_once(numbers) if at_once else [source[number] for number in numbers]

    def stacked(path: tuple, *leaves: Any) -> np.ndarray:
        if len(shapes := {np.shape(leaf) for leaf in leaves}) > 1:
            raise InputError(
                f"record{jax.tree_util.keystr(path)} differs in shape, as {min(shapes)} and "
                f"{max(shapes)}; give a source whose records leave it out or pad it"
            )
        return np.stack(leaves).reshape(*ids.shape, *shapes.pop())

    return jax.tree.map_with_path(stacked, *(x[feature] if feature else x for x in records))


def shuffled(count: int, rng: np.random.Generator) -> np.ndarray | Stream:
    """The numbers below `count` in random order, in memory that does not grow past a bound."""
    if count <= MOST_STORED_PLACES:
        return rng.permutation(count)
    bits = -(-(count - 1).bit_length() // 2)
    keys = rng.integers(2**64, size=SHUFFLE_ROUNDS, dtype=np.uint64)

    def read(places: np.ndarray) -> np.ndarray:
        # The network permutes a larger range, so a number outside ours goes through it again.
        numbers, pending = places.astype(np.uint64), np.arange(len(places))
        while len(pending):
            numbers[pending] = _feistel(numbers[pending], bits, keys)
            pending = pending[numbers[pending] >= count]
        return numbers.astype(np.int64)

    return Stream(read, count)


def _feistel(numbers: np.ndarray, bits: int, keys: np.ndarray) -> np.ndarray:
    """A permutation of the numbers of twice `bits` bits. The multipliers are SplitMix64's."""
    left, right = numbers >> bits, numbers & (2**bits - 1)
    for key in keys:
        mixed = (right + key) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> 31)) * np.uint64(0x94D049BB133111EB)
        left, right = right, left ^ (mixed >> (64 - bits))
    return (left << bits) | right
