"""The version of all that is saved, and what earlier ones saved differently."""

import glob
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mcae_jax.errors import InputError
from mcae_jax.storage.atomic import DRAFT_PREFIX

FORMAT = 4
INDEX, FIRST_PROCESS, UNFINISHED = "manifest.ocdbt", "ocdbt.process_0", ".orbax-checkpoint-tmp"
EARLIER_INAE = {
    "inner": None,
    "components": None,
    "graph": "knn",
    "schedule": "constant",
    "learning_rate": 0.002,
}


def check_format(version: int, source: object) -> None:
    if version > FORMAT:
        raise InputError(
            f"{source} has format {version}, newer than this release's {FORMAT}; upgrade mcae-jax"
        )


def with_defaults_of(version: int, kind: str, config: dict[str, Any]) -> dict[str, Any]:
    """Fills in the settings that a config lacks, as that format's release would have."""
    if version >= 4 or kind != "InAE model":
        return config
    model = EARLIER_INAE | config.get("model", {})
    if version < 3 and model.get("weights", "gaussian") == "gaussian":
        model["sigma"] = model.get("sigma") or "median"
    return config | {"model": model}


def upgraded_notes(version: int, notes: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no means for InAE to fill gaps with. Its shift, the median or zero, serves."""
    return notes | {"means": notes["shift"]} if version == 1 and "shift" in notes else notes


def column_names(version: int, names: list[str] | None) -> list[str] | None:
    """Those by which a model finds its columns, or None if it has to take them in order.

    Format 1 read only a header's last row. Below the names of markers, that holds `X`, `Y`, `Z`,
    `X (2)` or `X1`, `Y1`, `Z1`, which the readers no longer give.
    """
    if version > 1 or not names:
        return names
    if names[:3] != ["X1", "Y1", "Z1"] and not any(f"{name} (2)" in names for name in names):
        return names
    message = "the model has no names for its markers, so the columns must be in its order"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return None


@contextmanager
def with_index(item: Path) -> Iterator[Path]:
    """An item's folder, or a mended copy if an awkward path kept Orbax from indexing its arrays."""
    if (database := _unmerged_database(item)) is None:
        yield item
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
