"""Single images other than TIFF. Each is read at its full depth and written with its metadata."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from mcae_jax.errors import InputError, check_document_size
from mcae_jax.files.document import as_damage

# The application segments and the comment, but for Adobe's, which says how colours are coded.
NOTES = {*range(0xE0, 0xF0), 0xFE} - {0xEE}
# Within a scan, 0xFF comes only before a zero or a restart marker. It also serves as padding.
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
START, END = b"\xff\xd8", b"\xff\xd9"
# Of the Multi-Picture Format (CIPA DC-007): the bytes before its header, and the tag of its index.
MPF, MPF_HEADER, MP_ENTRIES = re.compile(rb"\xff\xe2..MPF\0", re.S), 8, 0xB002
# An entry has a picture's kind, size and offset, and its links to others, in four bytes each.
ENTRY_SIZE = 16
ARRAY_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "F")
# For each EXIF orientation: whether rows and columns swap, and then which are reversed.
TURNS = {
    2: (0, [1]),
    3: (0, [0, 1]),
    4: (0, [0]),
    5: (1, []),
    6: (1, [1]),
    7: (1, [0, 1]),
    8: (1, [0]),
}
# At the usual qualities, JPEG adds more error than denoising removes from a good image.
SAVE_OPTIONS: dict[str, dict] = {
    "JPEG": {"quality": 100, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
}
PNG_DEPTH, PNG_DEPTH_AND_COLOURS = 24, slice(24, 26)
# Chunks whose meaning depends on the depth and the kind of colours.
OF_THE_COLOURS = b"PLTE", b"tRNS", b"bKGD", b"sBIT", b"hIST"
# Pillow calls a JPEG that has further pictures MPO.
JPEG_FORMATS = "JPEG", "MPO"
NETPBM = re.compile(rb"P([2356])" + rb"(?:\s|#[^\r\n]*[\r\n])+(\d+)" * 3 + rb"\s")


def with_picture(old: bytes, new: bytes) -> bytes:
    """A preview, a gain map or a motion photo's video lies after the end of the picture."""
    segments, picture = list(_segments(old)), new
    for start, end in reversed(list(_segments(new))):
        if new[start + 1] in NOTES:
            picture = picture[:start] + picture[end:]
    notes, old_end = [span for span in segments if old[span[0] + 1] in NOTES], segments[-1][1]
    if not old.endswith(END, 0, old_end):
        old_end = len(old)
    head, new_end = START, len(picture) + sum(end - start for start, end in notes)
    for start, end in notes:
        shift = (new_end - len(head)) - (old_end - start)
        note = old[start:end]
        head += _reindexed(note, new_end, shift) if MPF.match(note) else note
    return head + picture.removeprefix(START) + old[old_end:]


def _segments(content: bytes) -> Iterator[tuple[int, int]]:
    """Where each of the first picture's starts and ends, without the coded data of the scans."""
    at = 0
    while marker := MARKER.search(content, at):
        at = marker.end()
        if marker[0] == END:
            yield marker.start(), at
            return
        at += int.from_bytes(content[at : at + 2])
        yield marker.start(), at


def _reindexed(note: bytes, size: int, shift: int) -> bytes:
    """With the first picture's `size`, and the others `shift` bytes further from this index."""
    tags, order = Image.Exif(), "<" if note.startswith(b"II", MPF_HEADER) else ">"
    try:
        tags.load(note[MPF_HEADER:])
        new = bytearray(old := tags[MP_ENTRIES])
        struct.pack_into(f"{order}I", new, 4, size)
        for place in range(ENTRY_SIZE + 8, len(old), ENTRY_SIZE):
            (offset,) = struct.unpack_from(f"{order}I", old, place)
            struct.pack_into(f"{order}I", new, place, offset and offset + shift)
    except (SyntaxError, KeyError, TypeError, struct.error):  # No reader can follow it either.
        return note
    return note.replace(old, new, 1)


def read_image(path: Path) -> np.ndarray:
    """Upright, as a viewer shows it."""
    # Pillow warns of sizes that are refused here anyway.
    with (
        as_damage(OSError, Image.DecompressionBombError),
        warnings.catch_warnings(action="ignore"),
        Image.open(path) as image,
    ):
        check_document_size(path, image.width * image.height * len(image.getbands()))
        if _has_several_frames(image, path):
            raise InputError(f"{path} holds several frames; save each as a file of its own")
        pixels = _pixels(image, path)
        swaps, reversed_axes = _turn(image)
    return np.flip(pixels.swapaxes(0, swaps), reversed_axes)


def write_image(source: Path, path: Path, pixels: np.ndarray) -> None:
    """The source with other pixels, in the shape and type that `read_image` gave."""
    old = source.read_bytes()
    with warnings.catch_warnings(action="ignore"), Image.open(source) as image:
        raw = _raw_layout(image)  # Loading forgets it.
        swaps, reversed_axes = _turn(image)
        pixels = np.ascontiguousarray(np.flip(pixels, reversed_axes).swapaxes(0, swaps))
        if image.format == "PNG":
            new = _with_png_chunks(_as_png(pixels), old)
        elif image.format in JPEG_FORMATS:
            new = with_picture(old, _saved_like(image, pixels))
        elif header := NETPBM.match(old):
            new = _with_netpbm_pixels(old, header, pixels)
        elif raw:
            stored = Image.fromarray(pixels).tobytes("raw", *raw[1])
            new = old[: raw[0]] + stored + old[raw[0] + len(stored) :]
        else:
            new = _saved_like(image, pixels)
        path.write_bytes(new)


