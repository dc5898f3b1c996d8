"""The columns of a DataFrame in pandas' fixed or table format for HDF5. No pickle is run."""

import io
import pickle
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import h5py
import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.exports import point_names

# What PyTables stores for an attribute that is None.
NONE = "N."
NO_NAMES = "the file's column names are neither text nor numbers"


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


def stored_columns(attributes: Mapping[str, Any], inside: Mapping[str, Any]) -> list[Stored]:
    """`attributes` are those of the frame's group, and `inside` has its datasets by name."""
    return list((_table if "table" in inside else _fixed)(attributes, inside))


def _table(attributes: Mapping[str, Any], inside: Mapping[str, Any]) -> Iterator[Stored]:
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
