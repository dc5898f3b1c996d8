"""IDX files, as MNIST and its kin come in, packed or not."""

import gzip
import math
import struct
from functools import partial
from pathlib import Path

import numpy as np

from mcae_jax.errors import InputError, check_file_size
from mcae_jax.files.arrays import ReadOnly
from mcae_jax.files.document import check_length

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
READ_AT_ONCE = 2**24


def arrays(path: Path) -> dict[str, np.ndarray]:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in IDX_TYPES:
            raise InputError(
                f"{path} is not an IDX, .npy, .npz, .amat, .mat, .bin or .skeleton file; "
                "unpack an archive and name its folder"
            )
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        check_file_size(path, math.prod(shape))
        promised, body = math.prod(shape) * np.dtype(IDX_TYPES[code]).itemsize, bytearray()
        while len(body) <= promised and (piece := file.read(READ_AT_ONCE)):
            body += piece
    check_length(promised, len(body))
    return {"train": np.frombuffer(body, IDX_TYPES[code]).reshape(shape)}


read = partial(ReadOnly, arrays)
