"""Keeps a second run out of a folder. The system frees the lock when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from mcae_jax.core.errors import InputError

LOCK_NAME = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The thread that holds the lock may take it again."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.resolve() / LOCK_NAME, is_singleton=True)
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another run is using {folder}; wait, or choose another folder") from None
    with held:
        yield
