"""MATLAB files. One variable is written anew, and the others keep their bytes."""

import io
import math
import struct
from pathlib import Path

import numpy as np
from scipy.io import loadmat, savemat
from scipy.io.matlab import MatReadError, matfile_version, varmats_from_mat

from mcae_jax.core.files.arrays import ArrayFile, choose_array
from mcae_jax.core.files.document import Document, ReadOptions
from mcae_jax.core.files.image_sets import apart, mat_variables
from mcae_jax.core.files.readers import read_arrays
from mcae_jax.core.limits import check_document_size

NUMBERS = ("double", "single", "int", "uint")
HEADER, SUBSYSTEM = 128, slice(116, 124)


class Variable(ArrayFile):
    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        shapes = _shapes(path)
        self._name, note = choose_array(path, shapes, options.array)
        check_document_size(path, math.prod(shapes[self._name]))
        rows = shapes[self._name][0]
        names = [n for n, shape in shapes.items() if n == self._name or math.prod(shape) == rows]
        held = apart(loadmat, path.resolve(), appendmat=False, variable_names=names)
        # MATLAB may store doubles as whole numbers. Complex ones are refused below.
        kind = {name: kind for name, _, kind in mat_variables(path)}[self._name]
        array = (
            held[self._name] if np.iscomplexobj(held[self._name]) else held[self._name].astype(kind)
        )
        super().__init__(array, path, options)
        self.keep_beside({name: held[name].ravel() for name in names})
        self.notes += note

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        old, new = self._source.read_bytes(), io.BytesIO()
        if old[HEADER - 2 : HEADER] != b"IM":  # Version 4, or a big-endian machine's.
            held = {
                name: each for name, each in loadmat(io.BytesIO(old)).items() if name[:2] != "__"
            }
            return savemat(path, held | {self._name: self._typed(values)}, appendmat=False)
        savemat(new, {self._name: self._typed(values)}, do_compression=True)
        parts = [
            (new if name == self._name else variable).getvalue()[HEADER:]
            for name, variable in varmats_from_mat(io.BytesIO(old))
        ]
        whole = bytearray(old[:HEADER] + b"".join(parts))
        if old[SUBSYSTEM].strip(
            b" \0"
        ):  # The header points to the objects' data, which comes last.
            whole[SUBSYSTEM] = struct.pack("<Q", len(whole) - len(parts[-1]))
        path.write_bytes(whole)


def read(path: Path, options: ReadOptions) -> Document:
    if _is_hdf5(path):
        from mcae_jax.core.files.formats.hdf5 import Dataset

        return Dataset(path, options, matlab=True)
    return Variable(path, options)


def arrays(path: Path) -> dict[str, np.ndarray] | None:
    """SVHN's images lie along the last axis."""
    is_svhn = not _is_hdf5(path) and len((shapes := _shapes(path)).get("X", ())) == 4
    return read_arrays(path) if is_svhn and "y" in shapes else None


def _is_hdf5(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(matfile_version(file)[0] == 2)
    except MatReadError as error:
        raise ValueError(error) from None


def _shapes(path: Path) -> dict[str, tuple[int, ...]]:
    listed = mat_variables(path)
    return {
        name: shape for name, shape, kind in listed if kind.startswith(NUMBERS) and name[:2] != "__"
    }
