"""Local files and folders that one run at a time writes, whole or not at all."""

import errno
import os
import re
import secrets
import shutil
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import filelock

from mcae_jax.errors import InputError

# Path drops the second slash of gs://.
URL = re.compile(r"(gc?s|s3[an]?|az|abfss?|wasbs?|oss|r2|hdfs|hf|https?|s?ftp|file):/", re.I)
DRAFT_PREFIX = ".draft-"
# Of up to four bytes each, so that a draft's name is never too long.
NAME_KEPT = 50
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG

_temporary: set[Path] = set()
LOCK_NAME = ".lock"
CHECK_SECONDS = 5


def user_path(text: str) -> Path:
    """Unlike `Path.expanduser`, it leaves a ~name that is no user's as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def local_folder(folder: str | os.PathLike[str]) -> Path:
    """Refuses a URL, since locks, logs and atomic renames need a file system."""
    path = Path(folder)
    if URL.match(path.as_posix()):
        url = path.as_posix().replace(":/", "://", 1)
        if not path.is_dir():
            raise InputError(
                f"{url} is a URL, but runs and models need a folder; mount the storage, "
                "or use a local folder and copy it"
            )
        warnings.warn(f"{url} is the local folder {path.resolve()}", RuntimeWarning, stacklevel=1)
    return path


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
