"""Files and folders that are written whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_PREFIX = ".draft-"
# Of up to four bytes each, so that a draft's name is never too long.
NAME_KEPT = 50


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if nothing goes wrong."""
    draft = path.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(4)}-{path.name[-NAME_KEPT:]}")
    try:
        yield draft
        if draft.is_dir() and path.is_dir():
            _swap_folders(draft, path)
        else:
            draft.replace(path)
    finally:
        _remove(draft)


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
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
