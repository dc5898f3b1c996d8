"""Documents that are one array of samples: held, too large to hold, or only read."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from mcae_jax.arrays.rows import check_layout, sample_ids
from mcae_jax.display import listed
from mcae_jax.errors import InputError, check_document_size, check_row_size
from mcae_jax.files.coordinates import MARKS, marked_as_lost, unseen
from mcae_jax.files.dialect import Dialect
from mcae_jax.files.document import ReadOptions
from mcae_jax.files.measurements import SELDOM
from mcae_jax.files.numbers import parse_number
from mcae_jax.files.patches import are_pictures, has_picture_shape
from mcae_jax.files.registry import format_of

# Their dimensions and their last size. With one more dimension, three would be colours.
POINT_SHAPES = (3, 2), (3, 3), (4, 2)
# Beside coordinates beyond this, a last one within 0 and 1 is a confidence.
PIXELS = 50
EXACT_IN_A_FLOAT = 2**53
SAMPLED_ROWS = 100_000
SAMPLED_VALUES = 32_000_000
BLOCK_VALUES = 4_000_000


class ArrayFile:
    """What documents without named columns have in common. Each format adds `write`.

    With `keeps_type`, whole numbers stay whole. Otherwise only bytes do, and
    numbers that a float cannot hold. A `fill` value that the file declares is no measurement, and
    stays where it is.
    """

    keeps_type = False
    # Beside the source, which may be one part of a whole.
    other_files: Sequence[Path] = ()
    names: list[str] | None = None
    likelihoods: np.ndarray | None = None
    dialect = Dialect()

    def __init__(
        self, array: np.ndarray, source: Path, options: ReadOptions, fill: Sequence[float] = ()
    ) -> None:
        if options.columns or options.keep or options.min_likelihood is not None:
            raise InputError("--columns, --keep and --min-likelihood are for tables, not arrays")
        check_layout(array, source)
        if not (options.pictures and has_picture_shape(array.shape[1:])):
            check_row_size(array.shape[1:], source)
        self._array, self._source, self._markers = array, source, options.missing
        self._dtype, ids, self._marks = array.dtype, self._held_rows(), 0
        self._has_points = (array.ndim, array.shape[-1]) in POINT_SHAPES and array.dtype.kind == "f"
        self._keep_zeros = options.keep_zeros
        self.values = self._read(ids)
        self._locked = np.broadcast_to(False, self.values.shape)
        with np.errstate(over="ignore"):  # Text has more digits than float32 does.
            self._fill = np.array(fill, array.dtype if array.dtype.kind == "f" else float)
        if len(fill):
            self._locked = np.isin(self.values, self._fill)
            self.values[self._locked] = np.nan
        is_byte = array.dtype == np.uint8
        is_whole = self.keeps_type and array.dtype.kind in "iu"
        self.rounds: bool = is_byte or is_whole or _exceeds_floats(array)
        self.bounds: tuple[float, float] | None = (0, 255) if is_byte else None
        self.labels = [f"sample {index}" for index in ids]
        self.kept: list[tuple[str, list[str]]] = []
        self.notes = [f"Read {len(array):,} samples of shape {array.shape[1:]}."]
        self.notes += [MARKS.format(self._marks)] * bool(self._marks)
        self._passed = np.zeros(array.shape[1:], bool)
        if self._has_points and len(ids) == len(array):
            self._pass_what_is_no_position()
        if count := np.count_nonzero(self._locked):
            self.notes.append(f"{count:,} cell(s) hold the declared fill value, and stay.")
            # As constants, columns that hold nothing else take no part in a model.
            if not (options.pictures and are_pictures(array.shape)):
                self._passed |= self._locked.any(axis=0) & np.isnan(self.values).all(axis=0)
                self.values[:, self._passed] = 0

    def keep_beside(self, others: Mapping[str, np.ndarray]) -> None:
        """Arrays with an entry for each sample may label them."""
        self.kept = [
            (name, list(map(str, array.tolist())))
            for name, array in others.items()
            if array.shape == self.values.shape[:1]
        ]

    def check_output(self, path: Path) -> None:
        suffix = self._source.suffix.lower()
        if format_of(path) != format_of(self._source) or (
            suffix[:3] == ".np" and path.suffix.lower() != suffix
        ):
            raise InputError(f"the output has the input's format, so {path} must end in {suffix}")

    def check_entries(self, path: Path) -> None:
        if path.suffix.lower() != ".npy":
            raise InputError(f"for arrays or images that is an array, so {path} must be .npy")

    def write_entries(self, path: Path, entries: np.ndarray, words: Sequence[str] = ()) -> None:
        save_blocks(path, [entries.reshape(self.values.shape)], len(entries))

    @property
    def locked(self) -> np.ndarray:
        return self._locked.reshape(len(self.values), -1)

    def all_rows(self, codes: np.ndarray) -> tuple[list[tuple[str, list[str]]], np.ndarray]:
        return self.kept, codes

    def with_lost_frames(self) -> Self:
        return self

    def _pass_what_is_no_position(self) -> None:
        """Strays, and a confidence after x and y. As constants, they take no part in a model."""
        seen, last = np.isfinite(self.values).mean(axis=0), self.values[..., -1]
        self._passed |= seen <= SELDOM * seen.max()
        is_share = self.values.shape[-1] == 3 and not ((last < 0) | (last > 1)).any()
        if is_share and (np.abs(self.values) > PIXELS).any():
            self._passed[..., -1], self.likelihoods = True, np.repeat(last[..., None], 3, axis=-1)
        if self._passed.any():
            self.values[:, self._passed] = 0
            self.notes.append(
                f"Kept as they are: {self._passed.sum():,} value(s) of each sample, which are "
                "confidences or are seldom seen."
            )

    def _held_rows(self) -> np.ndarray:
        check_document_size(self._source, self._array.size)
        return np.arange(len(self._array))

    def _read(self, ids: np.ndarray) -> np.ndarray:
        rows = self._array[ids]
        values = np.array(rows, np.float64)
        for marker in self._markers:
            if (number := parse_number(marker, ".")) is None:
                raise InputError(f"--missing must be a number for an array, not {marker!r}")
            values[rows == number] = np.nan
        if self._has_points:
            for point in values.reshape(len(values), -1, values.shape[-1]).swapaxes(0, 1):
                lost = np.isinf(point).any(axis=1)
                if not self._keep_zeros:
                    lost = marked_as_lost(point, None, False)
                self._marks += np.isfinite(point[lost]).all(axis=1).sum()
                point[lost] = np.nan
        values[unseen(values)] = np.nan
        for row, *cell in np.argwhere(np.isinf(values))[:1].tolist():
            raise InputError(f"{self._source} holds an infinity at index {[int(ids[row]), *cell]}")
        return values

    def _typed(self, values: np.ndarray, old: np.ndarray | None = None) -> np.ndarray:
        """The `old` array, or else the whole one, with the cells that differ in `values`.

        The others never pass through a float. A gap that is left keeps its marker.
        """
        old = self._array if old is None else old
        is_whole = old.dtype.kind in "iu" and (self.rounds or _exceeds_floats(old))
        typed = np.array(old, old.dtype if is_whole or old.dtype.kind == "f" else np.float64)
        changed = ~(np.isnan(values) | self._passed | (values == old.astype(np.float64)))
        new = storable(values[changed], typed.dtype)
        # A measurement that came to lie on the fill value would be lost.
        typed[changed] = np.where(np.isin(new, self._fill), typed[changed], new)
        return typed


def storable(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest numbers that the type holds."""
    if dtype.kind == "f":
        return values.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    # As a float, the largest number of 64 bits is rounded up, and would wrap around.
    top = float(most) if float(most) == most else np.nextafter(float(most), 0)
    return values.round().clip(float(least), top).astype(dtype)


