"""TIFF files: a stack of images, or one image."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tifffile import PHOTOMETRIC, TIFF, TiffFile

from mcae_jax.errors import InputError, check_document_size
from mcae_jax.files.arrays import ArrayFile
from mcae_jax.files.document import ReadOptions, as_damage
from mcae_jax.files.numbers import parse_number
from mcae_jax.files.patches import has_picture_shape
from mcae_jax.files.tiff_pages import Planes, check_codecs, check_pages, open_tiff, patch_pixels

# What tifffile raises when tags contradict each other. Its codecs raise RuntimeError.
ERRORS = (
    LookupError,
    RuntimeError,
    TypeError,
    AttributeError,
    AssertionError,
    ArithmeticError,
    OSError,
)
NO_LEVELS = "{} has a palette or under 8 bits a channel; save it as grey or RGB"


class Stack(ArrayFile):
    """An OME stack that is spread over several files is read, and written, as one."""

    keeps_type = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        with as_damage(*ERRORS):
            self._planes = Planes(path)
        with _opened(path) as file:
            self._is_indexed = bool(file.micromanager_metadata)
            no_data = parse_number(str(file.pages.first.tags.valueof("GDAL_NODATA", "")), ".")
        with self._as_one_file(path) as whole:
            pixels, axes = read_pixels(whole, path)
        # Times, depths and planar channels all number images.
        leading = max(axes.find("Y"), 1) if len(axes.rstrip("S")) > 2 else 1
        if options.pictures and axes[0] == "Y" and has_picture_shape(pixels.shape):
            leading = 0
        fill = [] if no_data is None else [no_data]
        super().__init__(pixels.reshape(-1, *pixels.shape[leading:]), path, options, fill)
        self.other_files = self._planes.others
        if self.other_files:
            self.notes.append(
                f"The stack lies in {len(self.other_files) + 1:,} files, taken as one."
            )

    def check_output(self, path: Path) -> None:
        super().check_output(path)
        if master := self._planes.master:
            raise InputError(
                f"{self._source.name} is described in {master}, which would lead readers to the "
                "noisy files; give their folder instead"
            )
        if path.exists() and any(map(path.samefile, self.other_files)):
            raise InputError(f"{path} is another part of the stack; choose a new name")
        if self._is_indexed:
            self._check_index(path)

    def _check_index(self, path: Path) -> None:
        """Readers find Micro-Manager's planes by its own index, and its files by their names."""
        source = self._source
        if self.other_files:
            raise InputError(
                f"{source.name} is part of a Micro-Manager stack in several files, whose index "
                "would not match one file; save the stack as a single TIFF first"
            )
        is_beside = path.resolve().parent == source.resolve().parent and path.name != source.name
        if is_beside and ("_MMStack" in path.name or path.with_name("NDTiff.index").exists()):
            raise InputError(
                f"readers would take {path.name} for part of the noisy Micro-Manager stack beside "
                "it; choose another folder"
            )

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        self._planes.gather(path)
        if not np.array_equal(values, self.values, equal_nan=True):
            patch_pixels(path, self._typed(values), _follows_ome(path))

    @contextmanager
    def _as_one_file(self, path: Path) -> Iterator[Path]:
        if not self._planes.names_files:
            yield path
            return
        self._planes.check_others()
        size, shapes = 0, set()
        for part in path, *self._planes.others:
            with _opened(part, follow_ome=False) as file:
                size += sum(math.prod(series.shape) for series in file.series)
                shapes |= {(series.keyframe.shape, series.dtype) for series in file.series}
                _check_stack(path, file, size, shapes)
        with tempfile.TemporaryDirectory() as folder:
            with as_damage(*ERRORS):
                self._planes.gather(whole := Path(folder, "stack.tif"))
            yield whole


read = Stack


def has_levels(path: Path) -> bool:
    """Whether its pixels are levels of grey or colour, not a palette's numbers or bits."""
    with _opened(path) as file:
        return _has_levels(file)


def read_pixels(path: Path, source: Path | None = None) -> tuple[np.ndarray, str]:
    """Those in the file itself, as they are stored, with the letters of their axes."""
    with _opened(path, _follows_ome(path)) as file:
        size = sum(math.prod(series.shape) for series in file.series)
        _check_stack(source or path, file, size, {(s.shape, s.dtype) for s in file.series})
        try:
            stacks = [series.asarray() for series in file.series]
        except NotImplementedError as error:
            raise InputError(f"{source or path} cannot be read: {error}") from None
        if len(stacks) == 1:
            return stacks[0], file.series[0].axes
        return np.stack(stacks), "I" + file.series[0].axes


def write_pixels(source: Path, path: Path, pixels: np.ndarray) -> None:
    """For a file that keeps its name and its neighbours."""
    shutil.copyfile(source, path)
    patch_pixels(path, pixels, _follows_ome(source))


@contextmanager
def _opened(path: Path, follow_ome: bool = True) -> Iterator[TiffFile]:
    with as_damage(*ERRORS), open_tiff(path, is_ome=None if follow_ome else False) as file:
        yield file


def _follows_ome(path: Path) -> bool:
    """Not if the description has planes that are elsewhere, or that were never recorded."""
    with _opened(path) as file:
        if not file.is_ome or Planes(path).others:
            return False
        pages = (page for series in file.series for page in series.pages)
        return all(page is not None and page.parent is file for page in pages)


def _has_levels(file: TiffFile) -> bool:
    page = file.pages.first
    deep = isinstance(page.bitspersample, int) and page.bitspersample >= 8
    return deep and page.photometric not in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MASK)


def _check_stack(path: Path, file: TiffFile, size: int, kinds: set[tuple]) -> None:
    check_document_size(path, size)
    if not kinds:
        raise ValueError("it holds no image")
    check_pages(file)
    if len(kinds) > 1:
        raise InputError(f"{path} holds images of several sizes; save one stack in it")
    if len(file.series[0].levels) > 1:
        raise InputError(f"{path} is a pyramid, whose smaller levels would not match; save one")
    if not _has_levels(file) and not file.is_imagej:
        raise InputError(NO_LEVELS.format(path))
    for page in (series.keyframe for series in file.series):
        check_codecs(page)
        if page.compression not in TIFF.DECOMPRESSORS:
            name = getattr(page.compression, "name", page.compression)
            raise InputError(f"{path} has the compression {name}, which is not read; use zlib")
