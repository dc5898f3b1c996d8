"""An MNIST variant: a line of pixels and a label for each image."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np

from mcae_jax.errors import check_text_size
from mcae_jax.files.arrays import ReadOnly

AMAT_SIDE = 28


def arrays(path: Path) -> dict[str, np.ndarray]:
    check_text_size(path)
    with warnings.catch_warnings(action="ignore"):  # An empty file is refused below.
        table = np.loadtxt(path, np.float32, ndmin=2, encoding="utf-8-sig")
    if table.shape[1] != AMAT_SIDE**2 + 1 or (table[:, -1] % 1).any():
        raise ValueError(f"each line must hold {AMAT_SIDE**2} pixels and a whole label")
    images = table[:, :-1].reshape(-1, AMAT_SIDE, AMAT_SIDE)
    return {"train": images, "train_labels": table[:, -1].astype(int)}


read = partial(ReadOnly, arrays)
