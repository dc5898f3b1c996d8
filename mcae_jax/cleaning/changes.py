"""What was done to each cell, and the file that says so."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.arrays import save_blocks
from mcae_jax.core.files.document import Document
from mcae_jax.core.files.large_array import LargeArray
from mcae_jax.core.files.table import Table

ACTIONS = np.array(["kept", "smoothed", "filled", "replaced", "guessed", "left empty"], object)
KEPT, SMOOTHED, FILLED, REPLACED, GUESSED, LEFT_EMPTY = range(len(ACTIONS))


def actions(before: np.ndarray, after: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """Each cell's place in `ACTIONS`."""
    done = np.where(before == after, np.uint8(KEPT), np.uint8(SMOOTHED))
    done[jumps & (before != after)], done[np.isnan(before)] = REPLACED, FILLED
    return done


def check_changes_output(path: Path, document: Document) -> None:
    if isinstance(document, Table):
        document.check_output(path)
    elif path.suffix.lower() != ".npy":
        raise InputError(f"the changes to arrays or images are an array, so {path} must be .npy")


def write_changes(
    path: Path, document: Document, done: np.ndarray, of_block: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Words in a table and numbers in an array. `done` covers the rows that the document holds."""
    if isinstance(document, Table):
        document.write_words(path, ACTIONS[done])
    elif isinstance(document, LargeArray):
        blocks = (of_block(block).reshape(block.shape) for block in document.blocks())
        save_blocks(path, blocks, document.rows)
    else:
        save_blocks(path, [done.reshape(document.values.shape)], len(done))
