"""Checkpoints in folders whose names Orbax takes for a pattern or TensorStore for several names."""

import glob
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcae_jax.core.storage.atomic import DRAFT_PREFIX

INDEX, FIRST_PROCESS, UNFINISHED = "manifest.ocdbt", "ocdbt.process_0", ".orbax-checkpoint-tmp"


def is_pattern(path: Path) -> bool:
    """Orbax globs its own folder unescaped, so there it cannot merge the processes' databases."""
    return glob.escape(str(path)) != str(path)


@contextmanager
def without_merge_warning() -> Iterator[None]:
    """Orbax warns at each save that it has no databases to merge, even if told to make none."""

    def keep(record: logging.LogRecord) -> bool:
        return "Skipping merge of OCDBT" not in str(record.msg)

    logging.getLogger("absl").addFilter(keep)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(keep)


@contextmanager
def plainly_named(path: Path) -> Iterator[Path]:
    """A link to the folder, if a backslash would pass for a separator or gs: for a URL."""
    if not any(mark in path.as_posix() for mark in ("\\", "/gs:/")):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, path.name)
        link.symlink_to(path)
        yield link


@contextmanager
def readable(item: Path) -> Iterator[Path]:
    """An item's folder or, if it was saved without these precautions, a mended copy of it."""
    if (database := _unmerged_database(item)) is None:
        with plainly_named(item) as path:
            yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(database, Path(scratch, item.name))
        for note in filter(Path.is_file, item.iterdir()):
            shutil.copy(note, copy)
        yield copy


def _unmerged_database(item: Path) -> Path | None:
    """The first process writes all our arrays, so its own database is the whole."""
    if (item / INDEX).exists():
        return None
    if (item / FIRST_PROCESS).is_dir():
        return item / FIRST_PROCESS
    if "\\" not in item.as_posix() or any(path.is_dir() for path in item.iterdir()):
        return None
    # TensorStore wrote where the backslashes lead, under the names of unfinished folders.
    step, checkpoints, folder = item.parents[:3]
    inside = f"{checkpoints.name}/{step.name}{UNFINISHED}/{item.name}{UNFINISHED}/{FIRST_PROCESS}"
    parent, name = (glob.escape(x.replace("\\", "/")) for x in (str(folder.parent), folder.name))
    patterns = (f"{parent}/{draft}{name}/{inside}" for draft in ("", f"{DRAFT_PREFIX}*-"))
    found = [Path(path) for pattern in patterns for path in glob.glob(pattern)]  # noqa: PTH207
    return max(found, key=lambda path: path.stat().st_mtime, default=None)
