"""Fingerprints that tell one set of rows from another."""

import mmap
from typing import Any

import jax
import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.storage.fingerprint import fingerprint
from mcae_jax.core.training.batches import MAX_BYTES_PER_CALL, count_rows, rows_of

SPACED_ROWS, SAMPLED_ROWS = 100, 2000
MOST_BYTES_FROM_DISK = 256 * 2**20


def row_identity(data: Any, origin: str | None) -> dict[str, Any]:
    """Of evenly spaced rows, which all formats have, of a random sample, and of every row.

    The last is None if that would read much from a disk. `origin` stands for all three.
    """
    count, leaves = count_rows(data), jax.tree.leaves(data)
    if origin:
        return {"data set": [count, origin]}

    def read(ids: np.ndarray) -> list[np.ndarray]:
        return jax.tree.leaves(rows_of(data)(ids[None], np.zeros(1, int)))

    row_bytes = max(sum(leaf.nbytes for leaf in read(np.zeros(1, int))), 1)

    def of_rows(ids: np.ndarray) -> str:
        size = max(MAX_BYTES_PER_CALL // row_bytes, 1)
        blocks = (read(ids[start : start + size]) for start in range(0, len(ids), size))
        return fingerprint(np.array([fingerprint(*block) for block in blocks]))

    are_arrays = all(isinstance(leaf, np.ndarray) for leaf in leaves)
    is_cheap = are_arrays and sum(x.nbytes for x in leaves if _is_mapped(x)) <= MOST_BYTES_FROM_DISK
    sampled = np.clip(MOST_BYTES_FROM_DISK // row_bytes, 1, SAMPLED_ROWS)
    return {
        "data set": [count, fingerprint(*read(np.arange(0, count, -(-count // SPACED_ROWS))))],
        "data set, sampled": of_rows(sample_ids(count, int(sampled))),
        "data set, whole": of_rows(np.arange(count)) if is_cheap else None,
    }


def _is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
