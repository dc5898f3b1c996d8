"""NumPy's .npy and .npz files."""

import copy
import math
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mcae_jax.errors import MOST_DOCUMENT_VALUES, InputError, check_document_size, check_file_size
from mcae_jax.files.arrays import ArrayFile, LargeArray
from mcae_jax.files.document import DAMAGE, Document, ReadOptions, as_damage, check_length


class NumpyFile(ArrayFile):
    """The other members of an .npz file pass through, and each keeps its compression."""

    def __init__(self, path: Path, held: dict[str, np.ndarray], options: ReadOptions) -> None:
        tables = [name for name, array in held.items() if array.ndim > 1]
        chosen = [options.array] if options.array else tables or list(held)
        if len(chosen) != 1 or chosen[0] not in held:
            raise InputError(f"{path} holds {', '.join(held)}; choose one with --array")
        self._name = chosen[0]
        super().__init__(held[self._name], path, options)
        self.keep_beside(held)

    def check_output(self, path: Path) -> None:
        super().check_output(path)
        if path.suffix.lower() == ".npz":  # Members that are no arrays have not been read yet.
            try:
                with as_damage(RuntimeError), zipfile.ZipFile(self._source) as archive:
                    if member := archive.testzip():
                        raise ValueError(f"{member} cannot be read")
            except DAMAGE as error:
                raise InputError(f"{self._source} is cut off or damaged ({error})") from None

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        if np.array_equal(values, self.values, equal_nan=True):  # So whole numbers stay whole.
            shutil.copyfile(self._source, path)
        elif path.suffix.lower() == ".npy":
            with path.open("wb") as file:
                np.save(file, self._typed(values))
        else:
            self._write_archive(path, self._typed(values))

    def _write_archive(self, path: Path, array: np.ndarray) -> None:
        with zipfile.ZipFile(self._source) as old, zipfile.ZipFile(path, "w") as new:
            new.comment = old.comment
            for member in old.infolist():
                with new.open(copy.copy(member), "w", force_zip64=True) as file:
                    if member.filename.removesuffix(".npy") == self._name:
                        np.save(file, array)
                    else:
                        with old.open(member) as content:
                            shutil.copyfileobj(content, file)


def read(path: Path, options: ReadOptions) -> Document:
    held = arrays(path, check_document_size)
    if path.suffix.lower() == ".npy" and held["train"].size > MOST_DOCUMENT_VALUES:
        return LargeArray(held["train"], path, options)
    return NumpyFile(path, held, options)


def arrays(
    path: Path, check_size: Callable[[Path, int], None] = check_file_size
) -> dict[str, np.ndarray]:
    try:
        if path.suffix.lower() == ".npy":
            # Mapping refuses a header that promises more than the file holds, before allocating.
            return {"train": np.lib.format.open_memmap(path, mode="r")}
        # zipfile raises it for a method or a flag that it does not know.
        with as_damage(RuntimeError), zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            check_size(path, sum(_promised_values(archive, member) for member in members))
            return {m.filename[:-4]: np.lib.format.read_array(archive.open(m)) for m in members}
    except ValueError as error:
        if not isinstance(error, InputError) and "object" in str(error).lower():
            raise InputError(f"{path} holds Python objects; save arrays of numbers") from None
        raise


def _promised_values(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """NumPy would allocate whatever the header says."""
    if member.header_offset < 0:
        raise ValueError("an array starts before the file does")
    with archive.open(member) as file:
        short = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
        if not dtype.hasobject:
            check_length(math.prod(shape) * dtype.itemsize, member.file_size - file.tell())
    return math.prod(shape) * -(-dtype.itemsize // 8)
