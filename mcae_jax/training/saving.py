"""Saving and restoring a training state in your own loop."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from mcae_jax.errors import InputError, check_counts
from mcae_jax.parallel import all_hosts
from mcae_jax.storage import checkpoints
from mcae_jax.storage.atomic import locked
from mcae_jax.storage.checkpoints import CHECKPOINTS_KEPT, Folder
from mcae_jax.storage.leaves import to_leaves
from mcae_jax.training.state import State, static_leaves


def save_state(
    folder: Folder, state: State, *, keep_checkpoints: int | None = CHECKPOINTS_KEPT
) -> None:
    """Saves a checkpoint at `state.step`, and keeps the newest `keep_checkpoints`, or all if None.

    Saving the same state twice does nothing. A folder that already holds a later step, or
    another state at this one, is refused. Under `jax.distributed`, every process calls it.
    """
    check_counts(keep_checkpoints=keep_checkpoints)
    if np.ndim(state.step):
        raise ValueError("the state has a device axis; save jax.tree.map(lambda x: x[0], state)")
    step, hosts = int(state.step), all_hosts()
    with hosts.held_by_first(lambda: locked(Path(folder))):
        if max(checkpoints.saved_steps(folder), default=-1) >= step:
            saved = checkpoints.read_checkpoint(folder)
            if saved.step == step and _contents(saved.item("state", state)) == _contents(state):
                return
            if saved.step >= step:
                raise InputError(
                    f"{folder} already holds another state, at step {saved.step}; use a new folder"
                )
            hosts.gather(0)  # Nothing may move while another process reads.
            hosts.on_first(lambda: checkpoints.set_aside_after(folder, saved.step))
        checkpoints.write_checkpoint(folder, step, {"state": state}, {}, hosts, keep_checkpoints)


def restore_state(folder: Folder, like: State, *, step: int | None = None) -> State:
    """The newest whole state in `folder`, whatever devices it was saved from.

    `like` gives the structure, shapes and types, as from `init_state`. The folder may come from
    `save_state` or from `train`. A damaged checkpoint is passed over with a warning.
    `step` asks for that step's checkpoint and no other.
    """
    return checkpoints.read_checkpoint(folder, step).item("state", like)


def restore_params(
    folder: Folder,
    like: Any,
    *,
    step: int | None = None,
    field: Literal["params", "model_state"] = "params",
) -> Any:
    """The parameters alone, to fine-tune them with any optimizer.

    Args:
        folder: from `save_state` or `train`.
        like: parameters of the same structure, shapes and types. Leaves that are not arrays,
            such as activation functions, are taken from it.
        step: the checkpoint to read; by default the newest that is whole.
        field: "model_state" restores that instead, and `like` is then a model state.
    """
    if field not in ("params", "model_state"):
        raise ValueError(f"field must be 'params' or 'model_state', not {field!r}")
    saved, static = checkpoints.read_checkpoint(folder, step), static_leaves(like)
    return static.put_into(saved.field("state", field, static.removed_from(like)))


def _contents(state: State) -> dict[str, bytes]:
    return {path: array.tobytes() for path, array in to_leaves(state).items()}
