"""New pixels for the pages of a TIFF file, written where they lie, so that every tag stays."""

import io
import math
import os
import shutil
import struct
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from mcae_jax.errors import InputError

LOSSLESS = {
    COMPRESSION[name]
    for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")
}
# tifffile reads and writes these by itself.
BUILT_IN = COMPRESSION.NONE, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE
JPEG = COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY
# The fill order, the predictor, and the tables and settings of JPEG and of its colour space.
OLD_ENCODING = {266, 317, 347, *range(512, 522), *range(529, 533)}
# Tags of the layout, those that `append_pages` gives by name, and those that point into the file.
WRITTEN_ANEW = {*range(254, 267), 270, 273, *range(277, 285), 296, 305, 320, *range(322, 326)}


WRITTEN_ANEW |= {330, *range(338, 342), 32997, 32998, 34665, 34853, 40965, *OLD_ENCODING}


def open_tiff(path: Path, **options: Any) -> TiffFile:
    """Without the conventions by which tifffile would rescale pixels or look in other files."""
    return TiffFile(path, is_mmstack=False, is_ndtiff=False, is_mdgel=False, **options)


def check_pages(file: TiffFile) -> None:
    """tifffile would make do with the pages and the strips that it finds."""
    form, stream = file.tiff, file.filehandle
    stream.seek(file.pages.next_page_offset or 0)
    if struct.unpack(form.offsetformat, stream.read(form.offsetsize))[0] >= stream.size:
        raise ValueError("a page lies beyond its end")
    for series in (each for each in file.series if not each.dataoffset):
        for page in (each.aspage() for each in series.pages if each):
            places = list(zip(page.dataoffsets, page.databytecounts, strict=True))
            if len(places) != math.prod(page.chunked) or max(map(sum, places)) > stream.size:
                raise ValueError("a page lacks some of its pixels")
            if (page.shape, page.dtype) != (series.keyframe.shape, series.keyframe.dtype):
                raise ValueError("a page differs from the others of its stack")


def check_codecs(page: TiffPage) -> None:
    """Without the extra, this fails for a page that needs it, and not only after the fit."""
    packed = page.bitspersample not in (1, 8, 16, 32, 64)
    if page.compression not in BUILT_IN or page.predictor not in (1, 2) or packed:
        import imagecodecs  # noqa: F401


def patch_pixels(path: Path, pixels: np.ndarray, follow_ome: bool = True) -> None:
    """`pixels` has those of all series. A lossy compression gives way to zlib."""
    with (
        path.open("r+b") as stream,
        open_tiff(stream, is_ome=None if follow_ome else False) as file,  # type: ignore[arg-type]
    ):
        pages: list[tuple[TiffPage, np.ndarray]] = []
        for series, part in zip(file.series, pixels.reshape(len(file.series), -1), strict=True):
            if series.dataoffset:  # Of a large stack, ImageJ describes only the first page.
                stream.seek(series.dataoffset)
                stream.write(part.astype(series.dtype.newbyteorder(file.byteorder)).tobytes())
            else:
                own = [page.aspage() for page in series.pages if page]
                pages += zip(own, part.reshape(len(own), -1), strict=True)
        _patch_pages(stream, pages)


def append_pages(path: Path, others: Sequence[Path]) -> list[int]:
    """Adds other files' pages, stored as its own are. Returns where each file's pages end."""
    with path.open("r+b") as stream, open_tiff(stream, is_ome=False) as file:  # type: ignore[arg-type]
        own = [page.aspage() for page in file.pages]
        _patch_pages(stream, [(page, page.asarray()) for page in own if not _is_repeatable(page)])
    with open_tiff(path, is_ome=False) as file:
        encoding, ends = _encoding(first := file.pages.first), [len(own)]
    with tifffile.TiffWriter(path, append="force", ome=False) as writer:
        for other in others:
            with open_tiff(other, is_ome=False) as file:
                for page in (each.aspage() for each in file.pages):
                    writer.write(
                        page.asarray(),
                        photometric=first.photometric,
                        extrasamples=page.extrasamples or None,
                        colormap=page.colormap,
                        resolution=page.resolution,
                        resolutionunit=page.resolutionunit,
                        software=page.software.encode() or False,
                        extratags=[t.astuple() for t in page.tags if t.code not in WRITTEN_ANEW],
                        **encoding,
                    )
                ends.append(ends[-1] + len(file.pages))
    return ends


def _patch_pages(stream: IO[bytes], pages: list[tuple[TiffPage, np.ndarray]]) -> None:
    users = Counter(offset for page, _ in pages for offset in page.dataoffsets)
    for page, image in pages:
        offsets, segments = [], _segments(page, image)
        places = zip(segments, page.dataoffsets, page.databytecounts, strict=True)
        for segment, offset, size in places:
            # Strips that were alike may share their place.
            if room := size * (users[offset] == 1):
                stream.seek(offset)
                stream.write(bytes(room))
            offsets.append(stream.seek(offset) if len(segment) <= room else _end(stream))
            stream.write(segment)
        kind = "Tile" if page.is_tiled else "Strip"
        _set(page, f"{kind}Offsets", offsets)
        _set(page, f"{kind}ByteCounts", list(map(len, segments)))
        if not _is_repeatable(page):
            _retag(stream, page)


def _end(stream: IO[bytes]) -> int:
    stream.write(bytes(stream.seek(0, os.SEEK_END) % 2))
    return stream.tell()


def _set(page: TiffPage, name: str, numbers: list[int]) -> None:
    if (tag := page.tags.get(name)) is not None:
        too_narrow = tag.dtype == tifffile.DATATYPE.SHORT and max(numbers) >= 2**16
        tag.overwrite(numbers, dtype=tifffile.DATATYPE.LONG if too_narrow else None)


