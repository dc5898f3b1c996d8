"""Hands the batches of a user's iterator to the devices."""

import itertools
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.parallel.hosts import Hosts
from mcae_jax.core.training.batches import count_rows, steps_per_call
from mcae_jax.core.training.feed import Block, End


def yields_batches(data: Any) -> bool:
    """Arrays, their containers and random-access sources are iterable too, but hold rows."""
    has_rows = hasattr(data, "__array__") or (
        hasattr(data, "__getitem__") and hasattr(data, "__len__")
    )
    return isinstance(data, Iterable) and jax.tree_util.all_leaves([data]) and not has_rows


class IteratorFeed:
    """Reads no batch beyond the steps asked for, so the caller can go on with the same iterator.

    Args:
        data: this process's batches.
        skip: how many of them a resumed run has already trained on.
        shards: the number of this process's devices.
        on_use: gets each batch that is skipped or handed out, in order.
    """

    def __init__(
        self,
        data: Iterable,
        skip: int,
        shards: int,
        most_slots: int,
        hosts: Hosts,
        on_use: Callable[[Any], None] = lambda batch: None,
    ) -> None:
        self._shards, self._most_slots, self._hosts = shards, most_slots, hosts
        self._waiting: list[Any] = []
        self._end: End | None = None
        self._example: Any = None
        self._count, self._on_use = 0, on_use
        try:
            self._batches = iter(data)
            for batch in itertools.islice(self._batches, skip):
                self._count += 1
                on_use(copy := _copied(batch, self._count))
                self._example = copy if self._example is None else self._example
            if self._count < skip:
                raise InputError(
                    f"data ended after {self._count} batches, but the resumed run has to skip "
                    f"{skip}; give an iterator that starts at the step of the state that you pass"
                )
        except Exception as error:
            self._end = End(error)

    @property
    def failure(self) -> Exception | None:
        return self._end.failure if self._end else None

    def example(self) -> Any:
        """The iterator's first batch, or None if it has none. Ask before the first `take`."""
        if self._example is None and self._wait_for(0):
            self._example = self._waiting[0]
        return self._example

    def take(self, step: int, stop: int) -> Block | End:
        """Batches of one shape. Every process gets as many, or all get an `End`."""
        ready = self._ready(stop - step)
        failure = None if ready else self.failure
        rows, layout = _shape_of(ready[0]) if ready else (0, "")
        own = len(ready), failure is not None, rows, zlib.crc32(layout.encode())
        counts, failed, all_rows, layouts = self._hosts.gather(*own).astype(np.int64).T
        if failed.any():
            other = InputError(f"process {failed.argmax()} got no batch; its output says why")
            return End(failure or other)
        if not (count := int(counts.min())):
            return End()
        if (layouts != layouts[0]).any():
            cause = f"the processes' batches for step {step + 1} differ in more than their rows"
            return End(InputError(f"{cause}; here it is {layout}"))
        return self._next_block(ready[:count], rows, -(-int(all_rows.max()) // self._shards))

    def close(self) -> None:
        """The iterator stays open, since it is the caller's."""

    def _ready(self, most: int) -> list[Any]:
        """The next batches, up to the first of another shape."""
        if not self._wait_for(0):
            return []
        first, shape = self._waiting[0], _shape_of(self._waiting[0])
        count, most = 1, min(most, steps_per_call(_bytes_of(first)))
        while count < most and self._wait_for(count) and _shape_of(self._waiting[count]) == shape:
            count += 1
        return self._waiting[:count]

    def _wait_for(self, index: int) -> bool:
        """A failure is held back until the batches before it have been trained on."""
        if index == len(self._waiting) and not self._end:
            try:
                self._waiting.append(_copied(next(self._batches), self._count + 1))
                self._count += 1
            except StopIteration:
                self._end = End(None if self._count else InputError("data yields no batches"))
            except Exception as error:
                self._end = End(error)
        return index < len(self._waiting)

    def _next_block(self, batches: list[Any], rows: int, rows_per_shard: int) -> Block:
        """Rows are repeated to fill the shards. Unused slots keep the compiled shape."""
        ids = np.resize(np.arange(rows), (self._shards, rows_per_shard))
        slots = min(steps_per_call(_bytes_of(batches[0]) // rows * ids.size), self._most_slots)
        batches = batches[:slots]
        del self._waiting[: len(batches)]
        for batch in batches:
            self._on_use(batch)

        def stacked(*leaves: np.ndarray) -> np.ndarray:
            shape = self._shards, slots, rows_per_shard, *leaves[0].shape[1:]
            block = np.zeros(shape, leaves[0].dtype)
            for slot, leaf in enumerate(leaves):
                block[:, slot] = leaf[ids]
            return block

        return Block(jax.tree.map(stacked, *batches), 0, len(batches))


def _copied(batch: Any, number: int) -> Any:
    """A loader may write its next batch into the same memory."""
    batch = jax.tree.map(np.array, batch)
    for path, leaf in jax.tree.leaves_with_path(batch):
        if leaf.dtype.kind in "OSUTMm":
            raise InputError(
                f"batch {number} holds {leaf.dtype} values in batch{jax.tree_util.keystr(path)}; "
                "yield only numbers"
            )
    count_rows(batch, f"batch {number}")
    return batch


def _shape_of(batch: Any) -> tuple[int, str]:
    """The number of rows, and the structure, shapes and types of one."""
    leaves, structure = jax.tree.flatten(batch)
    return len(leaves[0]), f"{structure} of {[(x.dtype.name, x.shape[1:]) for x in leaves]}"


def _bytes_of(batch: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(batch))
