"""Documents made of others: several files as one, and spectra that lie one below another."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from mcae_jax.errors import MOST_DOCUMENT_VALUES, InputError, check_limit
from mcae_jax.files import roles
from mcae_jax.files.arrays import LargeArray, ReadOnly
from mcae_jax.files.document import Document, ReadOptions, check_folder
from mcae_jax.files.numbers import is_number
from mcae_jax.files.registry import open_document

FILE = "file"
FEWEST_SPECTRA, FEWEST_CHANNELS = 4, 8

Kept = list[tuple[str, list[str]]]


def open_sources(paths: Sequence[Path], options: ReadOptions, several: bool = False) -> Document:
    """With `several`, even one file is written to a folder."""
    if len(paths) == 1 and not several:
        return _open(paths[0], options)
    if len({path.name.casefold() for path in paths}) < len(paths):
        raise InputError(
            "two of the files have the same name, so one result would replace the other"
        )
    parts: list[Document] = []
    for path in paths:
        parts.append(_open_named(path, options))
        if set(getattr(parts[-1], "other_files", ())) & set(paths):
            raise InputError(
                f"{path} and another of the files are parts of one stack; name only one of "
                "them, or their folder"
            )
        size = sum(part.values.size for part in parts)
        check_limit("the files hold {} values or more", size, MOST_DOCUMENT_VALUES)
    if parts[0].names and not options.model_columns:
        # A marker that one file hardly shows is still a measurement.
        names = tuple(dict.fromkeys(name for part in parts for name in part.names or ()))
        held = [{*(part.names or ()), *dict(part.kept)} for part in parts]
        usual = [name for name in names if all(name in its for its in held)]
        if 2 * len(usual) < len(parts[0].names):  # So the odd file is named below.
            usual = parts[0].names
        options = replace(options, model_columns=tuple(usual))
        pairs = zip(paths, parts, strict=True)
        parts = [
            part if part.names == usual else _open_named(path, options) for path, part in pairs
        ]
    for path, part in zip(paths, parts, strict=True):
        if (shape := part.values.shape[1:]) != parts[0].values.shape[1:]:
            first = f"{paths[0].name} has {parts[0].values.shape[1:]}"
            raise InputError(f"{path}: its samples have shape {shape}, but {first}")
    return Several([path.name for path in paths], parts)


def _open(path: Path, options: ReadOptions) -> Document:
    """A model of stacked spectra knows their channels' numbers, which name no column."""
    if not (options.model_columns and all(map(is_number, options.model_columns))):
        document = open_document(path, options)
        return document if options.model_columns else Stacked.of(document) or document
    try:
        return open_document(path, options)
    except InputError:
        stacked = Stacked.of(open_document(path, replace(options, model_columns=())))
        if stacked and tuple(stacked.names or ()) == options.model_columns:
            return stacked
        raise


def _open_named(path: Path, options: ReadOptions) -> Document:
    try:
        if path.is_dir() or isinstance(part := _open(path, options), LargeArray):
            raise InputError("a folder or a very large array must be given alone")
        if not len(part.values):
            raise InputError("no row holds a value")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return part


