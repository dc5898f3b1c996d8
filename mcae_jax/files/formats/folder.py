"""A folder with one sample per file: images, or .npy demonstrations."""

import re
import shutil
from pathlib import Path

import numpy as np

from mcae_jax.errors import InputError, check_document_size, check_row_size
from mcae_jax.files.arrays import ArrayFile
from mcae_jax.files.document import DAMAGE, ReadOptions, check_folder
from mcae_jax.files.formats import tiff
from mcae_jax.files.images import is_grey, read_image, with_channels, write_image
from mcae_jax.files.registry import open_arrays

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


class SampleFolder(ArrayFile):
    """The folder's other files are copied, since they may describe the samples."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        entries = sorted(path.glob("[!.]*"), key=_natural_order)
        images = [file for file in entries if file.suffix.lower() in IMAGE_SUFFIXES]
        arrays = [file for file in entries if file.suffix.lower() == ".npy"]
        if bool(images) == bool(arrays):
            raise InputError(f"{path} must hold either images or .npy files, one per sample")
        files = images or arrays
        samples = []
        for file in files:
            samples.append(sample := (_read_image if images else _read_array)(file))
            check_document_size(path, len(files) * sample.size)
            other_depth = images and sample.dtype != samples[0].dtype
            if sample.shape != samples[0].shape or other_depth:
                raise InputError(
                    f"{file.name} is {sample.dtype} of shape {sample.shape}, but {files[0].name} "
                    f"is {samples[0].dtype} of shape {samples[0].shape}; they must be alike"
                )
        stacked = np.stack(samples)
        self._shape = samples[0].shape
        # Copies of a channel would pass its noise off as signal.
        self._grey = bool(images) and is_grey(stacked) and options.model_size != samples[0].size
        if self._grey:
            stacked = stacked[..., 0] if stacked.shape[-1] == 3 else stacked[..., ::3]
        super().__init__(stacked, path, options)
        self._images, self.labels = bool(images), [file.name for file in files]
        self.kept = [("file", self.labels)]
        self.rounds |= self._images and self._dtype.kind in "iu"
        self._others = [file.name for file in sorted({*entries} - {*files}) if file.is_file()]
        if self._others:
            self.notes.append(f"Left alone: {len(self._others):,} other file(s).")
        if skipped := len(entries) - len(files) - len(self._others):
            self.notes.append(f"Skipped {skipped:,} folder(s).")

    def check_output(self, path: Path) -> None:
        check_folder(path, self.labels + self._others)
        for file in (self._source / name for name in self.labels):
            if _is_tiff(file) and not tiff.has_levels(file):
                raise InputError(tiff.NO_LEVELS.format(file))

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        path.mkdir()
        for name in self._others:
            shutil.copyfile(self._source / name, path / name)
        for name, new, read, old in zip(self.labels, values, self.values, self._array, strict=True):
            source = self._source / name
            if np.array_equal(new, read, equal_nan=True):  # Saving a JPEG again would change it.
                shutil.copyfile(source, path / name)
            elif self._images:
                write = tiff.write_pixels if _is_tiff(source) else write_image
                pixels = self._typed(new, old)
                pixels = with_channels(pixels, self._shape) if self._grey else pixels
                write(source, path / name, pixels)
            else:
                with (path / name).open("wb") as file:  # Each file has a type of its own.
                    np.save(file, self._typed(new, _read_array(source)))


read = SampleFolder


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_STARTS


def _read_array(path: Path) -> np.ndarray:
    mapped = open_arrays(path)["train"]
    check_row_size(mapped.shape, path)
    return np.array(mapped)


def _read_image(path: Path) -> np.ndarray:
    try:
        # Pillow would cut its levels to 8 bits, or take it for a single frame.
        if _is_tiff(path) and tiff.has_levels(path):
            return tiff.read_pixels(path)[0]
        return read_image(path)
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{path} is not an image that can be read ({error})") from None


def _natural_order(path: Path) -> list[str]:
    """frame2 comes before frame10, so that neighbouring frames are held out together."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]
