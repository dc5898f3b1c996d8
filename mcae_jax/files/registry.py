"""The formats, and the one way into them. A format's library is imported when it is needed."""

import importlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcae_jax.errors import InputError, check_limit
from mcae_jax.files.document import DAMAGE, Document, ReadOptions

# A new table is one row of names above the cells. A .trc or an .xlsm file would need more.
PLAIN_TEXT = tuple(f".{name}{end}" for name in ("csv", "tsv", "txt", "tab") for end in ("", ".gz"))
NOT_READ = ".xls", ".ods", ".pkl", ".pickle", ".zip"
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 2**20, 2**14, 2**15 - 1
WHOLE = re.compile(r"0|-?[1-9]\d{0,18}", re.A)


class Format(NamedTuple):
    """`module`, in `formats/`, has `read(path, options) -> Document`.

    It may also have `arrays(path)`, for training, and `export(path, names, columns)`, which writes
    a new table under the suffixes in `exported`. `extra` installs its optional library.
    """

    module: str
    suffixes: tuple[str, ...]
    extra: str | None = None
    exported: tuple[str, ...] = ()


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


def check_conversion(path: Path, rows: int, width: int, kept: Iterable[Sequence[str]]) -> None:
    """Raises unless `path` can hold a table of this size with these cells."""
    check_export(path)
    if _is_sheet(path):
        advice = "write .csv or .parquet"
        check_limit(f"{path.name} would have {{}} rows", rows + 1, SHEET_ROWS, advice)
        check_limit(f"{path.name} would have {{}} columns", width, SHEET_COLUMNS, advice)
        longest = max((len(cell) for cells in kept for cell in cells), default=0)
        check_limit("a cell has {} characters", longest, CELL_CHARACTERS, advice)


def from_text(cells: Sequence[str], path: Path) -> np.ndarray:
    """For the file `path`: numbers if each cell is spelt just as its number is, or else the text.

    So 250.10, 1E1, +49 and 007 stay text, and so does a column with both 250 and 250.0.
    """
    given, numbers = set(cells) - {""}, dict[str, float]()
    for cell in given:
        if (number := _exact(cell)) is None:
            break
        numbers[cell] = number
    # Only in a sheet has each cell its own type. Elsewhere 250 would become 250.0 beside 250.1.
    alike = _is_sheet(path) or len(set(map(type, numbers.values()))) == 1
    exact = alike and len(set(numbers.values())) == len(given)
    return np.array([numbers.get(cell) for cell in cells] if exact else list(cells), object)


def from_stored(array: np.ndarray) -> np.ndarray:
    """Of a format that knows its types: its numbers as they are, and all else as text."""
    if array.dtype.kind == "f" and array.itemsize < 8:  # So that 0.1 does not gain digits.
        return array.astype(str).astype(float)
    if array.dtype.kind in "iufb":
        return array
    cells = (c if c is None or type(c) in (int, float, bool) else spelt(c) for c in array)
    return np.fromiter(cells, object, len(array))


def spelt(cell: object) -> str:
    return "" if cell is None or cell != cell else str(cell)


def _is_sheet(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def _exact(cell: str) -> float | None:
    if WHOLE.fullmatch(cell):
        return int(cell) if abs(int(cell)) < 2**63 else None
    try:
        return number if math.isfinite(number := float(cell)) and repr(number) == cell else None
    except ValueError:
        return None
