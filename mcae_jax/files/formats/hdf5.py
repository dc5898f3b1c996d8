"""HDF5 files, with pandas' tables. A copy is changed in place, and no pickle is run."""

import io
import math
import pickle
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from mcae_jax.display import listed
from mcae_jax.errors import InputError, check_document_size
from mcae_jax.files.arrays import ArrayFile, choose_array, storable
from mcae_jax.files.document import Document, ReadOptions, as_damage
from mcae_jax.files.header import numbered, point_names
from mcae_jax.files.table import Changes, Table, typed_contents

# What PyTables stores for an attribute that is None.
NONE = "N."
NO_NAMES = "the file's column names are neither text nor numbers"
# As netCDF names them. HDF5's own fill value is 0 unless it is set, and so says nothing.
FILL_ATTRIBUTES = "_FillValue", "missing_value"
HDF4 = b"\x0e\x03\x13\x01"
# The order of named axes in a sample, and the order in which SLEAP stores them if it names none.
AXES = "frame", "frames", "time", "track", "node", "xy"
SLEAP_AXES = ["track", "xy", "node", "frame"]


class Stored(NamedTuple):
    """A column. `place` is its dataset, field and position there, unless it is an index.

    It is not `plain` if its meaning lies in a pickle, as with categories and time zones.
    """

    name: str
    values: np.ndarray | None
    place: tuple[str, str | None, int] | None
    plain: bool


class _PlainData(pickle.Unpickler):
    """Builds lists, tuples, numbers and text, and can call nothing."""

    def find_class(self, module: str, name: str) -> Any:
        raise InputError(
            f"the file's column names hold a pickled {module}.{name}, which is not run"
        )


def _table(attributes: Mapping[str, Any], inside: Mapping[str, Any]) -> Iterator[Stored]:
    """`attributes` are those of the frame's group, and `inside` has its datasets by name."""
    table, encoding = inside["table"], _text(attributes, "encoding")
    info, rows = _text(attributes, "info"), _read(table)
    for field in table.dtype.names:
        labels = [field]
        if field.startswith("values_block"):
            pickled = io.BytesIO(table.attrs[f"{field}_kind"])
            labels = _PlainData(pickled, encoding="utf-8").load()
        kind = _text(table.attrs, "index_kind" if field == "index" else f"{field}_dtype")
        is_period = kind.startswith("period") or (
            field == "index" and kind == "integer" and "pandas._libs.tslibs" in info
        )
        coded = is_period or _text(table.attrs, f"{field}_meta") == "category"
        plain = not coded and not ("Vtz\n" in info and kind.startswith("datetime"))
        gap = _text(table.attrs, f"{field}_nan_rep") or _text(attributes, "nan_rep")
        block = rows[field].reshape(len(table), len(labels))
        for column, name in enumerate(_names(labels)):
            place = None if field == "index" else (table.name, field, column)
            values = _typed(block[:, column], kind, encoding)
            values = np.where(values == gap, "", values) if values.dtype.kind == "U" else values
            yield Stored(name, values, place, plain)


def _fixed(attributes: Mapping[str, Any], inside: Mapping[str, Any]) -> Iterator[Stored]:
    encoding = _text(attributes, "encoding")

    def labels(key: str, codes: np.ndarray | None = None) -> Stored:
        """Those of the dataset's entries that `codes` take, or all."""
        level = inside[key]
        name, kind = _text(level.attrs, "name") or "index", _text(level.attrs, "kind")
        if level.dtype == object:
            return Stored(name, None, None, False)
        if kind == "category":
            return labels(f"{key}_categories", level[()])._replace(name=name)
        values = _typed(_read(level), kind, encoding)
        if codes is not None:  # The code -1 is a missing label.
            values = (values if codes.min() >= 0 else np.array([*values, None], object))[codes]
        coded = kind == "date" or _text(level.attrs, "index_class") == "period"
        return Stored(name, values, None, not (coded or _text(level.attrs, "tz")))

    def levels(key: str) -> list[Stored]:
        depth = range(int(attributes.get(f"{key}_nlevels", 0)))
        several = [labels(f"{key}_level{n}", inside[f"{key}_label{n}"][()]) for n in depth]
        return several or [labels(key)]

    if "axis1" in inside and "shape" in inside["axis1"].attrs:  # So pandas marks an empty array.
        return
    yield from levels("axis1")
    for number in range(int(attributes["nblocks"])):
        dataset, parts = inside[f"block{number}_values"], levels(f"block{number}_items")
        names = [part.values for part in parts if part.values is not None]
        if len(names) < len(parts):
            raise InputError(NO_NAMES)
        # Blocks of text are pickles.
        block = _read(dataset) if dataset.dtype.kind in "biuf" else None
        kind = _text(dataset.attrs, "value_type")
        coded = block is None or kind.startswith("period") or _text(dataset.attrs, "tz")
        plain = not coded and all(part.plain for part in parts)
        for column, name in enumerate(_names(list(zip(*names, strict=True)))):
            values = None if block is None else _typed(block[:, column], kind, encoding)
            yield Stored(name, values, (dataset.name, None, column), plain)


