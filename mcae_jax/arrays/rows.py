"""Samples as rows: their checks, streams of them, and functions applied in bounded memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from mcae_jax.errors import InputError

# Beyond this, a shuffled order is computed place by place instead of stored.
MOST_STORED_PLACES = 2**22
SHUFFLE_ROUNDS = 6
CHECKED_AT_ONCE = 4096
# A fit needs a row for each of four folds, and samples from more than it can use.
FEWEST_ROWS, MOST_ROWS = 4, 40_000
BLOCK_ROWS = 256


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


def check_rows(array: np.ndarray, source: str) -> None:
    check_layout(array, source)
    for start in range(0, len(array), CHECKED_AT_ONCE):
        block = array[start : start + CHECKED_AT_ONCE]
        checked_finite(block, np.arange(start, start + len(block)), source)


def check_layout(array: np.ndarray | Stream, source: object) -> None:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source} holds {array.dtype} values, not real numbers")
    if len(array.shape) < 2 or 0 in array.shape:
        raise InputError(
            f"{source} has shape {array.shape}; it needs one sample per row, as in (rows, columns)"
        )


def checked_finite(rows: np.ndarray, ids: np.ndarray, source: str) -> np.ndarray:
    """`ids` are the rows' numbers in the source."""
    if rows.dtype.kind == "f":
        with np.errstate(over="ignore"):
            finite = np.isfinite(rows.astype(np.float32, copy=False))
        if not finite.all():
            row, *cell = np.argwhere(~finite)[0].tolist()
            value = rows[(row, *cell)]
            what = "NaN" if np.isnan(value) else f"{value}, not finite in float32,"
            raise InputError(f"{source} holds {what} at index {[int(ids[row]), *cell]}")
    return rows


def unit_of(array: np.ndarray) -> float:
    """Bytes are taken for pixels and scaled to [0, 1]; other numbers keep their units."""
    return 255.0 if array.dtype == np.uint8 else 1.0


def as_float(array: np.ndarray) -> np.ndarray:
    """A float32 array comes back as it is, not as a copy."""
    rows = np.asarray(array, np.float32)
    return rows / unit_of(array) if array.dtype == np.uint8 else rows


def float_type(array: np.ndarray) -> type:
    """The type of an estimator's results."""
    return np.float32 if array.dtype == np.float32 else np.float64


def sample_ids(count: int, most: int) -> np.ndarray:
    """Up to `most` row numbers, in order. A stride could fall in step with a pattern."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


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
