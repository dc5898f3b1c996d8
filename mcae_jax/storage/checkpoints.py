"""Pytrees on disk. The only module that knows Orbax."""

import asyncio
import glob
import json
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from mcae_jax.errors import InputError
from mcae_jax.parallel import ALONE, Hosts
from mcae_jax.storage.atomic import local_folder
from mcae_jax.storage.formats import FORMAT, check_format, upgraded_notes, with_index
from mcae_jax.storage.leaves import (
    Leaves,
    fingerprint,
    from_leaves,
    layout_like,
    layout_of,
    to_leaves,
)

PAUSE_SECONDS = 0.2
# TensorStore raises ValueError for everything, with the status and any errno in the text.
SYSTEM_STATUS = re.compile(
    r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|ABORTED):"
    r"|os_error_code='(?!(2|20|21)')"
)
MISSING = FileNotFoundError, NotADirectoryError, IsADirectoryError

Contents = TypeVar("Contents")
Folder = str | os.PathLike[str]

CHECKPOINTS_KEPT = 2
# TensorStore splits at a backslash. Orbax's paths spell gs://bucket as /gs/bucket.
MISREAD = re.compile(r"\\|gs:/|^/(gs|s3|az|hf)/")


class DamageError(Exception):
    """The files can be read, and what they hold is wrong."""


def read_twice(read: Callable[[], Contents], folder: Path) -> Contents:
    """`read()`, tried again if it fails.

    Raises:
        DamageError: it failed twice, although the system gives every byte of the folder.
        OSError: the system is at fault.
    """
    try:
        return read()
    except (InputError, MemoryError):
        raise
    except Exception:  # Orbax reports damaged files as a bare Exception, among others.
        time.sleep(PAUSE_SECONDS)
    try:
        _read_every_byte(folder)  # Libraries take a file that they cannot reach for a missing one.
        return read()
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if not (fault := _system_fault(error)):
            raise DamageError(folder) from error
        cause = str(fault).partition(" [source")[0]
        kind = PermissionError if isinstance(fault, PermissionError) else OSError
        raise kind(
            f"{folder} could not be read ({cause}); try again, or move it to use an earlier one"
        ) from error


def _read_every_byte(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            _read_every_byte(path)
            continue
        with path.open("rb") as file:
            while file.read(2**20):
                pass


def _system_fault(error: BaseException | None) -> BaseException | None:
    """The first in the chain of causes that says nothing about what the files hold."""
    while error:
        of_system = isinstance(error, OSError | MemoryError | RuntimeError)
        if (of_system and not isinstance(error, MISSING)) or SYSTEM_STATUS.search(str(error)):
            return error
        error = error.__cause__
    return None


class Checkpoint(NamedTuple):
    folder: Folder
    step: int
    items: dict[str, Leaves]
    notes: dict[str, Any]
    format: int

    def item(self, name: str, like: Any) -> Any:
        """One pytree. `like` gives its structure, and may hold arrays or `ShapeDtypeStruct`s."""
        leaves = self.items.get(name, {})
        saved, wanted = layout_of(leaves), layout_like(like)
        for path in {**wanted, **saved}:
            if saved.get(path) != wanted.get(path):
                raise InputError(
                    f"{self.folder} holds another model: {path} is {saved.get(path, 'absent')} "
                    f"there and {wanted.get(path, 'absent')} here"
                )
        return from_leaves(leaves, like)

    def field(self, name: str, field: str, like: Any) -> Any:
        """One field of a pytree, whatever its others hold."""
        leaves = self.items.get(name, {})
        own = {path: leaf for path, leaf in leaves.items() if path.partition(".")[0] == field}
        return self._replace(items={name: own}).item(name, {field: like})[field]


def directory(folder: Folder) -> Path:
    return local_folder(folder).resolve() / "checkpoints"


def saved_steps(folder: Folder) -> list[int]:
    """Oldest first. Orbax gives a save its number only once it is complete."""
    try:  # `glob` would take a folder that cannot be read for an empty one.
        with os.scandir(directory(folder)) as entries:
            return sorted(int(x.name) for x in entries if x.name.isdecimal() and x.is_dir())
    except MISSING:
        return []


def write_checkpoint(
    folder: Folder,
    step: int,
    items: dict[str, Any],
    notes: dict,
    hosts: Hosts = ALONE,
    keep: int | None = CHECKPOINTS_KEPT,
) -> None:
    """Saves named pytrees, and notes as JSON. Only then are all but the newest `keep` dropped."""
    leaves = {name: to_leaves(tree) for name, tree in items.items()}
    hosts.on_first(lambda: _write(folder, step, leaves, notes, keep))


def _write(
    folder: Folder, step: int, leaves: dict[str, Leaves], notes: dict, keep: int | None
) -> None:
    manifest = {
        "format": FORMAT,
        "layouts": {name: layout_of(own) for name, own in leaves.items()},
        "notes": notes,
        "checksum": _checksum(leaves, notes),
    }
    arrays = {name: ocp.args.StandardSave(own) for name, own in _stored(leaves).items()}
    directory(folder).mkdir(parents=True, exist_ok=True)
    try:
        with _plainly_named(directory(folder)) as path, _manager(path, arrays, keep) as manager:
            contents = ocp.args.Composite(manifest=ocp.args.JsonSave(manifest), **arrays)
            manager.save(step, args=contents, force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        for draft in directory(folder).glob(f"{step}.*"):
            shutil.rmtree(draft, ignore_errors=True)
        cause = str(error).partition(" [")[0]
        raise OSError(
            f"step {step} could not be saved in {folder} ({cause}); earlier saves are unharmed"
        ) from error


def write_model(folder: Folder, items: dict[str, Any], notes: dict) -> None:
    """The folder must be claimed for this very model, so a whole one found there is the same."""
    try:
        read_checkpoint(folder)
    except (FileNotFoundError, InputError):
        set_aside_after(folder, -1)
        write_checkpoint(folder, 0, items, notes)


def read_checkpoint(folder: Folder, at: int | None = None) -> Checkpoint:
    """The one of step `at`, or else the newest that is whole. Each process reads for itself."""
    steps = saved_steps(folder)
    if not steps:
        raise FileNotFoundError(f"{folder} holds no checkpoint")
    if at is not None:
        if at not in steps:
            raise FileNotFoundError(f"{folder} holds no checkpoint of step {at}, only of {steps}")
        steps = [int(at)]
    for step in reversed(steps):
        try:
            checkpoint = read_twice(partial(_read, folder, step), directory(folder) / str(step))
        except DamageError as error:
            damage = error
            continue
        if step != steps[-1]:
            warnings.warn(
                f"the checkpoint of step {steps[-1]} in {folder} is damaged; using step {step}",
                RuntimeWarning,
                stacklevel=2,
            )
        return checkpoint
    which = "every checkpoint" if at is None else f"the checkpoint of step {at}"
    raise InputError(f"{which} in {directory(folder)} is damaged") from damage


def set_aside_after(folder: Folder, step: int) -> None:
    """Moves damaged checkpoints out of the way of new ones, and deletes nothing."""
    for later in saved_steps(folder):
        if later > step:
            aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=folder))
            (directory(folder) / str(later)).rename(aside / str(later))