def _read(dataset: h5py.Dataset) -> np.ndarray:
    """As it is stored, since h5py cannot convert the bit fields that hold truth values."""
    stored, values = dataset.id.get_type(), np.zeros(dataset.shape, dataset.dtype)
    if values.dtype.hasobject or values.itemsize != stored.get_size():
        return dataset[()]
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values, stored)
    return values.astype(bool) if stored.get_class() == h5py.h5t.BITFIELD else values


def _typed(values: np.ndarray, kind: str, encoding: str) -> np.ndarray:
    if values.dtype.kind == "S":
        return np.char.decode(values, encoding or "utf-8", "replace")
    if kind == "bool":
        return values.astype(bool)
    if kind.startswith(("datetime64", "timedelta64")) and values.dtype == np.int64:
        base, _, unit = kind.rstrip("]").partition("[")
        return values.astype(f"{base}[{unit.split(',')[0] or 'ns'}]")
    return values


def _text(attributes: Mapping[str, Any], name: str) -> str:
    value = attributes.get(name)
    text = value.decode(errors="replace") if isinstance(value, bytes) else ""
    return "" if text == NONE else text


def _names(labels: list[Any]) -> list[str]:
    def text(part: Any) -> str:
        if not isinstance(part, str | bytes | int | float | np.generic):
            raise InputError(NO_NAMES)
        return part.decode(errors="replace") if isinstance(part, bytes) else str(part)

    levels = [list(map(text, each if isinstance(each, tuple) else [each])) for each in labels]
    scored = all(len(parts) > 2 and parts[-1] in ("x", "y", "z", "likelihood") for parts in levels)
    return point_names([parts[scored:] for parts in levels])


class Dataset(ArrayFile):
    """`order` takes the dataset's axes to the samples'."""

    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions, matlab: bool = False) -> None:
        with _opened(path) as file:
            found = {n: each for n, each in _contents(file).items() if _holds_numbers(each)}
            shapes = {name: each.shape for name, each in found.items() if not name.startswith("#")}
            sleap = len(shapes.get("tracks", ())) == 4 and (
                "node_names" in file or "dims" in found["tracks"].attrs
            )
            wanted = options.array or ("tracks" if sleap else None)
            self._name, note = choose_array(path, shapes, wanted)
            dataset = found[self._name]
            check_document_size(path, math.prod(dataset.shape))
            axes = _axes(dataset) or (SLEAP_AXES if sleap and self._name == "tracks" else [])
            self._order = _order(axes) or list(range(dataset.ndim))[:: -1 if matlab else 1]
            self._is_lossy = dataset.scaleoffset is not None and (
                dataset.dtype.kind == "f" or dataset.scaleoffset > 0
            )
            array = dataset[()].transpose(self._order)
            others = {n: found[n][()] for n in shapes if shapes[n] == array.shape[:1]}
            declared = (np.ravel(dataset.attrs.get(name, ())) for name in FILL_ATTRIBUTES)
            fill = [value for each in declared if each.dtype.kind in "iuf" for value in each]
        super().__init__(array, path, options, fill)
        self.keep_beside(others)
        self.notes += note

    def check_output(self, path: Path) -> None:
        super().check_output(path)
        if self._is_lossy:
            raise InputError(
                f"{self._name} is stored with the scale-offset filter, which would change the "
                "cells that are kept; save it without that filter"
            )

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        shutil.copyfile(self._source, path)
        with h5py.File(path, "r+") as file:
            file[self._name][...] = self._typed(values).transpose(np.argsort(self._order))


