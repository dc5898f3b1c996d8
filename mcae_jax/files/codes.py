"""The output of `embed` and `features`: new columns for each row."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mcae_jax.display import as_text
from mcae_jax.errors import InputError
from mcae_jax.files import registry
from mcae_jax.files.arrays import LargeArray, save_blocks
from mcae_jax.files.document import Document
from mcae_jax.files.numbers import format_column, is_number
from mcae_jax.files.registry import check_conversion, from_text

RESOLUTION = 1e-5
ROWS_AT_ONCE = 8192


def check_apart(path: Path, sources: Sequence[Path]) -> None:
    """For an output that cannot stand in for the input."""
    for source in filter(Path.exists, sources):
        if path.exists() and (
            source.samefile(path) or (path.is_dir() and source.parent.samefile(path))
        ):
            raise InputError(
                f"{path} is the input, whose values would be lost; choose another name"
            )
        if source.is_dir() and path.resolve().parent == source.resolve() and path.suffix == ".npy":
            raise InputError(
                f"{path} would be taken for a sample of {source}; choose another folder"
            )


def check_codes_output(path: Path, sources: Sequence[Path]) -> None:
    check_apart(path, sources)
    if path.is_dir() or path.suffix.lower() != ".npy":
        registry.check_export(path)


def check_codes_fit(path: Path, document: Document) -> None:
    """What the output's format must hold, as far as that is known before the fit."""
    if path.suffix.lower() != ".npy":
        rows = document.rows if isinstance(document, LargeArray) else len(document.values)
        check_conversion(path, rows, len(document.kept), (cells for _, cells in document.kept))


def write_codes(
    path: Path, document: Document, encode: Callable[[np.ndarray], np.ndarray], names: Sequence[str]
) -> None:
    """The kept columns and then the new ones, or in a .npy file the new ones alone."""
    blocks: Iterable[np.ndarray]
    if isinstance(document, LargeArray):
        kept, rows = document.kept, document.rows
        blocks = map(encode, _cut_small(document.blocks()))
    else:
        kept, codes = document.all_rows(encode(document.values))
        blocks, rows = _cut_small([codes]), len(codes)
    if path.suffix.lower() == ".npy":
        return save_blocks(path, blocks, rows)
    old, new = [name for name, _ in kept], list(names)
    while set(old) & set(new):
        new = [f"new_{name}" for name in new]
    if registry.format_of(path) not in (registry.TEXT, None):
        check_conversion(path, rows, len(old + new), [])
        labels = [from_text(cells, path) for _, cells in kept]
        return registry.export(path, old + new, [*labels, *np.concatenate(list(blocks)).T])
    dialect, header = document.dialect, [str(as_text(name)) for name in old + new]
    if not dialect.is_source:
        # The first file's encoding may lack characters that the others have.
        dialect = dialect if dialect.mark else replace(dialect, encoding="utf-8")
        kept = [
            (name, [cell if is_number(cell) else str(as_text(cell)) for cell in cells])
            for name, cells in kept
        ]
    lines = zip(*(cells for _, cells in kept), _spelt(blocks, dialect.decimal), strict=True)
    dialect.write(path, itertools.chain([header], ((*own, *code) for *own, code in lines)))


def _cut_small(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Codes can be far wider than the rows, and wider still as text."""
    for block in blocks:
        yield from np.array_split(block, -(-len(block) // ROWS_AT_ONCE))


def _spelt(blocks: Iterable[np.ndarray], decimal: str) -> Iterator[tuple[str, ...]]:
    for block in blocks:
        yield from zip(*(format_column(code, RESOLUTION, decimal) for code in block.T), strict=True)
