"""Whether a call of `train` goes on with the run that its folder holds."""

import itertools
from dataclasses import dataclass
from typing import Any

import jax

from mcae_jax.core.errors import InputError
from mcae_jax.core.parallel.hosts import Hosts
from mcae_jax.core.storage.checkpoints import Checkpoint
from mcae_jax.core.training.probe import Probe
from mcae_jax.core.training.sources import Shapes, Source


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
