"""Pytrees on disk. The only module that knows Orbax."""

import json
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from mcae_jax.core.errors import InputError
from mcae_jax.core.formats import FORMAT, check_format
from mcae_jax.core.training.state import TrainState

Folder = str | os.PathLike[str]

CHECKPOINTS_KEPT = 2


def save_state(folder: Folder, state: TrainState) -> None:
    """Saves a checkpoint at `state.step`, and keeps the one before it.

    Saving the same state twice does nothing. A folder that already holds a later step, or
    another state at this one, is refused.
    """
    if np.ndim(state.step):
        raise ValueError("the state has a device axis; save jax.tree.map(lambda x: x[0], state)")
    step, latest = int(state.step), latest_step(folder)
    if latest is None or latest < step:
        write_checkpoint(folder, step, {"state": state}, {})
    elif latest > step or _contents(restore_state(folder, state)) != _contents(state):
        raise InputError(
            f"{folder} already holds another state, at step {latest}; use a new folder"
        )


def restore_state(folder: Folder, like: TrainState) -> TrainState:
    """The newest state in `folder`, whatever devices it was saved from.

    `like` gives the structure, shapes and types, as from `init_state`. The folder may come from
    `save_state` or from `train`.
    """
    return read_item(folder, "state", like)


def latest_step(folder: Folder) -> int | None:
    path = directory(folder)
    return max(ocp.utils.checkpoint_steps(path), default=None) if path.is_dir() else None


def write_checkpoint(folder: Folder, step: int, items: dict[str, Any], notes: dict) -> None:
    """Saves named pytrees, and notes as JSON. An unfinished save is ignored on reading."""
    leaves = {name: _named_leaves(tree) for name, tree in items.items()}
    layouts = {name: _layout(named) for name, named in leaves.items()}
    arrays = {
        name: ocp.args.StandardSave(_stored(named)) for name, named in leaves.items() if named
    }
    manifest = ocp.args.JsonSave({"format": FORMAT, "layouts": layouts, "notes": notes})
    options = ocp.CheckpointManagerOptions(
        max_to_keep=CHECKPOINTS_KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    with ocp.CheckpointManager(directory(folder), options=options) as manager:
        manager.save(step, args=ocp.args.Composite(manifest=manifest, **arrays), force=True)


def read_notes(folder: Folder) -> dict:
    return _read_manifest(folder)["notes"]


def read_item(folder: Folder, name: str, like: Any) -> Any:
    """One pytree of the newest checkpoint. `like` may hold arrays or `ShapeDtypeStruct`s."""
    named = _named_leaves(like)
    saved, wanted = _read_manifest(folder)["layouts"].get(name, {}), _layout(named)
    for path in {**wanted, **saved}:
        if saved.get(path) != wanted.get(path):
            raise InputError(
                f"{folder} holds another model: {path} is {saved.get(path, 'absent')} there "
                f"and {wanted.get(path, 'absent')} here"
            )
    raw = {path: jax.eval_shape(_raw, leaf) for path, leaf in named.items()}
    blank = _stored({path: np.zeros(leaf.shape, leaf.dtype) for path, leaf in raw.items()})
    arrays = _restore(folder, name, ocp.args.StandardRestore(blank)) if blank else {}

    def revive(path: str, leaf: Any) -> jax.Array:
        array = jnp.asarray(arrays[path]) if path in arrays else jnp.zeros_like(raw[path])
        return jax.random.wrap_key_data(array, dtype=leaf.dtype) if _is_key(leaf) else array

    return jax.tree.unflatten(jax.tree.structure(like), [revive(*item) for item in named.items()])


def read_arrays(folder: Folder, name: str) -> dict[str, np.ndarray]:
    """The leaves of one saved pytree by their dotted paths, for a caller without a template."""
    like = {}
    for path, layout in _read_manifest(folder)["layouts"][name].items():
        dtype, bracket, sizes = layout.partition("[")
        like[path] = jax.ShapeDtypeStruct(json.loads(bracket + sizes), dtype)
    return jax.device_get(read_item(folder, name, like))


def directory(folder: Folder) -> Path:
    return Path(folder).resolve() / "checkpoints"


def _restore(folder: Folder, name: str, args: Any) -> Any:
    step = latest_step(folder)
    if step is None:
        raise FileNotFoundError(f"{folder} holds no checkpoint")
    options = ocp.CheckpointManagerOptions(read_only=True)
    try:
        with ocp.CheckpointManager(directory(folder), options=options) as manager:
            return manager.restore(step, args=ocp.args.Composite(**{name: args}))[name]
    except Exception as error:  # Orbax reports damaged files as a bare Exception, among others.
        raise InputError(
            f"the checkpoint {directory(folder) / str(step)} is damaged; "
            "move it away to go on from the one before"
        ) from error


def _read_manifest(folder: Folder) -> dict:
    manifest = _restore(folder, "manifest", ocp.args.JsonRestore())
    check_format(manifest["format"], folder)
    return manifest


def _named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    named = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        raise ValueError("two leaves have the same dotted path; rename the key that holds a dot")
    return {path or "value": leaf for path, leaf in named.items()}


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else jnp.asarray(leaf)


def _layout(named: dict[str, Any]) -> dict[str, str]:
    raw = jax.eval_shape(lambda tree: jax.tree.map(_raw, tree), named)
    return {path: f"{leaf.dtype}{list(leaf.shape)}" for path, leaf in raw.items()}


def _stored(named: dict[str, Any]) -> dict[str, np.ndarray]:
    """Host arrays carry no sharding, so they restore anywhere. Orbax refuses empty ones."""
    return {path: np.asarray(_raw(leaf)) for path, leaf in named.items() if np.size(leaf)}


def _contents(tree: Any) -> dict[str, bytes]:
    return {path: array.tobytes() for path, array in _stored(_named_leaves(tree)).items()}
