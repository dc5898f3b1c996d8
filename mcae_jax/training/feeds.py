"""Blocks of batches for the devices: from rows, by the seed and the step, or from an iterator."""

import itertools
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from mcae_jax.arrays.rows import Stream, read_records, shuffled
from mcae_jax.errors import InputError
from mcae_jax.parallel import Hosts

# gather(ids, steps) gives the batches of several steps. `ids` holds row numbers, one row of them
# for each of `steps`, and every leaf of the result starts with those two axes.
Gather = Callable[[np.ndarray, np.ndarray], Any]
MAX_STEPS_PER_CALL = 100
MAX_BYTES_PER_CALL = 32 * 2**20


@dataclass(frozen=True)
class Rounds:
    """Give this to `train` as its data.

    Checkpoints keep the parameters from the start of the round, so a run resumes exactly from
    the middle of one.

    Attributes:
        rows: the arrays that the rounds are made from, with samples as rows.
        steps: the length of a round.
        start: `start(number, params)` prepares a round, counted from 0. It must be deterministic.
        origin: stands for the rows in a checkpoint, if their last bits depend on the hardware.
    """

    rows: Any
    steps: int
    start: Callable[[int, Any], Gather]
    origin: str | None = None


def indexable(data: Any) -> Any:
    """Each leaf as a host array, which may be memory-mapped, unless it is a source of records."""
    return jax.tree.map(lambda leaf: leaf if _is_source(leaf) else np.asarray(leaf), data)


def count_rows(data: Any, name: str = "data") -> int:
    shapes = [(len(x),) if _is_source(x) else np.shape(x) for x in jax.tree.leaves(data)]
    lengths = {shape[:1] for shape in shapes}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ValueError(
            f"{name} must be arrays with the same, positive number of rows, not shapes {shapes[:5]}"
        )
    return lengths.pop()[0]


def rows_of(data: Any) -> Gather:
    def read(leaf: Any, ids: np.ndarray) -> Any:
        return leaf[ids] if isinstance(leaf, np.ndarray | Stream) else read_records(leaf, ids)

    return lambda ids, steps: jax.tree.map(lambda leaf: read(leaf, ids), data)


def steps_per_call(batch_bytes: int) -> int:
    return int(np.clip(MAX_BYTES_PER_CALL // max(batch_bytes, 1), 1, MAX_STEPS_PER_CALL))


def _is_source(leaf: Any) -> bool:
    return hasattr(leaf, "__getitem__") and not hasattr(leaf, "__array__")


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
        self._order = lru_cache(2)(lambda n: shuffled(rows, np.random.default_rng([*seed, n])))

    def steps_per_call(self, gather: Gather) -> int:
        one_row = gather(np.zeros((1, 1), int), np.zeros(1, int))
        return steps_per_call(self.size * sum(leaf.nbytes for leaf in jax.tree.leaves(one_row)))

    def take(self, gather: Gather, step: int, slots: int, shards: list[int] | None = None) -> Any:
        """The batches from `step` on, each leaf with shape (shards, slots, rows, ...).

        Only the rows of `shards` are read, by default all.
        """
        start, stop = step * self.size, (step + slots) * self.size
        pieces = [
            self._order(epoch)[max(start - epoch * self.rows, 0) : stop - epoch * self.rows]
            for epoch in range(start // self.rows, (stop - 1) // self.rows + 1)
        ]
        ids = np.concatenate(pieces).reshape(slots, self.shards, -1)[:, shards or slice(None)]
        batches = gather(ids.reshape(slots, -1), step + np.arange(slots))
        return jax.tree.map(lambda x: x.reshape(*ids.shape, *x.shape[2:]).swapaxes(0, 1), batches)


class Block(NamedTuple):
    """Each leaf has shape (shards, slots, rows, ...). The slots from `start` to `stop` are due."""

    batches: Any
    start: int
    stop: int


class End(NamedTuple):
    """There is no batch for this step, and if that is an error, `failure` is it."""

    failure: Exception | None = None


class Feed(Protocol):
    def take(self, step: int, stop: int) -> Block | End:
        """The batches from `step` on: at least one, and none for `stop` or later."""

    def close(self) -> None: ...


class RowFeed:
    """A block holds the batches of `slots` steps, for this process's `shards` alone."""

    def __init__(
        self, batches: Batches, gather: Gather, shards: list[int], most_slots: int, end: int
    ) -> None:
        self.slots, self._end = min(batches.steps_per_call(gather), most_slots), end
        self._read = lambda first: batches.take(gather, first, self.slots, shards)
        self._blocks: dict[int, Future] = {}
        self._reader = ThreadPoolExecutor(1)

    def take(self, step: int, stop: int) -> Block:
        first = step - step % self.slots
        self._blocks = {
            start: self._blocks.get(start) or self._reader.submit(self._read, start)
            for start in (first, first + self.slots)
            if start < self._end
        }
        return Block(self._blocks[first].result(), step - first, min(stop - first, self.slots))

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)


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
