"""A run's data: rows, or an iterator. Each opens the feed, and shows a resumed run what it is."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.parallel.hosts import Hosts
from mcae_jax.core.training.batches import Batches
from mcae_jax.core.training.feed import Feed, RowFeed
from mcae_jax.core.training.iterator_feed import IteratorFeed
from mcae_jax.core.training.tally import Tally, same_tally

Shapes = list[list[int]]


class Source(Protocol):
    def open_feed(self, data: Any, step: int, end: int) -> Feed: ...

    def fixed_batch(self, shapes: Shapes | None = None) -> Any:
        """The same in every call of `train`, or None. By default as large as one device's batch."""

    def notes(self) -> dict[str, Any]:
        """What a checkpoint keeps of the batches so far. Every process calls it."""

    def resume(self, step: int, notes: dict[str, Any]) -> bool:
        """Whether the batches before `step` are those of the notes, as far as can be told."""


@dataclass
class RowSource:
    """The run's setup has the rows' fingerprints, so there is nothing to note."""

    data: Any
    batches: Batches
    shards: list[int]
    most_slots: int

    def open_feed(self, data: Any, step: int, end: int) -> Feed:
        return RowFeed(self.batches, data, self.shards, self.most_slots, end)

    def fixed_batch(self, shapes: Shapes | None = None) -> Any:
        count = shapes[0][0] if shapes else self.batches.size // self.batches.shards
        ids = np.linspace(0, self.batches.rows - 1, count).astype(int)
        return jax.tree.map(lambda leaf: leaf[0], self.data(ids[None], np.zeros(1, int)))

    def notes(self) -> dict[str, Any]:
        return {}

    def resume(self, step: int, notes: dict[str, Any]) -> bool:
        return True


@dataclass
class IteratorSource:
    """The batches of `steps`. Its notes cover those from `_since` on, in all processes."""

    data: Any
    steps: range
    shards: int
    most_slots: int
    hosts: Hosts
    _feed: IteratorFeed | None = None
    _is_needed: bool = True
    _earlier: Any = 0  # The sums of earlier calls.
    _since: int = field(init=False)
    _tally: Tally = field(init=False)

    def __post_init__(self) -> None:
        self._since, self._tally = self.steps.start, Tally(self.steps.start)

    def open_feed(self, data: Any, step: int, end: int) -> IteratorFeed:
        if self._feed is None:
            skip, count = step - self.steps.start, self._tally.add
            self._feed = IteratorFeed(data, skip, self.shards, self.most_slots, self.hosts, count)
        return self._feed

    def fixed_batch(self, shapes: Shapes | None = None) -> Any:
        """Made up in the form of the batches, since those trained on need not come again."""
        if not self._is_needed:
            return None
        like = self.open_feed(self.data, self.steps.start, 0).example()
        leaves, structure = jax.tree.flatten(like)
        shapes = shapes or [[-(-len(x) // self.shards), *x.shape[1:]] for x in leaves]
        if like is None or len(shapes) != len(leaves):
            return None
        random = np.random.default_rng(0)

        def made_up(leaf: np.ndarray, shape: list[int]) -> np.ndarray:
            values = random.uniform(size=shape)
            return (values > 0.5 if leaf.dtype.kind in "biu" else values).astype(leaf.dtype)

        return jax.tree.unflatten(structure, map(made_up, leaves, shapes))

    def notes(self) -> dict[str, Any]:
        sums = self.hosts.gather(*self._tally.sums.flat)
        total = self._earlier + sums.sum(axis=0).reshape(2, -1)
        return {"since": self._since, "processes": len(sums), "sums": total.tolist()}

    def resume(self, step: int, notes: dict[str, Any]) -> bool:
        # A run beyond this call's end may have gone on with other iterators, such as one an epoch.
        self._is_needed = bool(self.steps) and step <= self.steps.stop
        if step < self.steps.start or not self._is_needed:
            return True
        failure = self.open_feed(self.data, step, 0).failure
        if self.hosts.gather(failure is not None).any():
            raise failure or InputError("another process got no batch; its output says why")
        own = self.notes()
        if notes.get("processes") != own["processes"]:  # Each would get another share.
            return True
        self._earlier, self._since = np.array(notes["sums"]), notes["since"]
        self._tally.sums[:] = 0
        return own["since"] != self._since or same_tally(self._earlier, np.array(own["sums"]))