class Frame(Table):
    """A DataFrame in pandas' fixed or table format. Its blocks of floats can be cleaned."""

    def __init__(self, path: Path, key: str, options: ReadOptions) -> None:
        with _opened(path) as file:
            inside = _contents(file[key])
            datasets = (each for each in inside.values() if isinstance(each, h5py.Dataset))
            check_document_size(path, sum(dataset.nbytes // 8 for dataset in datasets))
            stored = list((_table if "table" in inside else _fixed)(file[key].attrs, inside))
        self._pickled = [column.name for column in stored if not column.plain]
        stored = [column for column in stored if column.values is not None]
        self._places = {c: column.place for c, column in enumerate(stored) if column.place}
        arrays = [np.asarray(column.values) for column in stored]
        if not any(arrays[c].dtype.kind in "iuf" and len(arrays[c]) for c in self._places):
            raise InputError(f"{path}: the table /{key} holds no numbers")
        if len(set(map(len, arrays))) > 1:
            raise ValueError("its columns differ in length")
        names = numbered([column.name for column in stored])
        contents = typed_contents(names, arrays, f"pandas' table /{key}", options)
        floats = {c for c in self._places if arrays[c].dtype.kind == "f"}
        layout = contents.layout._replace(computed=frozenset(range(len(arrays))) - floats)
        super().__init__(path, contents._replace(layout=layout), options)

    def check_output(self, path: Path) -> None:
        super().check_output(path)
        if not self._is_own(path) and self._pickled:
            raise InputError(
                f"another format would lose {listed(self._pickled)}, which only pandas can "
                f"read; {path} must end in {self._source.suffix}"
            )
        for column in set(self._modelled) - self._places.keys() if self._is_own(path) else ():
            raise InputError(f"{self._all_names[column]} is the table's index; add it to --keep")

    def save(self, path: Path, changes: Changes) -> None:
        shutil.copyfile(self._source, path)
        with h5py.File(path, "r+") as file:
            for (name, field), columns in groupby(sorted(changes), lambda c: self._places[c][:2]):
                # Only its own field is written: h5py would cut the last letter off a label.
                block = np.ascontiguousarray(file[name][field or ()])
                for column in columns:
                    values, cells = changes[column][0], block.reshape(len(block), -1)
                    new = ~np.isnan(values)
                    cells[new, self._places[column][2]] = storable(values[new], block.dtype)
                file[name][field or ()] = block
                # Otherwise a query would look the column's old values up in PyTables' index.
                if (index := file[name].parent.get(f"_i_table/{field}")) is not None:
                    index.attrs.modify("DIRTY", 1)


def read(path: Path, options: ReadOptions) -> Document:
    with _opened(path) as file:
        kinds = {n: each.attrs.get("pandas_type") for n, each in _contents(file).items()}
    frames = [name for name, kind in kinds.items() if kind in (b"frame", b"frame_table")]
    if not (wanted := [name for name in frames if options.array in (None, name, f"/{name}")]):
        return Dataset(path, options)
    table = Frame(path, wanted[0], options)
    table.notes += [f"It is one of {', '.join(frames)}; --array names another."] * (len(frames) > 1)
    return table


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    """Only for fetching from the file: h5py reports damage with errors of many kinds."""
    with path.open("rb") as start:
        if start.read(len(HDF4)) == HDF4:
            raise InputError(f"{path} is an HDF4 file, which is not read; convert it to HDF5")
    with as_damage(OSError, LookupError, RuntimeError, TypeError, pickle.UnpicklingError):
        try:
            with h5py.File(path, "r") as file:
                yield file
        except OSError as error:
            if re.search("plugin|not registered|open directory", str(error)):
                raise InputError(
                    f"{path} is packed in a way that h5py lacks; save it with zlib"
                ) from None
            if "open for write" in str(error) or isinstance(error, BlockingIOError):
                raise InputError(f"{path} is open in another program; close it there") from None
            raise
        except TypeError as error:
            if "No NumPy equivalent" in str(error):
                raise InputError(f"{path} has a type that h5py cannot read ({error})") from None
            raise


def _contents(group: h5py.Group) -> dict[str, Any]:
    """Without what lies in other files, which writing would change."""
    found: dict[str, Any] = {}
    group.visititems(found.__setitem__)
    return {
        name: each
        for name, each in found.items()
        if isinstance(name, str)  # h5py gives bytes for a name that is not UTF-8.
        and not (isinstance(each, h5py.Dataset) and (each.external or each.is_virtual))
    }


def _holds_numbers(each: Any) -> bool:
    """MATLAB stores text, truth values and objects as whole numbers too."""
    if not isinstance(each, h5py.Dataset) or not each.shape:
        return False
    is_text = each.attrs.get("MATLAB_class") in (b"char", b"logical")
    is_real = each.id.get_type().get_class() in (h5py.h5t.INTEGER, h5py.h5t.FLOAT)
    return is_real and not is_text and "MATLAB_object_decode" not in each.attrs


def _axes(dataset: h5py.Dataset) -> list[str]:
    """Their names, which the attribute `dims` has as JSON text or as an array."""
    parts = np.ravel(dataset.attrs.get("dims", "")).tolist()
    text = " ".join(p.decode(errors="replace") if isinstance(p, bytes) else str(p) for p in parts)
    names = re.findall(r"\w+", text.lower())
    return names if len(names) == dataset.ndim else []


def _order(axes: list[str]) -> list[int]:
    """Empty unless an axis is time. Those that are not known stay in their order."""
    ranks = [AXES.index(name) if name in AXES else AXES.index("track") for name in axes]
    has_time = min(ranks, default=len(AXES)) < AXES.index("track")
    return np.argsort(ranks, kind="stable").tolist() if has_time else []