def is_grey(images: np.ndarray) -> bool:
    """Whether a stack has colour channels that are all alike."""
    coloured = images.ndim == 4 and images.shape[-1] in (3, 4)
    return coloured and bool(np.all(images[..., 1:3] == images[..., :1]))


def with_channels(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Grey pixels, and any alpha, as a colour image of this shape."""
    return pixels.reshape(*shape[:2], -1)[..., [0, 0, 0, 1][: shape[-1]]]


def _has_several_frames(image: Image.Image, path: Path) -> bool:
    """A JPEG's preview, depth map or gain map is no frame, unlike the other half of a 3-D pair."""
    count = getattr(image, "n_frames", 1)
    if image.format != "MPO":
        return count > 1
    # An editor may have cut off the pictures and kept their index.
    with suppress(ValueError, SyntaxError), Image.open(path) as other:
        for frame in range(1, count):
            other.seek(frame)
            if (other.size, other.mode) == (image.size, image.mode):
                return True
    return False


def _turn(image: Image.Image) -> tuple[int, tuple[int, ...]]:
    swaps, axes = TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, []))
    return swaps, tuple(axes)


def _pixels(image: Image.Image, path: Path) -> np.ndarray:
    content = path.read_bytes()
    # Pillow would cut colours to 8 bits, and stretch Netpbm's levels.
    if header := NETPBM.match(content):
        return _netpbm_pixels(content, header)
    if image.format == "PNG" and content[PNG_DEPTH] == 16:
        if image.mode.startswith("I"):
            return np.asarray(image).astype(np.uint16)
        import imagecodecs

        needed = (c for kind, c in _png_chunks(content) if kind in (b"IHDR", b"IDAT", b"IEND"))
        with as_damage(imagecodecs.PngError):
            return imagecodecs.png_decode(content[:8] + b"".join(needed))
    if image.mode not in ARRAY_MODES:
        colours = "RGBA" if image.has_transparency_data else "RGB"
        image = image.convert("L" if image.mode == "1" else colours)
    return np.asarray(image)


def _raw_layout(image: Image.Image) -> tuple[int, tuple] | None:
    """Where the pixels of a plain bitmap start, and how they lie."""
    for codec, _, offset, layout in getattr(image, "tile", ()) if image.format == "BMP" else ():
        if codec == "raw" and layout[0] in ("L", "BGR", "BGRA"):
            return offset, layout
    return None


def _saved_like(image: Image.Image, pixels: np.ndarray) -> bytes:
    kind = "JPEG" if image.format in JPEG_FORMATS else str(image.format)
    notes = () if kind == "JPEG" else ("dpi", "icc_profile", "exif", "xmp")
    options = {key: image.info[key] for key in notes if key in image.info}
    new, draft = Image.fromarray(pixels), io.BytesIO()
    if image.mode == "CMYK":
        new = Image.frombytes("CMYK", new.size, pixels.tobytes())
    new.save(draft, kind, **options, **SAVE_OPTIONS.get(kind, {}))
    return draft.getvalue()


def _as_png(pixels: np.ndarray) -> bytes:
    if pixels.dtype == np.uint16 and pixels.ndim == 3:  # Pillow has no colours of this depth.
        import imagecodecs

        return bytes(imagecodecs.png_encode(pixels))
    Image.fromarray(pixels).save(draft := io.BytesIO(), "PNG")
    return draft.getvalue()


def _png_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, kind = 8, b""
    while kind != b"IEND" and at < len(content):
        size, kind = struct.unpack_from(">I4s", content, at)
        yield kind, content[at : (at := at + size + 12)]


def _with_png_chunks(new: bytes, old: bytes) -> bytes:
    """The old file with the new one's header and pixels."""
    fresh = list(_png_chunks(new))
    same = old[PNG_DEPTH_AND_COLOURS] == new[PNG_DEPTH_AND_COLOURS]
    swaps = {name: b"".join(c for kind, c in fresh if kind == name) for name in (b"IHDR", b"IDAT")}
    parts, end = [old[:8]], 8
    for kind, chunk in _png_chunks(old):
        end += len(chunk)
        if kind in swaps:
            parts.append(swaps[kind])
            swaps[kind] = b""
        elif same or kind not in OF_THE_COLOURS:
            parts.append(chunk)
    return b"".join(parts) + old[end:]


def _netpbm_pixels(content: bytes, header: re.Match[bytes]) -> np.ndarray:
    kind, width, height, most = map(int, header.groups())
    shape = (height, width, 3) if kind in (3, 6) else (height, width)
    dtype, count = np.dtype(">u2" if most > 255 else "u1"), int(np.prod(shape))
    if kind > 3:
        pixels = np.frombuffer(content, dtype, count, header.end())
    else:
        words = re.sub(rb"#[^\r\n]*", b"", content[header.end() :]).split()[:count]
        pixels = np.array(list(map(int, words)), dtype)
    return pixels.reshape(shape).astype(dtype.newbyteorder("="))


def _with_netpbm_pixels(old: bytes, header: re.Match[bytes], pixels: np.ndarray) -> bytes:
    pixels = pixels.clip(max=int(header[4]))
    if int(header[1]) <= 3:
        return header[0] + b"".join(b"%d\n" % level for level in pixels.flat)
    stored = pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()
    return header[0] + stored + old[header.end() + len(stored) :]
