"""The formats, and the one way into them. A format's library is imported when it is needed."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.damage import DAMAGE
from mcae_jax.core.files.document import Document, ReadOptions


class Format(NamedTuple):
    """`module`, in `formats/`, has `read(path, options) -> Document`.

    It may also have `arrays(path)`, for training, and `export(path, names, columns)`, which writes
    a new table under the suffixes in `exported`. `extra` installs its optional library.
    """

    module: str
    suffixes: tuple[str, ...]
    extra: str | None = None
    exported: tuple[str, ...] = ()


# A new table is one row of names above the cells. A .trc or an .xlsm file would need more.
PLAIN_TEXT = tuple(f".{name}{end}" for name in ("csv", "tsv", "txt", "tab") for end in ("", ".gz"))
TEXT = Format("text", (*PLAIN_TEXT, ".trc", ".trc.gz"), exported=PLAIN_TEXT)
IDX = Format("idx", ("-ubyte", "-ubyte.gz", ".idx", ".idx.gz"))
FOLDER = Format("folder", (), "codecs")
FORMATS = [
    TEXT,
    Format("workbook", (".xlsx", ".xlsm"), exported=(".xlsx",)),
    Format("parquet", (".parquet", ".pq"), "parquet", exported=(".parquet", ".pq")),
    Format("numpy_files", (".npy", ".npz")),
    Format("hdf5", (".h5", ".hdf5", ".hdf"), "hdf5"),
    Format("matlab", (".mat",), "hdf5"),
    Format("tiff", (".tif", ".tiff"), "codecs"),
    Format("picture", (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".pgm", ".ppm"), "codecs"),
    Format("c3d", (".c3d",)),
    Format("amat", (".amat",)),
    Format("cifar", (".bin",)),
    Format("skeletons", (".skeleton",)),
    IDX,
]
NOT_READ = ".xls", ".ods", ".pkl", ".pickle", ".zip"


def format_of(path: Path) -> Format | None:
    return next((each for each in FORMATS if path.name.lower().endswith(each.suffixes)), None)


def open_document(path: Path, options: ReadOptions) -> Document:
    """A file with an unknown suffix is taken for text."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.suffix.lower() in NOT_READ and not path.is_dir():
        raise InputError(f"{path.suffix} files are not read; save {path.name} as .xlsx or CSV")
    with _reading(FOLDER if path.is_dir() else format_of(path) or TEXT, path) as module:
        return module.read(path, options)


def open_arrays(path: Path, array: str | None = None) -> dict[str, np.ndarray]:
    """For training: the arrays by name. A file with an unknown suffix is taken for IDX."""
    if not path.exists():
        raise InputError(f"the data file {path} is missing")
    with _reading(FOLDER if path.is_dir() else format_of(path) or IDX, path) as module:
        if hasattr(module, "arrays") and (found := module.arrays(path)) is not None:
            return found
        document = module.read(path, ReadOptions(array=array))
    as_bytes = document.bounds == (0, 255) and not np.isnan(document.values).any()
    return {array or "train": document.values.astype(np.uint8) if as_bytes else document.values}


def check_export(path: Path) -> None:
    chosen = format_of(path) or TEXT
    if path.is_dir() or not path.name.lower().endswith(chosen.exported):
        raise InputError(f"a table goes in a .csv, .tsv, .xlsx or .parquet file, not in {path}")
    with _using(chosen, path):
        pass  # Its library may be missing.


def export(path: Path, names: list[str], columns: list[np.ndarray]) -> None:
    """A new table. Columns of objects hold text, which stays text."""
    with _using(format_of(path) or TEXT, path) as module:
        module.export(path, names, columns)


@contextmanager
def _using(chosen: Format, path: Path) -> Iterator[Any]:
    try:
        yield importlib.import_module(f"{__package__}.formats.{chosen.module}")
    except ModuleNotFoundError as error:
        if not chosen.extra:
            raise
        install = f"pip install '.[{chosen.extra}]' in the checkout"
        raise InputError(f"{path.name} needs {error.name}; run {install}") from None


@contextmanager
def _reading(chosen: Format, path: Path) -> Iterator[Any]:
    try:
        with _using(chosen, path) as module:
            yield module
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{path} is cut off or damaged ({error})") from None
