"""What every kind of input offers to the commands, and what its reader raises for damage."""

import gzip
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Protocol

import numpy as np

from mcae_jax.errors import InputError
from mcae_jax.files.dialect import Dialect

DAMAGE = (
    ValueError,
    EOFError,
    OverflowError,
    SyntaxError,
    TokenError,
    struct.error,
    zlib.error,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
)


def check_length(promised: int, held: int) -> None:
    if held != promised:
        follow = "more" if held > promised else f"{held:,}"
        raise ValueError(f"its header promises {promised:,} bytes and {follow} follow")


@contextmanager
def as_damage(*kinds: type[Exception]) -> Iterator[None]:
    """For a call to a library that reports damage with errors which elsewhere mean a bug."""
    try:
        yield
    except kinds as error:
        if isinstance(error, OSError) and error.errno:  # Such as a file that may not be read.
            raise
        raise ValueError(error) from error


@dataclass(frozen=True)
class ReadOptions:
    """`columns` and `keep` hold names or patterns; `model_columns` holds exact names.

    `model_size` is the number of values in a row that a saved model needs. With `pictures`, one
    image is one sample, and otherwise each of its lines is.
    """

    columns: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    groups: str | None = None
    time: str | None = None
    model_columns: tuple[str, ...] = ()
    model_size: int | None = None
    missing: tuple[str, ...] = ()
    min_likelihood: float | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_rows: int | None = None
    array: str | None = None
    table: str | None = None
    keep_zeros: bool = False
    pictures: bool = False


class Document(Protocol):
    """`values` holds the samples as rows, with NaN in the gaps. `write` rounds them if `rounds`."""

    values: np.ndarray
    names: list[str] | None
    labels: list[str]
    kept: list[tuple[str, list[str]]]
    bounds: tuple[float, float] | None
    rounds: bool
    dialect: Dialect
    notes: list[str]

    @property
    def locked(self) -> np.ndarray:
        """The `values` that take no new one, such as a formula's result, in flat rows."""

    def all_rows(self, codes: np.ndarray) -> tuple[list[tuple[str, list[str]]], np.ndarray]:
        """The kept columns and `codes`, with the rows that held no value put back."""

    def with_lost_frames(self) -> "Document":
        """With the rows that hold no value too, which a recording can fill from those around."""

    def check_output(self, path: Path) -> None:
        """Raises unless `write` can make this path."""

    def write(self, path: Path, values: np.ndarray, resolution: np.ndarray) -> None:
        """The same document with other values, each exact to its column's `resolution`."""

    def check_entries(self, path: Path) -> None:
        """Raises unless `write_entries` can make this path."""

    def write_entries(self, path: Path, entries: np.ndarray, words: Sequence[str] = ()) -> None:
        """A number for each of `values`, in the document's shape. A table has its word instead."""


def check_folder(path: Path, names: Sequence[str]) -> None:
    """For an output that is a folder with these files."""
    if path.is_file() or path.suffix.lower() in (".csv", ".npy", ".npz", ".xlsx", ".png", ".tif"):
        raise InputError(f"the input is a folder or several files, so {path} must be a folder")
    for other in sorted({file.name for file in path.glob("*")} - set(names)):
        raise InputError(f"{path} holds {other}, which would be lost; choose a new folder")
