"""Keeps a second run out of a folder. The system frees the lock when its process dies."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from mcae_jax.core.errors import InputError
from mcae_jax.core.paths import local_folder
from mcae_jax.core.storage.atomic import DRAFT_PREFIX

LOCK_NAME = ".lock"
CHECK_SECONDS = 5


@contextmanager
def locked(folder: Path, wait_seconds: float = 0) -> Iterator[None]:
    """The thread that holds the lock may take it again."""
    local_folder(folder).mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.resolve() / LOCK_NAME, is_singleton=True)
    try:
        held = lock.acquire(timeout=wait_seconds)
    except filelock.Timeout:
        raise InputError(f"another run is using {folder}; wait, or choose another folder") from None
    with held:
        yield


def check_unlocked(folder: Path) -> None:
    """It waits a little, since other processes may be checking too."""
    if (folder / LOCK_NAME).exists():
        with locked(folder, CHECK_SECONDS):
            pass


@contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Keeps other runs from writing this file, by a lock beside it that is then removed."""
    name = zlib.crc32(os.fsencode(path.resolve().name.casefold()))
    lock = filelock.FileLock(path.resolve().with_name(f"{DRAFT_PREFIX}{name:08x}{LOCK_NAME}"))
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"another run is writing {path}; wait, or choose another name") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release instead.
                Path(lock.lock_file).unlink()
