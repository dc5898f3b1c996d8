"""C3D files (see c3d.org). A copy gets the markers' new coordinates, and every other byte stays."""

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcae_jax.errors import InputError, check_document_size
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.header import numbered
from mcae_jax.files.table import Changes, Table, typed_contents

BLOCK, SIGNATURE = 512, 0x50
INTEL, DEC, MIPS = 84, 85, 86
# The most frames that the header or a whole-numbered POINT:FRAMES can count.
SATURATED = 2**16 - 1
# Parameters that list the points which a model has computed.
COMPUTED = "ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS"


class Processor(NamedTuple):
    """Whose numbers the file holds. A DEC float is four times an IEEE one, its halves swapped."""

    kind: int

    @property
    def order(self) -> str:
        return ">" if self.kind == MIPS else "<"

    def floats(self, words: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # Unseen points may hold any bits.
            values = self._swapped(words.astype(np.uint32)).view(np.float32).astype(float)
        return values / 4 if self.kind == DEC else values

    def words(self, floats: np.ndarray) -> np.ndarray:
        floats = floats * 4 + 0.0 if self.kind == DEC else floats  # DEC has no negative zero.
        return self._swapped(floats.astype(np.float32).view(np.uint32))

    def _swapped(self, words: np.ndarray) -> np.ndarray:
        return words << 16 | words >> 16 if self.kind == DEC else words


class PointLayout:
    """Each frame holds x, y, z and a residual for each point, and then the analog samples."""

    def __init__(self, content: bytes) -> None:
        start = (content[0] - 1) * BLOCK
        if not 0 < start < len(content) - 4 or content[start + 3] not in (INTEL, DEC, MIPS):
            raise ValueError("its parameters are not where its header says")
        self._processor = processor = Processor(content[start + 3])
        points, analogs, first, last, _, scale, block, ratio = struct.unpack_from(
            f"{processor.order}5HI2H", content, 2
        )
        self._parameters = _parameters(content, start + 4, processor)
        self.points = int(self._number("POINT:USED", points))
        self._scale = self._number("POINT:SCALE", 0) or processor.floats(np.array([scale]))[0]
        self._start = (int(block or self._number("POINT:DATA_START", 0)) - 1) * BLOCK
        if self._start <= start or self.points < 0 or not 0 < abs(self._scale) < math.inf:
            raise ValueError("its header gives no place or no scale for the points")
        if (samples := int(self._number("ANALOG:USED", 0)) * ratio) > SATURATED:
            analogs = samples
        self._type = np.dtype(processor.order + ("u4" if self._scale < 0 else "i2"))
        self._width = 4 * self.points + analogs
        self.first_frame = first
        self.frames = self._count_frames(content, last - first + 1) if self.points else 0

    def words(self, name: str) -> list[str]:
        """A list of over 255 entries goes on in NAME2, NAME3 and so on."""
        found: list[str] = []
        for part in range(1, len(self._parameters) + 1):
            more = self._parameters.get(f"{name}{part}" if part > 1 else name)
            if not isinstance(more, list):
                break
            found += more
        return found

    def read(self, content: bytes) -> np.ndarray:
        """Of shape (frames, points, 3), with NaN where a negative residual marks a gap."""
        values = self._decoded(self._cells(content))
        return np.where(values[..., 3:] < 0, np.nan, values[..., :3])

    def patch(self, content: bytearray, point: int, new: np.ndarray) -> None:
        """`new` has shape (frames, 3), with NaN where a coordinate stays."""
        cells = self._cells(content)[:, point]
        unseen, changed = self._decoded(cells[:, 3]) < 0, ~np.isnan(new)
        # One residual stands for three coordinates, so a gap is filled whole or not at all.
        filled = unseen & changed.all(axis=1)
        changed[unseen & ~filled] = False
        cells[:, :3][changed] = self._encoded(new[changed])
        cells[filled, 3] = 0  # This marks a point that was computed, not measured.

    def _cells(self, content: bytes | bytearray) -> np.ndarray:
        stored = np.frombuffer(content, self._type, self.frames * self._width, self._start)
        return stored.reshape(self.frames, -1)[:, : 4 * self.points].reshape(self.frames, -1, 4)

    def _decoded(self, cells: np.ndarray) -> np.ndarray:
        return self._processor.floats(cells) if self._scale < 0 else cells * self._scale

    def _encoded(self, values: np.ndarray) -> np.ndarray:
        if self._scale < 0:
            return self._processor.words(values)
        return (values / self._scale).round().clip(-(2**15), 2**15 - 1)

    def _number(self, name: str, default: float) -> float:
        value = self._parameters.get(name)
        return float(value[0]) if isinstance(value, np.ndarray) and len(value) else default

    def _count_frames(self, content: bytes, in_header: int) -> int:
        """Programs note a count beyond 16 bits in one of three ways, or not at all."""
        size, end = self._width * self._type.itemsize, len(content)
        if self._number("ROTATION:USED", 0):
            rotations = (int(self._number("ROTATION:DATA_START", 0)) - 1) * BLOCK
            end = min(end, rotations) if rotations > self._start else end
        room = max(end - self._start, 0) // size
        count = int(self._number("POINT:FRAMES", 0)) or in_header
        longer = [n for n in self._long_counts() if count in (SATURATED, n % 2**16) and n > count]
        if longer:
            count = longer[0]
        elif count == SATURATED or (count <= SATURATED and room >= count + 2**16):
            # Zeros fill the last block.
            padded = max(end - BLOCK, self._start)
            used = padded + len(content[padded:end].rstrip(b"\0")) - self._start
            count = max(count, min(room, -(-used // size)))
        elif count > room and 0 < in_header <= room and in_header < SATURATED:
            count = in_header
        if not 0 <= count <= room:
            raise ValueError(f"it promises {count:,} frames and holds {room:,}")
        return count

    def _long_counts(self) -> list[int]:
        counts = [int(self._number("POINT:LONG_FRAMES", 0))]
        ends = [self._parameters.get(f"TRIAL:ACTUAL_{end}_FIELD") for end in ("START", "END")]
        halves = [end for end in ends if isinstance(end, np.ndarray) and len(end) == 2]
        if len(halves) == 2:
            first, last = (int(low) + int(high) * 2**16 for low, high in halves)
            counts.append(last - first + 1)
        return counts


def _parameters(content: bytes, at: int, processor: Processor) -> dict[str, Any]:
    """By GROUP:NAME, each an array of numbers or a list of words."""
    groups, members = {}, {}
    while True:
        letters, group = struct.unpack_from("bb", content, at)
        if not letters or not group:
            break
        link = at + 2 + abs(letters)  # A negative length marks a locked entry.
        name = content[at + 2 : link].decode("latin-1").upper()
        if group < 0:
            groups[-group] = name
        else:
            members[group, name] = _value(content, link + 2, processor)
        if not (step := struct.unpack_from(f"{processor.order}H", content, link)[0]):
            break
        at = link + step
    return {f"{groups.get(group)}:{name}": value for (group, name), value in members.items()}


def _value(content: bytes, at: int, processor: Processor) -> np.ndarray | list[str] | None:
    """None for what cannot be read, which matters only if the points need it."""
    size, rank = struct.unpack_from("bB", content, at)
    shape, start = list(content[at + 2 : at + 2 + rank]), at + 2 + rank
    length = math.prod(shape) * abs(size)
    if size not in (-1, 1, 2, 4) or length > min(len(content) - start, 255 * BLOCK):
        return None
    stored = content[start : start + length]
    if size == -1:
        width = max(shape[0], 1) if shape else 1
        return [_text(stored[place : place + width]) for place in range(0, length, width)]
    numbers = np.frombuffer(stored, f"{processor.order}u{size}")
    return processor.floats(numbers) if size == 4 else numbers


def _text(stored: bytes) -> str:
    try:
        return stored.decode().strip(" \0")
    except UnicodeDecodeError:
        return stored.decode("latin-1").strip(" \0")


class Capture(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_document_size(path, path.stat().st_size // 4)
        content = path.read_bytes()
        if content[1:2] != bytes([SIGNATURE]):
            raise InputError(f"{path} does not start as a C3D file does")
        self._layout = stored = PointLayout(content)
        if not stored.frames:
            raise InputError(f"{path} holds no markers")
        labels = (stored.words("POINT:LABELS") + [""] * stored.points)[: stored.points]
        labels = [label or f"point {number}" for number, label in enumerate(labels, 1)]
        computed = {label for kind in COMPUTED for label in stored.words(f"POINT:{kind}")}
        names = ["Frame", *(f"{label} {axis}" for label in numbered(labels) for axis in "XYZ")]
        frames = stored.first_frame + np.arange(stored.frames)
        arrays = [frames, *stored.read(content).reshape(stored.frames, -1).T]
        contents = typed_contents(names, arrays, "C3D markers", options)
        measured = [c for c in range(1, len(names)) if labels[(c - 1) // 3] not in computed]
        layout = contents.layout._replace(measured=measured, zeros_are_gaps=True)
        super().__init__(path, contents._replace(layout=layout), options)

    def save(self, path: Path, changes: Changes) -> None:
        content, stays = bytearray(self._source.read_bytes()), np.full(self._layout.frames, np.nan)
        for point in {(column - 1) // 3 for column in changes}:
            columns = range(1 + 3 * point, 4 + 3 * point)
            new = [changes[column][0] if column in changes else stays for column in columns]
            self._layout.patch(content, point, np.stack(new, axis=1))
        path.write_bytes(content)


read = Capture
