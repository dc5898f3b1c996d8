"""Whether a call of `train` has the data, loss and optimizer of the run that its folder holds."""

import itertools
import mmap
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.errors import InputError
from mcae_jax.losses.terms import at_step
from mcae_jax.parallel import Hosts
from mcae_jax.storage.checkpoints import Checkpoint
from mcae_jax.storage.leaves import fingerprint
from mcae_jax.training.devices import AXIS, first_replica
from mcae_jax.training.feeds import (
    MAX_BYTES_PER_CALL,
    Batches,
    Feed,
    IteratorFeed,
    RowFeed,
    count_rows,
    rows_of,
)
from mcae_jax.training.state import check_trainable, model_of, untrained_leaves
from mcae_jax.training.step import check_result, optimizer_update

# Leaves are summed apart, or one in large units would hide the others.
SLOTS = 8
TALLY_ROUNDING = 1e-5
SPACED_ROWS, SAMPLED_ROWS = 100, 2000
MOST_BYTES_FROM_DISK = 256 * 2**20
# The relative change that other hardware may make, in float32 and in shorter types.
ROUNDING, SHORT_ROUNDING = 1e-5, 1e-2
SHORT_TYPE = re.compile(r"[<x](b?f16|f8E\w+)>")
PERTURBATIONS = 4
Shapes = list[list[int]]


class Tally:
    """A random projection of all the values, and their sum of squares.

    A change d moves the projection by about |d|, and rounding by a small share of the values' norm.
    """

    def __init__(self, step: int) -> None:
        self.step, self.sums = step, np.zeros((2, SLOTS))

    def add(self, batch: Any) -> None:
        weight = np.random.default_rng(self.step).normal()
        for index, leaf in enumerate(jax.tree.leaves(batch)):
            parts = np.stack([leaf.real, leaf.imag]) if np.iscomplexobj(leaf) else leaf
            values = parts.astype(np.float64, order="C").ravel()
            values[~np.isfinite(values)] = 0
            projection = weight * (values @ _direction(values.size))
            self.sums[:, index % SLOTS] += projection, values @ values
        self.step += 1


def same_tally(one: np.ndarray, other: np.ndarray) -> bool:
    return not (np.abs(one[0] - other[0]) > TALLY_ROUNDING * np.sqrt(one[1])).any()


@lru_cache(SLOTS)
def _direction(size: int) -> np.ndarray:
    return np.random.default_rng([size, 1]).standard_normal(size, np.float32)


