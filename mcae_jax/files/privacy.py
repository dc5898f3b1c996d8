"""Outputs that nobody can read who could not read the input."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

GROUP, OTHERS = stat.S_IRWXG, stat.S_IRWXO


@contextmanager
def private_as(sources: Sequence[Path], outputs: Sequence[Path]) -> Iterator[None]:
    """Whatever the process makes meanwhile is no more readable than the least readable source.

    The umask does this, so that it holds for drafts and for the files that libraries make. An
    output that is replaced counts as a source.
    """
    groups = {_group_of_new(path.resolve()) for path in outputs}
    closed = 0
    for path in _with_contents([*sources, *outputs]):
        with suppress(OSError):  # Reading it will say what is wrong.
            closed |= _closed(path, groups)
    usual = os.umask(GROUP | OTHERS)
    os.umask(usual | closed)
    try:
        yield
    finally:
        os.umask(usual)
    # A folder's default access list overrides the umask.
    for path in _with_contents(outputs if closed else ()):
        with suppress(OSError):  # Some file systems have no modes.
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~closed)


def _closed(path: Path, groups: set[int]) -> int:
    """The permissions that a new file of one of these `groups` must not have."""
    status = path.stat()
    needed = 0o5 if stat.S_ISDIR(status.st_mode) else 0o4
    group, others = (status.st_mode >> shift & needed == needed for shift in (3, 0))
    if group and others:
        return 0
    same_people = group and groups == {status.st_gid} and not _has_access_list(path)
    return OTHERS if same_people else GROUP | OTHERS


def _has_access_list(path: Path) -> bool:
    """The mode's group bits then say what named users may do, not what the group may."""
    with suppress(OSError, AttributeError):  # Only Linux has this call.
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def _group_of_new(path: Path) -> int:
    with suppress(OSError, AttributeError):  # Windows has no groups.
        folder = path.parent.stat()
        inherits = folder.st_mode & stat.S_ISGID or os.uname().sysname != "Linux"
        return folder.st_gid if inherits else os.getegid()
    return -1


def _with_contents(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield path
        yield from path.rglob("*") if path.is_dir() else ()
