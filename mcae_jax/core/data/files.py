"""Arrays from one file, by its format."""

import gzip
import math
import struct
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from mcae_jax.core.data.image_sets import READERS
from mcae_jax.core.data.skeletons import read_skeletons
from mcae_jax.core.errors import InputError

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
DAMAGE = (ValueError, EOFError, TokenError, struct.error, zlib.error)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The file's arrays by name. Outside `.npz` files, they are "train" and "train_labels"."""
    if not path.is_file():
        raise InputError(
            f"the data file {path} " + ("is a folder" if path.exists() else "is missing")
        )
    try:
        if path.suffix.lower() == ".npy":
            # Mapping refuses a header that promises more than the file holds, before allocating.
            return {"train": np.lib.format.open_memmap(path, mode="r")}
        if path.suffix.lower() == ".npz":
            return _read_npz(path)
        if path.suffix.lower() == ".skeleton":
            return {"train": read_skeletons([path], action=None)}
        if reader := READERS.get(path.suffix.lower()):
            return dict(zip(("train", "train_labels"), reader(path), strict=True))
        return {"train": _read_idx(path)}
    except InputError:
        raise
    except (*DAMAGE, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        if "object" in str(error).lower():
            raise InputError(f"{path} holds Python objects; save arrays of numbers") from None
        raise InputError(f"{path} is cut off or damaged ({error})") from None


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return {name: np.asarray(archive[name]) for name in archive.files}


def _read_idx(path: Path) -> np.ndarray:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in IDX_TYPES:
            raise InputError(
                f"{path} is not an IDX, .npy, .npz, .amat, .mat, .bin or .skeleton file; "
                "unpack an archive and name its folder"
            )
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        body = file.read()
    promised = math.prod(shape) * np.dtype(IDX_TYPES[code]).itemsize
    if len(body) != promised:
        raise ValueError(f"its header promises {promised:,} bytes and {len(body):,} follow")
    return np.frombuffer(body, IDX_TYPES[code]).reshape(shape)
