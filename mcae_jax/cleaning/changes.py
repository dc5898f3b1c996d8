"""What was done to each cell, and files with an entry for each cell."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mcae_jax.core.files.arrays import save_blocks
from mcae_jax.core.files.document import Document
from mcae_jax.core.files.large_array import LargeArray
from mcae_jax.core.report.changes import Changes

ACTIONS = np.array(["kept", "smoothed", "filled", "replaced", "guessed", "left empty"], object)
KEPT, SMOOTHED, FILLED, REPLACED, GUESSED, LEFT_EMPTY = range(len(ACTIONS))


def actions(before: np.ndarray, after: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """Each cell's place in `ACTIONS`."""
    done = np.where(before == after, np.uint8(KEPT), np.uint8(SMOOTHED))
    done[jumps & (before != after)], done[np.isnan(before)] = REPLACED, FILLED
    return done


class Tally(NamedTuple):
    """`counts` has the shape (columns, `ACTIONS`). `jumps` counts them kept or not."""

    counts: np.ndarray
    jumps: int

    @classmethod
    def of(cls, done: np.ndarray, jumps: np.ndarray) -> Self:
        counts = [np.sum(done == action, axis=0) for action in range(len(ACTIONS))]
        return cls(np.stack(counts, axis=1), int(jumps.sum()))

    @property
    def gaps(self) -> int:
        return int(self.counts[:, [FILLED, GUESSED, LEFT_EMPTY]].sum())

    @property
    def changes(self) -> Changes:
        untouched = np.sum(~self.counts[:, [SMOOTHED, REPLACED]].any(axis=1))
        filled, replaced = self.counts[:, [FILLED, GUESSED]].sum(), self.counts[:, REPLACED].sum()
        cells = self.gaps, self.jumps, int(filled), int(replaced)
        return Changes(len(self.counts), int(untouched), *cells)


def write_cells(
    path: Path,
    document: Document,
    cells: np.ndarray,
    of_block: Callable[[np.ndarray], np.ndarray],
    words: Sequence[str] = (),
) -> None:
    """An entry for each cell, in the document's shape. `cells` covers the rows that it holds."""
    if not isinstance(document, LargeArray):
        return document.write_entries(path, cells, words)
    flat = ((block.reshape(len(block), -1), block.shape) for block in document.blocks())
    save_blocks(path, (of_block(rows).reshape(shape) for rows, shape in flat), document.rows)