def _exceeds_floats(array: np.ndarray) -> bool:
    is_wide = array.dtype.kind in "iu" and array.dtype.itemsize == 8
    return is_wide and max(-int(array.min()), int(array.max())) > EXACT_IN_A_FLOAT


def choose_array(
    path: Path, shapes: Mapping[str, tuple[int, ...]], wanted: str | None
) -> tuple[str, list[str]]:
    """The largest, unless one is `wanted`, and a note if there was a choice."""
    tables = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    if not tables and not wanted:
        raise InputError(
            f"{path} holds no dense array of numbers with rows and columns at its top level"
        )
    if wanted and (wanted := wanted.lstrip("/")) not in shapes:
        raise InputError(f"{path} holds {', '.join(tables)}; choose one with --array")
    name = wanted or max(tables, key=lambda name: math.prod(shapes[name]))
    others = f", the largest of {listed(tables)}; --array names another" * (len(tables) > 1)
    return name, [f"The array is {name}{'' if wanted else others}."]


def save_blocks(path: Path, blocks: Iterable[np.ndarray], rows: int) -> None:
    """One .npy file. It is not mapped, since a full disk would then end the process."""
    with path.open("wb") as file:
        for block in map(np.ascontiguousarray, blocks):
            if not file.tell():
                header = np.lib.format.header_data_from_array_1_0(block)
                header["shape"] = rows, *block.shape[1:]
                np.lib.format.write_array_header_1_0(file, header)
            file.write(block.data)


class LargeArray(ArrayFile):
    """`values` holds a sample, for the fit and the report. Results are written block by block."""

    def __init__(self, array: np.ndarray, path: Path, options: ReadOptions) -> None:
        super().__init__(array, path, options)
        self.rows = len(self._array)
        self.notes.append(
            f"Only {len(self.values):,} of them, drawn at random, are fitted to or reported on."
        )

    def blocks(self) -> Iterator[np.ndarray]:
        return map(self._read, self._block_ids())

    def write_cleaned(self, path: Path, clean: Callable[[np.ndarray], np.ndarray]) -> None:
        def cleaned(ids: np.ndarray) -> np.ndarray:
            block = self._read(ids)
            return self._typed(clean(block).reshape(block.shape), self._array[ids])

        save_blocks(path, map(cleaned, self._block_ids()), self.rows)

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        raise TypeError("`values` is only a sample; use write_cleaned")

    def _block_ids(self) -> Iterator[np.ndarray]:
        size = BLOCK_VALUES // self._array[0].size
        for start in range(0, self.rows, size):
            yield np.arange(start, min(start + size, self.rows))

    def _held_rows(self) -> np.ndarray:
        most = min(SAMPLED_ROWS, SAMPLED_VALUES // self._array[0].size)
        return sample_ids(len(self._array), most)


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
