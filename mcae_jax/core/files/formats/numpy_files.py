"""NumPy's .npy and .npz files."""

import zipfile
from pathlib import Path

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.arrays import ArrayFile, save_blocks
from mcae_jax.core.files.document import Document, ReadOptions
from mcae_jax.core.files.large_array import LargeArray
from mcae_jax.core.files.readers import read_arrays
from mcae_jax.core.limits import MOST_DOCUMENT_VALUES, check_document_size


class NumpyFile(ArrayFile):
    """The other arrays of an .npz file pass through."""

    def __init__(self, path: Path, held: dict[str, np.ndarray], options: ReadOptions) -> None:
        tables = [name for name, array in held.items() if array.ndim > 1]
        chosen = [options.array] if options.array else tables or list(held)
        if len(chosen) != 1 or chosen[0] not in held:
            raise InputError(f"{path} holds {', '.join(held)}; choose one with --array")
        self._name, self._arrays = chosen[0], held
        super().__init__(held[self._name], path, options)
        self.keep_beside(held)

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        if path.suffix.lower() == ".npy":
            return save_blocks(path, [self._typed(values)], len(values))
        # np.savez takes names as keywords, and so fails on an array called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in (self._arrays | {self._name: self._typed(values)}).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)


def read(path: Path, options: ReadOptions) -> Document:
    held = read_arrays(path, check_document_size)
    if path.suffix.lower() == ".npy" and held["train"].size > MOST_DOCUMENT_VALUES:
        return LargeArray(held["train"], path, options)
    return NumpyFile(path, held, options)


arrays = read_arrays
