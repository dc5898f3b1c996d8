"""MATLAB files. One variable gets new numbers, and the others keep their bytes.

SciPy cannot list a file that holds a string or another object, and damage can crash its reader.
"""

import math
import mmap
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mcae_jax.errors import InputError, check_document_size, check_file_size
from mcae_jax.files.arrays import ArrayFile, choose_array
from mcae_jax.files.document import Document, ReadOptions

HEADER, SUBSYSTEM = 128, slice(116, 124)
ORDERS = {b"IM": "<", b"MI": ">"}
MATRIX, COMPRESSED = 14, 15
COMPLEX, LOGICAL = 0x800, 0x200
# What MATLAB shows, and what the file holds: doubles that are whole may be stored as bytes.
CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), 6))
STORED = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
STORED_IN_VERSION_4 = "f8", "f4", "i4", "i2", "u2", "u1"
# Enough of a variable for its class, shape and name, even if it is compressed.
OPENING = 4096
HDF5 = 7


class Matrix(NamedTuple):
    """`place` is its part of the file. Unpacked, that has the numbers' bytes at `numbers`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    stored: np.dtype
    is_complex: bool
    place: slice
    numbers: slice
    packed: bool = False
    # Where the numbers' tag starts. Version 4 has none.
    tag: int | None = None


def version(path: Path) -> int:
    """4, 5 (which goes on to MATLAB's 7) or 7 (for 7.3, which is HDF5)."""
    with path.open("rb") as file:
        header = file.read(HEADER)
    if 0 in header[:4]:
        return 4
    if header[-2:] in ORDERS:
        return 7 if 2 in header[-4:-2] else 5
    if b"MATLAB".startswith(header[:6]):
        raise ValueError("its header is not whole")
    raise InputError(f"{path} does not start as a binary MATLAB file does; save it with -v7")


def find_matrices(path: Path) -> dict[str, Matrix]:
    """The full arrays of numbers at the top level."""
    walk = _version_4 if version(path) == 4 else _version_5
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = dict(walk(content))
    for name, matrix in found.items():
        size = math.prod(matrix.shape) * matrix.stored.itemsize
        if min(matrix.shape, default=-1) < 0 or size != matrix.numbers.stop - matrix.numbers.start:
            raise ValueError(f"the shape of {name} does not match its size")
    return found


def read_matrix(path: Path, matrix: Matrix) -> np.ndarray:
    if matrix.is_complex:
        raise InputError(f"{path} holds complex values, not real numbers")
    with path.open("rb") as file:
        file.seek(matrix.place.start)
        body = _unpacked(file.read(matrix.place.stop - matrix.place.start), matrix)
    numbers = np.frombuffer(memoryview(body)[matrix.numbers], matrix.stored)
    return numbers.reshape(matrix.shape, order="F").astype(matrix.dtype)


def with_matrix(content: bytes, matrix: Matrix, values: np.ndarray) -> bytes:
    """The file with other numbers in this matrix, which keeps its flags and its compression."""
    body, dtype = _unpacked(content[matrix.place], matrix), matrix.dtype
    before, after = content[: matrix.place.start], content[matrix.place.stop :]
    if matrix.tag is None:
        order = _order_in_version_4(body)
        dtype = matrix.stored if matrix.stored.kind == "f" else np.dtype(order + dtype.str[1:])
        kind = 1000 * (order == ">") + 10 * STORED_IN_VERSION_4.index(dtype.str[1:])
        opening = struct.pack(f"{order}i", kind) + body[4 : matrix.numbers.start]
        return before + opening + values.astype(dtype).tobytes("F") + after
    order = ORDERS[content[HEADER - 2 : HEADER]]
    code = next(code for code, kind in STORED.items() if kind == dtype.str[1:])
    numbers = values.astype(order + STORED[code]).tobytes("F")
    body = body[8 : matrix.tag] + _tagged(code, numbers, order) + bytes(-len(numbers) % 8)
    body = _tagged(MATRIX, body, order)
    body = _tagged(COMPRESSED, zlib.compress(body), order) if matrix.packed else body
    whole = bytearray(before + body + after)
    # The header points to the data of strings and other objects.
    (objects,) = struct.unpack(f"{order}Q", content[SUBSYSTEM])
    if matrix.place.start < objects < len(content):
        whole[SUBSYSTEM] = struct.pack(f"{order}Q", objects + len(whole) - len(content))
    return bytes(whole)


def _unpacked(element: bytes, matrix: Matrix) -> bytes:
    if not matrix.packed:
        return element
    # With room for the padding, so that the checksum is reached.
    return zlib.decompressobj().decompress(element[8:], matrix.numbers.stop + 16)


def _tagged(code: int, data: bytes, order: str) -> bytes:
    return struct.pack(f"{order}2I", code, len(data)) + data


def _version_5(content: mmap.mmap) -> Iterator[tuple[str, Matrix]]:
    order, end = ORDERS[content[HEADER - 2 : HEADER]], HEADER
    while (start := end) < len(content):
        kind, size = struct.unpack_from(f"{order}2I", content, start)
        if kind not in (MATRIX, COMPRESSED) or (end := start + 8 + size) > len(content):
            raise ValueError(f"no whole variable starts at byte {start:,}")
        opening = content[start : min(end, start + OPENING)]
        if kind == COMPRESSED:
            opening = zlib.decompressobj().decompress(opening[8:], OPENING)
        if len(opening) <= 8:
            continue
        (flags,) = struct.unpack_from(f"{order}I", opening, 16)
        if flags & 0xFF not in CLASSES or flags & LOGICAL:
            continue
        _, sizes, at = _part(opening, 24, order)
        _, name, at = _part(opening, at, order)
        code, numbers, _ = _part(opening, at, order)
        if code not in STORED:
            raise ValueError(f"the numbers of the variable at byte {start:,} have no known type")
        shape = tuple(np.frombuffer(opening[sizes], f"{order}i4").tolist())
        dtype, stored = np.dtype(CLASSES[flags & 0xFF]), np.dtype(order + STORED[code])
        place, packed = slice(start, end), kind == COMPRESSED
        matrix = Matrix(shape, dtype, stored, bool(flags & COMPLEX), place, numbers, packed, at)
        if opening[name]:  # The objects' data has no name.
            yield opening[name].decode("latin-1"), matrix


def _part(body: bytes, at: int, order: str) -> tuple[int, slice, int]:
    """Its type, its data and where the next starts. Up to four bytes may lie within the tag."""
    code, size = struct.unpack_from(f"{order}2I", body, at)
    if code >> 16:
        return code & 0xFFFF, slice(at + 4, at + 4 + (code >> 16)), at + 8
    return code, slice(at + 8, at + 8 + size), at + 8 + size + -size % 8


def _version_4(content: mmap.mmap) -> Iterator[tuple[str, Matrix]]:
    end = 0
    while (start := end) < len(content):
        order = _order_in_version_4(content[start : start + 4])
        kind, *shape, is_complex, letters = struct.unpack_from(f"{order}5I", content, start)
        if kind >= 2000 or (precision := kind % 1000 // 10) >= len(STORED_IN_VERSION_4):
            raise ValueError(f"the variable at byte {start:,} has no known type")
        stored = np.dtype(order + STORED_IN_VERSION_4[precision])
        size, is_full = math.prod(shape) * stored.itemsize, kind % 10 == 0
        numbers = slice(20 + letters, 20 + letters + size)
        if (end := start + numbers.stop + size * (is_full and is_complex == 1)) > len(content):
            raise ValueError(f"no whole variable starts at byte {start:,}")
        if is_full:
            name = content[start + 20 : start + numbers.start].rstrip(b"\0").decode("latin-1")
            where = slice(start, end), numbers
            yield name, Matrix(tuple(shape), np.dtype(float), stored, is_complex == 1, *where)


def _order_in_version_4(opening: bytes) -> str:
    return "<" if opening[2:4] == b"\0\0" else ">"


class Variable(ArrayFile):
    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        found = find_matrices(path)
        name, note = choose_array(path, {n: each.shape for n, each in found.items()}, options.array)
        self._matrix = found[name]
        check_document_size(path, math.prod(self._matrix.shape))
        super().__init__(read_matrix(path, self._matrix), path, options)
        others = {
            name: read_matrix(path, each).ravel()
            for name, each in found.items()
            if math.prod(each.shape) == len(self.values) and not each.is_complex
        }
        self.keep_beside(others)
        self.notes += note

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        path.write_bytes(with_matrix(self._source.read_bytes(), self._matrix, self._typed(values)))


def read(path: Path, options: ReadOptions) -> Document:
    if version(path) == HDF5:
        from mcae_jax.files.formats.hdf5 import Dataset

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