def row_identity(data: Any, origin: str | None) -> dict[str, Any]:
    """Of evenly spaced rows, which all formats have, of a random sample, and of every row.

    The last is None if that would read much from a disk. `origin` stands for all three.
    """
    count, leaves = count_rows(data), jax.tree.leaves(data)
    if origin:
        return {"data set": [count, origin]}

    def read(ids: np.ndarray) -> list[np.ndarray]:
        return jax.tree.leaves(rows_of(data)(ids[None], np.zeros(1, int)))

    row_bytes = max(sum(leaf.nbytes for leaf in read(np.zeros(1, int))), 1)

    def of_rows(ids: np.ndarray) -> str:
        size = max(MAX_BYTES_PER_CALL // row_bytes, 1)
        blocks = (read(ids[start : start + size]) for start in range(0, len(ids), size))
        return fingerprint(np.array([fingerprint(*block) for block in blocks]))

    are_arrays = all(isinstance(leaf, np.ndarray) for leaf in leaves)
    is_cheap = are_arrays and sum(x.nbytes for x in leaves if _is_mapped(x)) <= MOST_BYTES_FROM_DISK
    sampled = np.clip(MOST_BYTES_FROM_DISK // row_bytes, 1, SAMPLED_ROWS)
    return {
        "data set": [count, fingerprint(*read(np.arange(0, count, -(-count // SPACED_ROWS))))],
        "data set, sampled": of_rows(sample_ids(count, int(sampled))),
        "data set, whole": of_rows(np.arange(count)) if is_cheap else None,
    }


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


class Probe:
    """Measures on one device, so that the number of devices plays no part.

    The loss is taken at the state's step and at step 0, where a lazy penalty always runs. The
    optimizer is measured by its first update on a parabola, which a longer schedule leaves alone.
    """

    def __init__(
        self, loss: Callable[..., tuple], optimizer: optax.GradientTransformation, device: Any
    ) -> None:
        def measure(state: Any, batch: Any, step: Array) -> dict[str, Array]:
            check_trainable(state.params)
            model = model_of(state)
            with jax.default_matmul_precision("highest"):
                result = at_step(loss, step)(*model, batch, state.key)
                check_result(result, list(model[1:]))
                return {"loss": result[0], "optimizer": _first_update(optimizer, state.params)}

        self._measure = jax.pmap(measure, AXIS, in_axes=(None, 0, None), devices=[device])

    def values(self, state: Any, batch: Any) -> dict[str, list[float]]:
        found = [self._measure(*_arguments(state, batch, step)) for step in (0, int(state.step))]
        return {name: [np.asarray(own[name]).item() for own in found] for name in found[0]}

    def changed(self, state: Any, batch: Any, saved: dict[str, list[float]]) -> list[str]:
        """The names of the values that differ from the saved ones by more than rounding.

        Near its minimum a loss may be all rounding. What a small relative change of the parameters
        does to it is therefore allowed as well.
        """
        found = self.values(state, batch)
        if found == saved:
            return []
        program = self._measure.lower(*_arguments(state, batch, 0)).as_text()
        rounding = SHORT_ROUNDING if SHORT_TYPE.search(program) else ROUNDING
        random = np.random.default_rng(0)
        near = [
            self.values(_perturbed(state, rounding, random), batch) for _ in range(PERTURBATIONS)
        ]

        def is_same(name: str) -> bool:
            with np.errstate(invalid="ignore"):
                spread = np.abs(np.subtract([own[name] for own in near], found[name])).max(axis=0)
            allowed = 2 * np.nan_to_num(spread, posinf=0)
            return np.allclose(found[name], saved[name], 2 * rounding, allowed, equal_nan=True)

        return [name for name in saved if not is_same(name)]


def _arguments(state: Any, batch: Any, step: int) -> tuple:
    def local(leaf: Any) -> Any:
        return leaf if getattr(leaf, "is_fully_addressable", True) else first_replica(leaf)

    return jax.tree.map(local, state), jax.tree.map(lambda leaf: leaf[None], batch), np.int32(step)


def _first_update(optimizer: optax.GradientTransformation, params: Any) -> Array:
    def parabola(at: Any) -> Array:
        return optax.tree.norm(jax.tree.map(lambda leaf: leaf - np.pi, at), squared=True)

    trained = untrained_leaves(params).removed_from(params)
    value, grad = jax.value_and_grad(parabola)(trained)
    updates, _ = optimizer_update(
        optimizer, optimizer.init(trained), trained, value, grad, parabola
    )
    return jnp.asarray(optax.tree.norm(updates))


def _perturbed(state: Any, share: float, random: np.random.Generator) -> Any:
    def perturb(leaf: Array) -> np.ndarray:
        factors = 1 + share * random.uniform(-1, 1, leaf.shape)
        return np.asarray(np.asarray(leaf) * factors).astype(leaf.dtype)

    untrained = untrained_leaves(state.params)
    trained = jax.tree.map(perturb, untrained.removed_from(state.params))
    return state._replace(params=untrained.put_into(trained))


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


@dataclass
class SameRun:
    """Compares whatever the checkpoint has noted, which for older formats is less.

    Attributes:
        setup: what must be equal, unless it is None. A comma in a name starts a detail.
        probe: None if the run's config stands for the loss and the optimizer.
    """

    setup: dict[str, Any]
    source: Source
    probe: Probe | None
    hosts: Hosts
    _batch: Any = None

    def notes(self, state: Any) -> dict[str, Any]:
        notes = {"setup": self.setup, "batches": self.source.notes()}
        if self.probe and self._batch is None:
            self._batch = self.source.fixed_batch()
        if self.probe and self._batch is not None:
            values = self.probe.values(state, self._batch)
            notes["probe"] = {"shapes": _shapes(self._batch), "values": values}
        return notes

    def check_setup(self, saved: Checkpoint) -> None:
        for name, value in saved.notes.get("setup", {}).items():
            if None not in (value, self.setup.get(name)) and self.setup[name] != value:
                raise _refusal(saved, name.partition(",")[0])

    def check(self, saved: Checkpoint, state: Any) -> None:
        """`state` is the saved one. Every process calls it, and they fail together."""
        if not self.source.resume(saved.step, saved.notes.get("batches", {})):
            raise InputError(
                f"{saved.folder} holds a run with another data set: the iterator's batches before "
                f"step {saved.step:,} are not those that it trained on. Use a new folder, or pass "
                "the state from restore_state to go on with these batches"
            )
        if self.probe and (noted := saved.notes.get("probe")):
            # All measure, since GPUs compile together. The saved values are the first process's.
            changed, names = self._changed(self.probe, state, noted), list(noted["values"])
            verdicts = self.hosts.gather(*(name in changed for name in names))[0]
            if verdicts.any():
                raise _refusal(saved, " and ".join(itertools.compress(names, verdicts)))

    def _changed(self, probe: Probe, state: Any, noted: dict[str, Any]) -> list[str]:
        if (batch := self.source.fixed_batch(noted["shapes"])) is None:
            return []
        try:
            return probe.changed(state, batch, noted["values"])
        except (TypeError, ValueError):
            if _shapes(self.source.fixed_batch()) == noted["shapes"]:
                raise
            return []  # The loss takes batches of one size, and a device's share has changed.


def _shapes(batch: Any) -> Shapes:
    return [list(leaf.shape) for leaf in jax.tree.leaves(batch)]


def _refusal(saved: Checkpoint, what: str) -> InputError:
    return InputError(
        f"{saved.folder} holds a run with another {what}; use a new folder, and to go on from this "
        "run, start there with the state from restore_state"
    )
