"""TIFF files: a stack of images, or one image whose lines are the samples."""

import math
import shutil
from pathlib import Path

import numpy as np
import tifffile

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.arrays import ArrayFile
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.limits import check_document_size

# Tags of the layout, those that the arguments below write, and those that point into the file.
WRITTEN_ANEW = {*range(254, 267), 270, 273, *range(277, 285), 296, 305, 317, 320, *range(322, 326)}
WRITTEN_ANEW |= {330, *range(338, 342), 347, *range(529, 533), 34665, 34853, 40965}


class Stack(ArrayFile):
    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        pixels, axes = read_pixels(path)
        # Times, depths and planar channels all number images.
        leading = max(axes.find("Y"), 1) if len(axes.rstrip("S")) > 2 else 1
        super().__init__(pixels.reshape(-1, *pixels.shape[leading:]), path, options)

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        write_pixels(self._source, path, self._typed(values))


read = Stack


def has_levels(path: Path) -> bool:
    """Whether its pixels are grey or RGB levels, not a palette's numbers or single bits."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        return page.photometric in (0, 1, 2) and page.bitspersample >= 8


def read_pixels(path: Path) -> tuple[np.ndarray, str]:
    """As they are stored, with the letters of their axes."""
    with tifffile.TiffFile(path) as file:
        check_document_size(path, sum(math.prod(series.shape) for series in file.series))
        if len({(series.shape, series.dtype) for series in file.series}) != 1:
            raise InputError(f"{path} holds images of several sizes, or none; save one stack in it")
        if len(file.series[0].levels) > 1:
            raise InputError(f"{path} is a pyramid, whose smaller levels would not match; save one")
        if not has_levels(path) and not file.is_imagej:
            raise InputError(f"{path} has a palette or single bits; save it as grey or RGB")
        if len(file.series) == 1:
            return file.series[0].asarray(), file.series[0].axes
        return np.stack([series.asarray() for series in file.series]), "I" + file.series[0].axes


def write_pixels(source: Path, path: Path, pixels: np.ndarray) -> None:
    """A plain file is copied and changed in place. Another is packed anew, without loss."""
    with tifffile.TiffFile(source) as file:
        pixels = pixels.astype(file.series[0].dtype.newbyteorder(file.byteorder))
        if all(offsets := [series.dataoffset or 0 for series in file.series]):
            shutil.copyfile(source, path)
            with path.open("r+b") as copy:
                for offset, part in zip(offsets, pixels.reshape(len(offsets), -1), strict=True):
                    copy.seek(offset)
                    copy.write(part.tobytes())
            return
        pages = [page.aspage() for series in file.series for page in series.pages if page]
        with tifffile.TiffWriter(
            path, bigtiff=file.is_bigtiff, byteorder=file.byteorder, ome=False
        ) as writer:
            for page, image in zip(pages, pixels.reshape(-1, *pages[0].shape), strict=True):
                writer.write(
                    image,
                    photometric=page.photometric,
                    planarconfig=page.planarconfig if page.samplesperpixel > 1 else None,
                    extrasamples=page.extrasamples or None,
                    colormap=page.colormap,
                    compression=None if page.compression == 1 else "zlib",
                    resolution=page.resolution,
                    resolutionunit=page.resolutionunit,
                    description=page.description.encode() or None,
                    software=page.software.encode() or False,
                    metadata=None,
                    extratags=[tag.astuple() for tag in page.tags if tag.code not in WRITTEN_ANEW],
                )