def _read(folder: Folder, step: int) -> Checkpoint:
    path = directory(folder) / str(step)
    with _plainly_named(path / "manifest") as item:
        manifest = _restore(ocp.JsonCheckpointHandler(), item, ocp.args.JsonRestore())
    check_format(manifest["format"], folder)
    items = {
        name: {leaf: _blank(layout) for leaf, layout in layouts.items()}
        for name, layouts in manifest["layouts"].items()
    }
    for name, blank in _stored(items).items():
        handler = ocp.PyTreeCheckpointHandler(
            multiprocessing_options=_alone(),
            type_handler_registry=ocp.type_handlers.create_type_handler_registry(
                (np.ndarray, _PatientReader()), (jax.Array, ocp.type_handlers.ArrayHandler())
            ),
        )
        args = ocp.args.PyTreeRestore(blank, ocp.checkpoint_utils.construct_restore_args(blank))
        with with_index(path / name) as whole, _plainly_named(whole) as item:
            items[name] |= _restore(handler, item, args)
    if _checksum(items, manifest["notes"]) != manifest["checksum"]:
        raise ValueError("the checksum is wrong")
    notes = upgraded_notes(manifest["format"], manifest["notes"])
    return Checkpoint(folder, step, items, notes, manifest["format"])


@contextmanager
def _plainly_named(path: Path) -> Iterator[Path]:
    """A link to the folder, if its path would be split, or taken for a pattern or a bucket."""
    text = path.as_posix()
    if glob.escape(text) == text and not MISREAD.search(text):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, path.name)
        link.symlink_to(path, target_is_directory=True)
        yield link


def _restore(handler: Any, path: Path, args: Any) -> Any:
    with ocp.Checkpointer(handler, multiprocessing_options=_alone()) as checkpointer:
        return checkpointer.restore(path, args=args)


class _PatientReader(ocp.type_handlers.NumpyHandler):
    """Lets every read end before it raises. Each one left over would print a traceback."""

    async def deserialize(self, infos: Any, args: Any = None) -> list[Any]:
        read = super().deserialize
        reads = (read([info], [own]) for info, own in zip(infos, args, strict=True))
        results = await asyncio.gather(*reads, return_exceptions=True)
        arrays: list[Any] = []
        for result in results:
            if isinstance(result, BaseException):
                raise result
            arrays += result
        return arrays


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """The driver answers signals itself, and Orbax 0.12.0 fails if JAX's service is off."""
        return False


def _manager(path: Path, arrays: Iterable[str], keep: int | None) -> _Manager:
    settings = ocp.CheckpointManagerOptions(
        create=False,
        enable_async_checkpointing=False,
        multiprocessing_options=_alone(),
        max_to_keep=keep,
        cleanup_tmp_directories=True,
    )
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=_alone())
    notes = ocp.JsonCheckpointHandler(multiprocessing_options=_alone())
    handlers = dict.fromkeys(arrays, handler) | {"manifest": notes}
    return _Manager(path, options=settings, item_handlers=handlers)


def _alone() -> ocp.options.MultiprocessingOptions:
    """Each process holds every array, so none needs another to read or write."""
    if jax.process_count() == 1:
        return ocp.options.MultiprocessingOptions()
    own = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})


def _blank(layout: str) -> np.ndarray:
    dtype, bracket, sizes = layout.partition("[")
    return np.zeros(json.loads(bracket + sizes), jnp.dtype(dtype))


def _stored(items: dict[str, Leaves]) -> dict[str, Leaves]:
    """Orbax refuses empty arrays and empty trees."""
    kept = {name: {p: x for p, x in leaves.items() if x.size} for name, leaves in items.items()}
    return {name: leaves for name, leaves in kept.items() if leaves}


def _checksum(items: dict[str, Leaves], notes: dict) -> str:
    text = np.frombuffer(json.dumps(notes, sort_keys=True).encode(), np.uint8)
    arrays = (items[name][path] for name in sorted(items) for path in sorted(items[name]))
    return fingerprint(text, *arrays)
