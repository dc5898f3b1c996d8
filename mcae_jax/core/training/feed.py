"""Hands blocks of batches to the devices, and reads the next block meanwhile."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from mcae_jax.core.training.batches import Batches
from mcae_jax.core.training.rounds import Gather


class Feed:
    """A block holds the batches of `slots` steps, for this process's `shards` alone."""

    def __init__(
        self, batches: Batches, gather: Gather, shards: list[int], most_slots: int, end: int
    ) -> None:
        self.slots, self._end = min(batches.steps_per_call(gather), most_slots), end
        self._read = lambda first: batches.take(gather, first, self.slots, shards)
        self._blocks: dict[int, Future] = {}
        self._reader = ThreadPoolExecutor(1)

    def block_at(self, step: int) -> tuple[int, Any]:
        """The block's first step, and the block."""
        first = step - step % self.slots
        self._blocks = {
            start: self._blocks.get(start) or self._reader.submit(self._read, start)
            for start in (first, first + self.slots)
            if start < self._end
        }
        return first, self._blocks[first].result()

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
