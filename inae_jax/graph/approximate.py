"""Nearest neighbours from Faiss's inverted-file index, tuned on each data set.

Unlike a graph index, it gives the same answer on any number of threads, which exact resuming needs.
"""

import math
from typing import Any

import numpy as np

from inae_jax.graph.neighbours import nearest_neighbours
from mcae_jax.arrays.rows import sample_ids

WANTED_RECALL = 0.97
ROWS_CHECKED = 2000
TRAINING_ROWS_PER_LIST = 40
# With more of the lists to scan, the exact search's matrix products are faster.
LARGEST_SHARE = 0.2
QUERIES_AT_ONCE = 4096


def approximate_neighbours(x: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `nearest_neighbours`. It scans as many lists as a sample needs for its recall."""
    index, sample = _build_index(x), sample_ids(len(x), ROWS_CHECKED)
    # By distance, so that any of several equally near rows counts.
    reach = nearest_neighbours(x, k, sample)[1][:, -1:] * (1 + 1e-5)
    while np.mean(_search(index, x, sample, k)[1] <= reach) < WANTED_RECALL:
        index.nprobe = math.ceil(1.2 * index.nprobe)
        if index.nprobe > LARGEST_SHARE * index.nlist:
            return nearest_neighbours(x, k)

    indices, distances = np.empty((len(x), k), np.int32), np.empty((len(x), k))
    # Rows of one list scan much the same others, which then stay in the cache.
    order = np.argsort(index.quantizer.assign(x, 1)[:, 0], kind="stable")
    for rows in np.array_split(order, -(-len(x) // QUERIES_AT_ONCE)):
        indices[rows], distances[rows] = _search(index, x, rows, k)
    if len(short := np.flatnonzero((indices < 0).any(axis=1))):
        indices[short], distances[short] = nearest_neighbours(x, k, short)
    return indices, distances


def _build_index(x: np.ndarray) -> Any:
    import faiss  # It is slow to load, and brings a thread pool of its own.

    index: Any = faiss.index_factory(x.shape[1], f"IVF{4 * math.isqrt(len(x))},Flat")
    index.cp.min_points_per_centroid = 1
    index.cp.max_points_per_centroid = TRAINING_ROWS_PER_LIST
    index.train(x)
    index.add(x)
    return index


def _search(index: Any, x: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The index is -1 where the scanned lists held too few rows."""
    squares, found = index.search(x[rows], k + 1)
    others = np.argsort(found == rows[:, None], axis=1, kind="stable")[:, :k]
    squares, found = (np.take_along_axis(part, others, axis=1) for part in (squares, found))
    return found, np.sqrt(squares.clip(0), dtype=np.float64)
