"""Finished cells on disk. A cell's name is a hash of everything that decides its result."""

import hashlib
import json
import zipfile
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcae_jax.core.experiments.methods import Method
from mcae_jax.core.storage.atomic import replacing

# Scores are called "validation_NAME" and "test_NAME". Other arrays are kept for the figures.
Outcome = dict[str, Any]


class Cell(NamedTuple):
    setup: Any
    method: Method
    coefficient: float | None
    seed: int


def cell_path(folder: Path, cell: Cell, data_checksum: str, library: str) -> Path:
    """`library` is a checksum of our source."""
    # The checksum stands for the data settings, so moving a file loses nothing.
    settings = cell.setup.model_dump(mode="json", exclude={"data"}, exclude_defaults=True)
    identity = settings, cell.method.version, cell.coefficient, cell.seed, data_checksum
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return folder / "cells" / f"{digest[:20]}-{library}.npz"


def source_checksum(*packages: str) -> str:
    files = (sorted(Path(import_module(name).__path__[0]).rglob("*.py")) for name in packages)
    return hashlib.sha256(b"".join(map(Path.read_bytes, chain(*files)))).hexdigest()[:8]


def write_cell(path: Path, outcome: Outcome) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft:
        np.savez(draft, **outcome)


def read_cell(path: Path) -> Outcome | None:
    """None for a cell that has to be run, or run again."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except (FileNotFoundError, zipfile.BadZipFile):
        return None
