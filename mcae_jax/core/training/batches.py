"""Batches as a pure function of the seed and the step number."""

from functools import lru_cache
from typing import Any

import jax
import numpy as np

from mcae_jax.core.training.rounds import Gather

MAX_STEPS_PER_CALL = 100
MAX_BYTES_PER_CALL = 32 * 2**20


def count_rows(data: Any) -> int:
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(data)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(data)]
        raise ValueError(
            f"data must be arrays with the same, positive number of rows, not shapes {shapes[:5]}"
        )
    return lengths.pop()[0]


def rows_of(data: Any) -> Gather:
    return lambda ids, steps: jax.tree.map(lambda leaf: leaf[ids], data)


class Batches:
    """Cuts one endless sequence of shuffled epochs into batches, and those into equal shards.

    Every row comes exactly once per epoch. The batch size is rounded down to a multiple of the
    shards, and rows left over at the end of an epoch open the next batch.
    """

    def __init__(self, rows: int, batch_size: int, max_shards: int, key: jax.Array) -> None:
        batch_size = min(batch_size, rows)
        self.rows = rows
        self.shards = min(max_shards, batch_size)
        self.size = batch_size - batch_size % self.shards
        seed = np.asarray(jax.random.key_data(key)).tolist()
        self._order = lru_cache(2)(lambda n: np.random.default_rng([*seed, n]).permutation(rows))

    def steps_per_call(self, gather: Gather) -> int:
        one_row = gather(np.zeros((1, 1), int), np.zeros(1, int))
        batch_bytes = self.size * sum(leaf.nbytes for leaf in jax.tree.leaves(one_row))
        return int(np.clip(MAX_BYTES_PER_CALL // max(batch_bytes, 1), 1, MAX_STEPS_PER_CALL))

    def take(self, gather: Gather, step: int, slots: int) -> Any:
        """The batches from `step` on, each leaf with shape (shards, slots, rows, ...)."""
        start, stop = step * self.size, (step + slots) * self.size
        pieces = [
            self._order(epoch)[max(start - epoch * self.rows, 0) : stop - epoch * self.rows]
            for epoch in range(start // self.rows, (stop - 1) // self.rows + 1)
        ]
        batches = gather(np.concatenate(pieces).reshape(slots, -1), step + np.arange(slots))
        shape = slots, self.shards, self.size // self.shards
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[2:]).swapaxes(0, 1), batches)