class Several:
    """Files with the same columns. Each is written to a folder under its own name."""

    def __init__(self, files: list[str], parts: list[Document]) -> None:
        self._files, self._parts, first = files, parts, parts[0]
        self.values = np.concatenate([part.values for part in parts])
        self.names, self.dialect = first.names, replace(first.dialect, is_source=False)
        self.rounds = all(part.rounds for part in parts)
        self.bounds = first.bounds if all(part.bounds == first.bounds for part in parts) else None
        pairs = list(zip(files, parts, strict=True))
        self.labels = [f"{file}, {label}" for file, part in pairs for label in part.labels]
        self.kept = self._joined([(part.kept, part.values) for part in parts])
        self.notes = [f"{file}: {part.notes[0]}" for file, part in pairs]
        self.notes += dict.fromkeys(note for part in parts for note in part.notes[1:])

    @property
    def locked(self) -> np.ndarray:
        return np.concatenate([part.locked for part in self._parts])

    def with_lost_frames(self) -> "Several":
        return Several(self._files, [part.with_lost_frames() for part in self._parts])

    def all_rows(self, codes: np.ndarray) -> tuple[Kept, np.ndarray]:
        whole = [part.all_rows(own) for _, part, own in self._each(codes)]
        return self._joined(whole), np.concatenate([codes for _, codes in whole])

    def check_output(self, path: Path) -> None:
        names = list(map(self._output_name, self._files, self._parts))
        check_folder(path, names)
        for name, part in zip(names, self._parts, strict=True):
            part.check_output(path / name)

    def check_entries(self, path: Path) -> None:
        check_folder(path, list(map(self._entries_name, self._files, self._parts)))

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        path.mkdir()
        for file, part, own in self._each(values):
            part.write(path / self._output_name(file, part), own, resolution)

    def write_entries(self, path: Path, entries: np.ndarray, words: Sequence[str] = ()) -> None:
        path.mkdir()
        for file, part, own in self._each(entries):
            part.write_entries(path / self._entries_name(file, part), own, words)

    @staticmethod
    def _output_name(file: str, part: Document) -> str:
        return f"{file}.npy" if isinstance(part, ReadOnly) else file

    @staticmethod
    def _entries_name(file: str, part: Document) -> str:
        suffix = ".csv" if part.names else ".npy"
        return file if file.lower().endswith(suffix) else file + suffix

    def _each(self, rows: np.ndarray) -> list[tuple[str, Document, np.ndarray]]:
        ends = np.cumsum([len(part.values) for part in self._parts])[:-1]
        return list(zip(self._files, self._parts, np.split(rows, ends), strict=True))

    def _joined(self, parts: list[tuple[Kept, np.ndarray]]) -> Kept:
        tables = [dict(kept) for kept, _ in parts]
        shared = [name for name in tables[0] if all(name in table for table in tables)]
        files = [f for f, (_, rows) in zip(self._files, parts, strict=True) for _ in rows]
        return [(FILE, files)] + [
            (f"own {name}" if name == FILE else name, [cell for t in tables for cell in t[name]])
            for name in shared
        ]


class Stacked:
    """One column of values beside an axis that starts again. Each run of the axis is a row."""

    bounds: tuple[float, float] | None = None
    rounds = False

    def __init__(self, long: Document, axis: str, size: int) -> None:
        self._long, self._size, self.dialect = long, size, long.dialect
        self.values, self.labels = long.values.reshape(-1, size), long.labels[::size]
        self.names: list[str] | None = [cell.strip() for cell in dict(long.kept)[axis][:size]]
        self.kept = [(name, cells[::size]) for name, cells in long.kept if name != axis]
        note = f"{axis} repeats, so these are {len(self.values):,} spectra of {size:,} channels."
        self.notes = [*long.notes, note]

    @classmethod
    def of(cls, long: Document) -> Self | None:
        count = len(long.values)
        for axis, cells in long.kept if long.names and len(long.names) == 1 else ():
            size = len(set(cells))
            enough = FEWEST_CHANNELS <= size <= count / FEWEST_SPECTRA
            if enough and roles.is_axis_name(axis) and cells == cells[:size] * (count // size):
                return cls(long, axis, size)
        return None

    @property
    def locked(self) -> np.ndarray:
        return self._long.locked.reshape(self.values.shape)

    def with_lost_frames(self) -> Self:
        return self

    def all_rows(self, codes: np.ndarray) -> tuple[Kept, np.ndarray]:
        return self.kept, codes

    def check_output(self, path: Path) -> None:
        self._long.check_output(path)

    def check_entries(self, path: Path) -> None:
        self._long.check_entries(path)

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        finest = resolution.min(where=resolution > 0, initial=resolution.max(), keepdims=True)
        self._long.write(path, values.reshape(-1, 1), finest)

    def write_entries(self, path: Path, entries: np.ndarray, words: Sequence[str] = ()) -> None:
        self._long.write_entries(path, entries.reshape(-1, 1), words)
