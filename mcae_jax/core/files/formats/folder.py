"""A folder with one sample per file: images, or .npy demonstrations."""

import re
import shutil
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.arrays import ArrayFile, save_blocks
from mcae_jax.core.files.document import ReadOptions, check_folder
from mcae_jax.core.files.formats import tiff
from mcae_jax.core.files.readers import read_arrays
from mcae_jax.core.limits import check_document_size, check_row_size

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
ARRAY_MODES = ("L", "LA", "RGB", "RGBA", "F")
# At the usual qualities, JPEG adds more error than denoising removes from a good image.
FINEST_JPEG = {"quality": 100, "subsampling": 0}
SAVE_OPTIONS: dict[str, dict] = {
    ".jpg": FINEST_JPEG,
    ".jpeg": FINEST_JPEG,
    ".webp": {"lossless": True},
}


class SampleFolder(ArrayFile):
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
        # Copies of a channel would pass its noise off as signal.
        self._grey = (
            bool(images)
            and _is_grey(stacked)
            and stacked.shape[-1] <= 4
            and options.model_size != samples[0].size
        )
        if self._grey:
            stacked = stacked[..., 0] if stacked.shape[-1] == 3 else stacked[..., ::3]
        super().__init__(stacked, path, options)
        self._images, self.labels = bool(images), [file.name for file in files]
        self.kept = [("file", self.labels)]
        self.rounds |= self._images and self._dtype.kind in "iu"
        if skipped := len(entries) - len(files):
            self.notes.append(f"Skipped {skipped} other file(s) or folder(s).")

    def check_output(self, path: Path) -> None:
        check_folder(path, self.labels)

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        path.mkdir()
        kept = np.all(values == self.values, axis=tuple(range(1, values.ndim)))
        for name, sample, same in zip(self.labels, self._typed(values), kept, strict=True):
            if not self._images:
                save_blocks(path / name, [sample], len(sample))
            elif same:  # Saving a JPEG file again would change it.
                shutil.copyfile(self._source / name, path / name)
            else:
                self._write_image(path / name, sample)

    def _write_image(self, path: Path, pixels: np.ndarray) -> None:
        source = self._source / path.name
        if _is_tiff(source):
            stored = tiff.read_pixels(source)[0]
            if self._grey:
                stored[..., :3], stored[..., 3:] = np.split(
                    pixels.reshape(*stored.shape[:2], -1), [1], 2
                )
            return tiff.write_pixels(source, path, stored if self._grey else pixels)
        image = Image.fromarray(pixels)
        with Image.open(source) as original:
            image = (
                image.convert(original.mode)
                if self._grey and original.mode in ARRAY_MODES
                else image
            )
            kept = {
                key: original.info[key] for key in ("dpi", "icc_profile") if key in original.info
            }
        image.save(path, **kept, **SAVE_OPTIONS.get(path.suffix.lower(), {}))


read = SampleFolder


def _is_tiff(path: Path) -> bool:
    """One that Pillow would cut to 8 bits, turn over or take for a single frame."""
    return path.suffix.lower() in (".tif", ".tiff") and tiff.has_levels(path)


def _is_grey(images: np.ndarray) -> bool:
    coloured = images.ndim == 4 and images.shape[-1] >= 3
    return coloured and bool(np.all(images[..., 1:3] == images[..., :1]))


def _read_array(path: Path) -> np.ndarray:
    mapped = read_arrays(path)["train"]
    check_row_size(mapped.shape, path)
    return np.array(mapped)


def _read_image(path: Path) -> np.ndarray:
    try:
        if _is_tiff(path):
            check_row_size((pixels := tiff.read_pixels(path)[0]).shape, path)
            return pixels
        # Pillow warns of sizes that are refused here anyway.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as opened:
            check_row_size((*opened.size, len(opened.getbands())), path)
            if getattr(opened, "n_frames", 1) > 1:
                raise InputError(f"{path} holds several frames; save each as a file of its own")
            return _pixels(ImageOps.exif_transpose(opened), path)
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not an image that can be read ({error})") from None


def _pixels(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode.startswith("I"):  # Converting these would clip them at 255.
        pixels = np.asarray(image)
        if pixels.min() < 0 or pixels.max() >= 2**16:
            raise InputError(f"{path} has pixels beyond 16 unsigned bits; save it as .npy")
        return pixels.astype(np.uint16)
    if image.mode not in ARRAY_MODES:
        colours = "RGBA" if image.has_transparency_data else "RGB"
        image = image.convert("L" if image.mode == "1" else colours)
    return np.asarray(image)


def _natural_order(path: Path) -> list[str]:
    """frame2 comes before frame10, so that neighbouring frames are held out together."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]