def _is_repeatable(page: TiffPage) -> bool:
    """Whether new pixels can be stored as the old ones are, without loss."""
    whole_bytes = page.dtype is not None and page.bitspersample == 8 * page.dtype.itemsize
    is_packed = page.compression != COMPRESSION.NONE
    usual = page.predictor in (1, 3 if page.sampleformat == 3 else 2)[: 1 + is_packed]
    return page.compression in LOSSLESS and whole_bytes and usual and page.fillorder == 1


def _encoding(page: TiffPage) -> dict[str, Any]:
    same, deep = _is_repeatable(page), page.imagedepth > 1
    plain = page.compression == COMPRESSION.NONE
    return {
        "compression": page.compression if same or plain else COMPRESSION.ADOBE_DEFLATE,
        "predictor": page.predictor if same else 1,
        "planarconfig": page.planarconfig if page.samplesperpixel > 1 else None,
        "tile": (page.tiledepth,) * deep + (page.tilelength, page.tilewidth)
        if page.is_tiled
        else None,
        "rowsperstrip": page.rowsperstrip,
        "volumetric": deep,
        "metadata": None,
    }


def _segments(page: TiffPage, image: np.ndarray) -> list[bytes]:
    """The strips or tiles, which tifffile encodes as part of a file of their own."""
    tifffile.imwrite(
        draft := io.BytesIO(),
        image.reshape(page.shape).astype(page.dtype),
        byteorder=page.parent.byteorder,
        photometric="minisblack",
        **_encoding(page),
    )
    content = draft.getvalue()
    with TiffFile(io.BytesIO(content)) as file:
        places = zip(file.pages.first.dataoffsets, file.pages.first.databytecounts, strict=True)
        return [content[offset : offset + size] for offset, size in places]


def _retag(stream: IO[bytes], page: TiffPage) -> None:
    """For pixels that are now stored as they were decoded."""
    _set(page, "Compression", [_encoding(page)["compression"]])
    _set(page, "BitsPerSample", [8 * np.dtype(page.dtype).itemsize] * page.samplesperpixel)
    if page.compression in JPEG and (page.photometric, page.planarconfig) == (PHOTOMETRIC.YCBCR, 1):
        _set(page, "PhotometricInterpretation", [PHOTOMETRIC.RGB])
    form = page.parent.tiff
    stream.seek(page.offset)
    (count,) = struct.unpack(form.tagnoformat, stream.read(form.tagnosize))
    tags = [stream.read(form.tagsize) for _ in range(count)]
    next_page = stream.read(form.offsetsize)
    tags = [t for t in tags if struct.unpack_from(f"{form.byteorder}H", t)[0] not in OLD_ENCODING]
    stream.seek(page.offset)
    stream.write(struct.pack(form.tagnoformat, len(tags)) + b"".join(tags) + next_page)


class Planes:
    """`others` are the other files of the stack. `master` describes it, if this file does not."""

    def __init__(self, path: Path) -> None:
        with open_tiff(path) as file:
            text = file.ome_metadata
        try:
            self._xml = minidom.parseString(text or "<OME/>")
        except ExpatError:  # Then tifffile ignores it too.
            self._xml = minidom.parseString("<OME/>")
        self._path, links = path, self._elements("UUID")
        own = self._elements("OME")[0].getAttribute("UUID") if self._elements("OME") else ""
        names = [link.getAttribute("FileName") for link in links]
        ids = ["".join(node.toxml() for node in link.childNodes).strip() for link in links]
        # A file that was renamed still has its id, or names no other.
        own_names = {name for name, id_ in zip(names, ids, strict=True) if id_ == own} or (
            set(names) if len(set(names)) == 1 else {path.name}
        )
        # The file of each link.
        self._holders = [path if name in {"", *own_names} else path.parent / name for name in names]
        self.names_files = bool(links)
        self.others = list(dict.fromkeys(file for file in self._holders if file != path))
        masters = (each.getAttribute("MetadataFile") for each in self._elements("BinaryOnly"))
        self.master = next(masters, None)

    def check_others(self) -> None:
        for other in self.others:
            if ".." in other.parts[len(self._path.parent.parts) :] or not (
                other.is_relative_to(self._path.parent) and other.is_file()
            ):
                raise InputError(
                    f"{self._path} is part of a stack with {other.name}, which is not beside it; "
                    "put it there, or give the folder to clean the files that are"
                )

    def gather(self, path: Path) -> None:
        """Writes one file that holds every plane and names no file, whatever it is called."""
        shutil.copyfile(self._path, path)
        if not self.names_files:
            return
        with open_tiff(path) as file:
            ends = append_pages(path, self.others) if self.others else [len(file.pages)]
        spans = dict(zip([self._path, *self.others], map(range, [0, *ends], ends), strict=False))
        xml = minidom.parseString(self._xml.toxml())
        links = xml.getElementsByTagNameNS("*", "UUID")
        for link, holder in zip(links, self._holders, strict=True):
            planes, span = link.parentNode, spans[holder]
            assert isinstance(planes, minidom.Element)
            if not (planes.hasAttribute("PlaneCount") or planes.hasAttribute("NumPlanes")):
                count = 1 if planes.hasAttribute("IFD") else len(span)
                planes.setAttribute("PlaneCount", str(count))
            planes.setAttribute("IFD", str(span.start + int(planes.getAttribute("IFD") or 0)))
            planes.removeChild(link)
        with open_tiff(path, mode="r+") as file:
            file.pages.first.tags["ImageDescription"].overwrite(xml.toxml("UTF-8"))

    def _elements(self, name: str) -> list[minidom.Element]:
        return list(self._xml.getElementsByTagNameNS("*", name))
