"""One image in a file of its own, other than TIFF."""

import shutil
from pathlib import Path

import numpy as np

from mcae_jax.errors import InputError
from mcae_jax.files.arrays import ArrayFile
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.images import is_grey, read_image, with_channels, write_image

JPEG = {".jpg", ".jpeg"}


class Picture(ArrayFile):
    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        pixels = read_image(path)[None]
        # Copies of a channel would pass its noise off as signal.
        self._shape, self._grey = pixels.shape[1:], is_grey(pixels)
        if self._grey:
            pixels = pixels[..., 0] if pixels.shape[-1] == 3 else pixels[..., ::3]
        super().__init__(pixels, path, options)
        self.labels = [path.name]

    def check_output(self, path: Path) -> None:
        if {path.suffix.lower(), suffix := self._source.suffix.lower()} not in ({suffix}, JPEG):
            raise InputError(f"the output has the input's format, so {path} must end in {suffix}")

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        if np.array_equal(values, self.values, equal_nan=True):  # Saving a JPEG would change it.
            shutil.copyfile(self._source, path)
            return
        pixels = self._typed(values)[0]
        pixels = with_channels(pixels, self._shape) if self._grey else pixels
        write_image(self._source, path, pixels)


read = Picture
