"""Saving and restoring a training state in your own loop."""

from pathlib import Path

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.parallel.hosts import all_hosts
from mcae_jax.core.storage import checkpoints
from mcae_jax.core.storage.checkpoints import Folder
from mcae_jax.core.storage.leaves import to_leaves
from mcae_jax.core.storage.lock import locked
from mcae_jax.core.training.state import State


def save_state(folder: Folder, state: State) -> None:
    """Saves a checkpoint at `state.step`, and keeps the one before it.

    Saving the same state twice does nothing. A folder that already holds a later step, or
    another state at this one, is refused. Under `jax.distributed`, every process calls it.
    """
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
        checkpoints.write_checkpoint(folder, step, {"state": state}, {}, hosts)


def restore_state(folder: Folder, like: State) -> State:
    """The newest whole state in `folder`, whatever devices it was saved from.

    `like` gives the structure, shapes and types, as from `init_state`. The folder may come from
    `save_state` or from `train`. A damaged checkpoint is passed over with a warning.
    """
    return checkpoints.read_checkpoint(folder).item("state", like)


def _contents(state: State) -> dict[str, bytes]:
    return {path: array.tobytes() for path, array in to_leaves(state).items()}
