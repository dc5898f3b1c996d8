"""Keeps a second run off a folder or a file. The system frees the lock when its process dies."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import filelock

from mcae_jax.core.errors import InputError
from mcae_jax.core.paths import local_folder
from mcae_jax.core.storage.atomic import temporary

LOCK_NAME = ".lock"
CHECK_SECONDS = 5


@contextmanager
def locked(path: Path, *, replaced: bool = False, wait_seconds: float = 0) -> Iterator[None]:
    """The lock lies in the folder `path`, or beside a file or folder that is to be `replaced`.

    The thread that holds it may take it again.
    """
    target = local_folder(path).resolve()
    name = f"{LOCK_NAME}-{zlib.crc32(os.fsencode(target.name.casefold())):08x}"
    file = target.with_name(name) if replaced else target / LOCK_NAME
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(file, is_singleton=True)
    try:
        held = lock.acquire(timeout=wait_seconds)
    except filelock.Timeout:
        raise InputError(f"another run is using {path}; wait, or choose another name") from None
    with held, temporary(file) if lock.lock_counter == 1 else nullcontext():
        yield


def check_unlocked(folder: Path) -> None:
    """It waits a little, since other processes may be checking too."""
    if (folder / LOCK_NAME).exists():
        with locked(folder, wait_seconds=CHECK_SECONDS):
            pass
