"""A batch of CIFAR-10's binary version: a label, then the red, green and blue planes."""

from functools import partial
from pathlib import Path

import numpy as np

from mcae_jax.errors import check_file_size
from mcae_jax.files.arrays import ReadOnly

CIFAR_RECORD = 1 + 3 * 32 * 32


def arrays(path: Path) -> dict[str, np.ndarray]:
    size = path.stat().st_size
    if not size or size % CIFAR_RECORD:
        raise ValueError(f"CIFAR-10 has {CIFAR_RECORD:,} bytes per image, and it has {size:,}")
    check_file_size(path, size)
    records = np.fromfile(path, np.uint8).reshape(-1, CIFAR_RECORD)
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return {"train": images, "train_labels": records[:, 0]}


read = partial(ReadOnly, arrays)
