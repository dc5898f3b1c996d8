"""Files and folders that are written whole or not at all."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFT_PREFIX = ".draft-"
# Of up to four bytes each, so that a draft's name is never too long.
NAME_KEPT = 50
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

_temporary: set[Path] = set()


@contextmanager
def temporary(path: Path) -> Iterator[None]:
    """Removes a draft or a lock at the end. `remove_temporary` does so if there is no end."""
    _temporary.add(path)
    try:
        yield
    finally:
        _remove(path)
        _temporary.discard(path)


def remove_temporary() -> None:
    for path in _temporary.copy():
        _remove(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if nothing goes wrong."""
    draft = path.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(4)}-{path.name[-NAME_KEPT:]}")
    with temporary(draft), naming_full_disk(path):
        yield draft
        if draft.is_dir() and path.is_dir():
            _swap_folders(draft, path)
        else:
            draft.replace(path)


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """A write that finds no room names no file, or only a draft."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and DRAFT_PREFIX in str(error.filename or DRAFT_PREFIX):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        if re.fullmatch(r"\d+ requested and \d+ written", str(error)):  # NumPy drops the number.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _swap_folders(draft: Path, path: Path) -> None:
    old = draft.with_name(draft.name + "-old")
    try:
        path.rename(old)
        draft.rename(path)
    finally:
        if not path.exists():
            old.rename(path)
    _remove(old)


def _remove(path: Path) -> None:
    with suppress(OSError):  # It may be gone, or open on Windows.
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
