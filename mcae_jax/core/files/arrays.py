"""A .npy or .npz file."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np

from mcae_jax.core.arrays.rows import check_layout
from mcae_jax.core.errors import InputError
from mcae_jax.core.files.dialect import Dialect
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.numbers import parse_number
from mcae_jax.core.files.readers import read_arrays
from mcae_jax.core.limits import check_document_size, check_row_size
from mcae_jax.core.report.tables import as_text


class ArrayDocument:
    """What documents without named columns have in common."""

    names: list[str] | None = None
    dialect = Dialect()

    def __init__(self, array: np.ndarray, source: Path, options: ReadOptions) -> None:
        if options.columns or options.keep or options.min_likelihood is not None:
            raise InputError("--columns, --keep and --min-likelihood are for tables, not arrays")
        check_layout(array, source)
        check_row_size(array.shape[1:], source)
        self._array, self._source, self._markers = array, source, options.missing
        self._dtype, ids = array.dtype, self._held_rows()
        self.values = self._read(ids)
        self.rounds: bool = array.dtype == np.uint8
        self.bounds: tuple[float, float] | None = (0, 255) if self.rounds else None
        self.labels = [f"sample {index}" for index in ids]
        self.kept: list[tuple[str, list[str]]] = []
        self.notes = [f"Read {len(array):,} samples of shape {array.shape[1:]}."]

    def all_rows(self, codes: np.ndarray) -> tuple[list[tuple[str, list[str]]], np.ndarray]:
        return self.kept, codes

    def with_lost_frames(self) -> Self:
        return self

    def _held_rows(self) -> np.ndarray:
        check_document_size(self._source, self._array.size)
        return np.arange(len(self._array))

    def _read(self, ids: np.ndarray) -> np.ndarray:
        rows = self._array[ids]
        values = np.array(rows, np.float64)
        for marker in self._markers:
            if (number := parse_number(marker, ".")) is None:
                raise InputError(f"--missing must be a number for an array, not {marker!r}")
            values[rows == number] = np.nan
        for row, *cell in np.argwhere(np.isinf(values))[:1].tolist():
            raise InputError(f"{self._source} holds an infinity at index {[int(ids[row]), *cell]}")
        return values

    def _typed(self, values: np.ndarray) -> np.ndarray:
        """Bytes stay bytes. Other whole numbers would lose what denoising gained."""
        if (empty := np.isnan(values)).any():  # A gap that is left keeps its marker.
            values = np.where(empty, self._array, values)
        if self._dtype == np.uint8:
            return values.round().clip(0, 255).astype(np.uint8)
        return values.astype(self._dtype if self._dtype.kind == "f" else np.float64)


class ArrayFile(ArrayDocument):
    """The other arrays of an .npz file pass through."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._suffix, self._arrays = path.suffix.lower(), read_arrays(path, check_document_size)
        tables = [name for name, array in self._arrays.items() if array.ndim > 1]
        chosen = [options.array] if options.array else tables or list(self._arrays)
        if len(chosen) != 1 or chosen[0] not in self._arrays:
            raise InputError(f"{path} holds {', '.join(self._arrays)}; choose one with --array")
        self._name = chosen[0]
        super().__init__(self._arrays[self._name], path, options)
        self.kept = [
            (name, [str(as_text(value)) for value in array.tolist()])
            for name, array in self._arrays.items()
            if array.shape == self.values.shape[:1]
        ]

    def check_output(self, path: Path) -> None:
        if path.suffix.lower() != self._suffix:
            raise InputError(
                f"the output has the input's format, so {path} must end in {self._suffix}"
            )

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        if self._suffix == ".npy":
            return save_blocks(path, [self._typed(values)], len(values))
        # np.savez takes names as keywords, and so fails on an array called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in (self._arrays | {self._name: self._typed(values)}).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)


def save_blocks(path: Path, blocks: Iterable[np.ndarray], rows: int) -> None:
    """One .npy file. It is not mapped, since a full disk would then end the process."""
    with path.open("wb") as file:
        for block in map(np.ascontiguousarray, blocks):
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(block)
                np.lib.format.write_array_header_1_0(
                    file, header | {"shape": (rows, *block.shape[1:])}
                )
            file.write(block.data)
