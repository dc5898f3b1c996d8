"""MATLAB files. One variable gets new numbers, and the others keep their bytes."""

import math
from pathlib import Path

import numpy as np

from mcae_jax.core.files.arrays import ArrayFile, choose_array
from mcae_jax.core.files.document import Document, ReadOptions
from mcae_jax.core.files.mat_variables import find_matrices, read_matrix, version, with_matrix
from mcae_jax.core.limits import check_document_size, check_file_size

HDF5 = 7


class Variable(ArrayFile):
    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        found = find_matrices(path)
        name, note = choose_array(path, {n: each.shape for n, each in found.items()}, options.array)
        self._matrix = found[name]
        check_document_size(path, math.prod(self._matrix.shape))
        super().__init__(read_matrix(path, self._matrix), path, options)
        self.keep_beside(
            {
                name: read_matrix(path, each).ravel()
                for name, each in found.items()
                if math.prod(each.shape) == len(self.values) and not each.is_complex
            }
        )
        self.notes += note

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        path.write_bytes(with_matrix(self._source.read_bytes(), self._matrix, self._typed(values)))


def read(path: Path, options: ReadOptions) -> Document:
    if version(path) == HDF5:
        from mcae_jax.core.files.formats.hdf5 import Dataset

        return Dataset(path, options, matlab=True)
    return Variable(path, options)


def arrays(path: Path) -> dict[str, np.ndarray] | None:
    """SVHN's images lie along the last axis, and its zeros have the label 10."""
    found = {} if version(path) == HDF5 else find_matrices(path)
    if not {"X", "y"} <= found.keys() or len(found["X"].shape) != 4:
        return None
    check_file_size(path, sum(math.prod(found[name].shape) for name in "Xy"))
    images, labels = (read_matrix(path, found[name]) for name in "Xy")
    return {"train": np.moveaxis(images, -1, 0), "train_labels": labels.ravel().astype(int) % 10}
