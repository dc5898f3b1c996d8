"""Codes that go once round a closed manifold, for the encoder to start from.

A circle's cosine and sine are among the smoothest functions on the rows, and their squares sum to
one. So each unit vector is sought as a mix of smooth functions whose length is nearly constant.
That also parts the circles of a torus, which eigenvectors mix when their radii are alike.
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np
from scipy.spatial.distance import cdist

from mcae_jax.objective.topology import VECTOR_SIZES, normalised

STARTS, ROUNDS, NEIGHBOURS = 12, 60, 5


def function_count(size: int) -> int:
    """Enough that the harmonics of a torus's wide circle leave room for its narrow one."""
    return 2 * size + 2


def closed_codes(functions: np.ndarray, rows: np.ndarray, size: int, topology: str) -> np.ndarray:
    """From columns of values on the rows, smoothest first. The codes that best find neighbours."""
    basis, part = np.linalg.qr(functions - functions.mean(axis=0))[0], VECTOR_SIZES[topology]

    def best(candidates: Iterable[np.ndarray]) -> np.ndarray:
        return min(candidates, key=lambda codes: _miss(codes, rows))

    # Circles of like radii are found best together, and those of unlike radii one by one.
    singles, codes = _mixes(basis, part, topology, STARTS * size // part), rows[:, :0]
    while codes.shape[1] < size:
        codes = best(np.c_[codes, each] for each in singles)
    together = (_mixes(basis[:, :span], size, topology, STARTS) for span in (size, size + 2))
    return best([codes, *chain(*together)])


def _mixes(basis: np.ndarray, size: int, topology: str, starts: int) -> np.ndarray:
    """By alternating projections onto unit vectors and onto uncorrelated mixes of the functions."""
    weights = np.random.default_rng(0).normal(size=(starts, basis.shape[1], size))
    for _ in range(ROUNDS):
        left, _, right = np.linalg.svd(weights, full_matrices=False)
        weights = basis.T @ (codes := normalised(basis @ (left @ right), topology))
    return codes


def _miss(codes: np.ndarray, rows: np.ndarray) -> float:
    count, distances = min(NEIGHBOURS, len(rows) - 2), cdist(codes, codes, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, count, axis=1)[:, :count]
    return np.sum((rows[nearest].mean(axis=1) - rows) ** 2)
