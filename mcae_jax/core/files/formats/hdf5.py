"""HDF5 files, with pandas' tables as DeepLabCut stores them. A copy is changed in place."""

import io
import math
import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.arrays import ArrayFile, choose_array
from mcae_jax.core.files.document import Document, ReadOptions
from mcae_jax.core.files.exports import point_names
from mcae_jax.core.files.header import numbered
from mcae_jax.core.files.table import Changes, Table, typed_contents
from mcae_jax.core.limits import check_document_size


class Dataset(ArrayFile):
    """`order` takes the dataset's axes to the samples'."""

    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions, matlab: bool = False) -> None:
        with _opened(path) as file:
            found = {n: each for n, each in _contents(file).items() if _holds_numbers(each)}
            shapes = {name: each.shape for name, each in found.items() if not name.startswith("#")}
            sleap = "node_names" in file and len(shapes.get("tracks", ())) == 4
            self._name, note = choose_array(
                path, shapes, options.array or ("tracks" if sleap else None)
            )
            shape = shapes[self._name]
            check_document_size(path, math.prod(shape))
            self._order = list(range(len(shape)))[:: -1 if matlab else 1]
            self._order = [3, 0, 2, 1] if sleap and self._name == "tracks" else self._order
            super().__init__(found[self._name][()].transpose(self._order), path, options)
            self.keep_beside(
                {n: found[n][()] for n in shapes if shapes[n] == self.values.shape[:1]}
            )
        self.notes += note

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        shutil.copyfile(self._source, path)
        with h5py.File(path, "r+") as file:
            file[self._name][...] = self._typed(values).transpose(np.argsort(self._order))


class Frame(Table):
    """A DataFrame in pandas' fixed or table format. Its blocks of floats can be cleaned."""

    def __init__(self, path: Path, group: h5py.Group, options: ReadOptions) -> None:
        self._cells: list[tuple[str, str | None, int]] = []
        names, arrays, inside = [], [], _contents(group).values()
        check_document_size(path, sum(d.nbytes // 8 for d in inside if isinstance(d, h5py.Dataset)))
        for dataset, field, labels in _blocks(group):
            block = (dataset[field] if field else dataset[()]).reshape(len(dataset), -1)
            names += labels
            arrays += [
                np.char.decode(c, errors="replace") if c.dtype.kind == "S" else c for c in block.T
            ]
            self._cells += [(dataset.name, field, column) for column in range(len(labels))]
        if not arrays or len(names) != len(arrays):
            raise InputError(f"{path}: the table {group.name} holds no numbers")
        contents = typed_contents(numbered(names), arrays, f"pandas' table {group.name}", options)
        fixed = {
            c for c, array in enumerate(arrays) if array.dtype.kind != "f" or names[c] == "index"
        }
        layout = contents.layout._replace(computed=frozenset(fixed))
        super().__init__(path, contents._replace(layout=layout), options)

    def save(self, path: Path, changes: Changes) -> None:
        shutil.copyfile(self._source, path)
        with h5py.File(path, "r+") as file:
            for (name, field), columns in groupby(sorted(changes), lambda c: self._cells[c][:2]):
                # Only its own field is written: h5py would cut the last letter off a label.
                block = np.ascontiguousarray(file[name][field or ()])
                for column in columns:
                    values, cells = changes[column][0], block.reshape(len(block), -1)
                    np.copyto(cells[:, self._cells[column][2]], values, "unsafe", ~np.isnan(values))
                file[name][field or ()] = block


class _PlainData(pickle.Unpickler):
    """Builds lists, tuples, numbers and text, and can call nothing."""

    def find_class(self, module: str, name: str) -> Any:
        raise InputError(
            f"the file's column names hold a pickled {module}.{name}, which is not run"
        )


def read(path: Path, options: ReadOptions) -> Document:
    with _opened(path) as file:
        kinds = {n: each.attrs.get("pandas_type") for n, each in _contents(file).items()}
        frames = [name for name, kind in kinds.items() if kind in (b"frame", b"frame_table")]
        if wanted := [name for name in frames if options.array in (None, name, f"/{name}")]:
            table = Frame(path, file[wanted[0]], options)
            table.notes += [f"It is one of {', '.join(frames)}; --array names another."] * (
                len(frames) > 1
            )
            return table
    return Dataset(path, options)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, TypeError, pickle.UnpicklingError) as error:
        if "plugin" in str(error) or "filter" in str(error):
            raise InputError(
                f"{path} is packed in a way that h5py lacks; save it with zlib"
            ) from None
        raise ValueError(error) from None


def _contents(group: h5py.Group) -> dict[str, Any]:
    """Without what lies in other files, which writing would change."""
    found: dict[str, Any] = {}
    group.visititems(found.__setitem__)
    return {
        name: each
        for name, each in found.items()
        if not (isinstance(each, h5py.Dataset) and (each.external or each.is_virtual))
    }


def _holds_numbers(each: Any) -> bool:
    text = each.attrs.get("MATLAB_class") in (b"char", b"logical")
    return (
        isinstance(each, h5py.Dataset)
        and each.dtype.kind in "iuf"
        and bool(each.shape)
        and not text
    )


def _blocks(group: h5py.Group) -> Iterator[tuple[h5py.Dataset, str | None, list[str]]]:
    inside = _contents(group)
    if table := inside.get("table"):
        for field in table.dtype.names:
            labels = [field]
            if field.startswith("values_block"):
                labels = _PlainData(
                    io.BytesIO(table.attrs[f"{field}_kind"]), encoding="utf-8"
                ).load()
            yield table, field, _names(labels)
        return
    for number in range(int(group.attrs["nblocks"])):
        values, key = inside[f"block{number}_values"], f"block{number}_items"
        if values.dtype.kind in "iuf":  # Blocks of text are pickles.
            depth = range(int(group.attrs.get(f"{key}_nlevels", 0)))
            levels = [inside[f"{key}_level{n}"][()][inside[f"{key}_label{n}"][()]] for n in depth]
            yield values, None, _names(list(zip(*levels, strict=True)) or list(inside[key][()]))


def _names(labels: list[Any]) -> list[str]:
    def text(part: Any) -> str:
        if not isinstance(part, str | bytes | int | float | np.number):
            raise InputError("the file's column names are neither text nor numbers")
        return part.decode(errors="replace") if isinstance(part, bytes) else str(part)

    levels = [list(map(text, each if isinstance(each, tuple) else [each])) for each in labels]
    scored = all(len(parts) > 2 and parts[-1] in ("x", "y", "z", "likelihood") for parts in levels)
    return point_names([parts[scored:] for parts in levels])
