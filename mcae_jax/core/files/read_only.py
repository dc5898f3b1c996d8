"""A file in a format that is only read, such as a paper's data set. It is written as .npy."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.arrays import ArrayFile, save_blocks
from mcae_jax.core.files.document import ReadOptions


class ReadOnly(ArrayFile):
    def __init__(
        self, arrays: Callable[[Path], dict[str, np.ndarray]], path: Path, options: ReadOptions
    ) -> None:
        held = arrays(path)
        super().__init__(held["train"], path, options)
        self.keep_beside(held)

    def check_output(self, path: Path) -> None:
        if path.suffix.lower() != ".npy":
            raise InputError(f"this format is only read, so {path} must end in .npy")

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        save_blocks(path, [self._typed(values)], len(values))
