"""Tells a damaged checkpoint from one that cannot be read just now."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mcae_jax.core.errors import InputError

PAUSE_SECONDS = 0.2
# TensorStore raises ValueError for everything, with the status and any errno in the text.
SYSTEM_STATUS = re.compile(
    r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|ABORTED):"
    r"|os_error_code='(?!(2|20|21)')"
)
MISSING = FileNotFoundError, NotADirectoryError, IsADirectoryError

Contents = TypeVar("Contents")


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
