"""A new picture for a JPEG file, which keeps its notes and whatever follows the picture."""

import re
import struct
from collections.abc import Iterator

from PIL import Image

# The application segments and the comment, but for Adobe's, which says how colours are coded.
NOTES = {*range(0xE0, 0xF0), 0xFE} - {0xEE}
# Within a scan, 0xFF comes only before a zero or a restart marker. It also serves as padding.
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
START, END = b"\xff\xd8", b"\xff\xd9"
# Of the Multi-Picture Format (CIPA DC-007): the bytes before its header, and the tag of its index.
MPF, MPF_HEADER, MP_ENTRIES = re.compile(rb"\xff\xe2..MPF\0", re.S), 8, 0xB002
# An entry has a picture's kind, size and offset, and its links to others, in four bytes each.
ENTRY_SIZE = 16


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
