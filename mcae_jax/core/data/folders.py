"""A data set in a folder, under the file names that its makers gave it."""

import re
from pathlib import Path

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.formats.folder import IMAGE_SUFFIXES
from mcae_jax.core.files.formats.skeletons import read_skeletons
from mcae_jax.core.files.registry import open_arrays

FILE_NAMES = {
    "train": r"train-images.idx3-ubyte(\.gz)?|data_batch_\d\.bin|train_32x32\.mat",
    "test": r"t10k-images.idx3-ubyte(\.gz)?|test_batch\.bin|test_32x32\.mat",
    "train_labels": r"train-labels.idx1-ubyte(\.gz)?",
    "test_labels": r"t10k-labels.idx1-ubyte(\.gz)?",
}


def read_folder(folder: Path, action: int | None) -> dict[str, np.ndarray]:
    # A file that lies there both packed and unpacked counts once.
    files = {
        path.name.lower().removesuffix(".gz").replace(".idx", "-idx"): path
        for path in sorted(folder.glob("[!.]*"), reverse=True)
        if path.is_file()
    }
    paths = [path for _, path in sorted(files.items())]
    if skeletons := [path for path in paths if path.suffix.lower() == ".skeleton"]:
        return {"train": read_skeletons(skeletons, action)}
    arrays = {}
    for part, pattern in FILE_NAMES.items():
        found = [open_arrays(path) for path in paths if re.fullmatch(pattern, path.name.lower())]
        if len({piece["train"].shape[1:] for piece in found}) > 1:
            raise InputError(f"{folder} holds several data sets; give each its own folder")
        for name in found[0] if found else ():
            arrays[name.replace("train", part)] = np.concatenate([piece[name] for piece in found])
    if "train" not in arrays and any(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
        return open_arrays(folder)
    if "train" not in arrays:
        raise InputError(
            f"{folder} is a folder without train-images-idx3-ubyte (MNIST and its kin), "
            "data_batch_1.bin (CIFAR-10's binary version), train_32x32.mat (SVHN) "
            "or .skeleton files (NTU RGB+D), and without images"
        )
    return arrays
