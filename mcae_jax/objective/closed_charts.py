"""Codes that go once round a closed manifold, for the encoder to start from.

A circle's cosine and sine are among the smoothest functions on the rows, and their squares sum to
one. So each unit vector is sought as a mix of smooth functions whose length is nearly constant.
That also parts the circles of a torus, which eigenvectors mix when their radii are alike.
"""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from mcae_jax.objective.topology import VECTOR_SIZES, normalised

# The smoothest functions that are tried, for each number of the code and beyond them.
FUNCTIONS, SPARE = 2, 2
ROUNDS, NEIGHBOURS = 20, 5


def function_count(size: int) -> int:
    return FUNCTIONS * size + SPARE


def closed_codes(functions: np.ndarray, rows: np.ndarray, size: int, topology: str) -> np.ndarray:
    """From columns of values on the rows. Each next vector best finds the rows' neighbours."""
    part = VECTOR_SIZES[topology]
    basis = np.linalg.qr(functions - functions.mean(axis=0))[0]
    basis = np.pad(basis, [(0, 0), (0, max(part - basis.shape[1], 0))])
    candidates = []
    for columns in combinations(range(basis.shape[1]), part):
        vectors = normalised(basis[:, columns], topology)
        for _ in range(ROUNDS):
            vectors = normalised(_whitened(basis @ (basis.T @ vectors)), topology)
        candidates.append(vectors)
    codes = np.empty((len(rows), 0))
    while codes.shape[1] < size:
        codes = min((np.c_[codes, each] for each in candidates), key=lambda x: _miss(x, rows))
    return codes


def _whitened(vectors: np.ndarray) -> np.ndarray:
    """Without it, two opposite points would be a mix of constant length too."""
    left, _, right = np.linalg.svd(vectors, full_matrices=False)
    return left @ right


def _miss(codes: np.ndarray, rows: np.ndarray) -> float:
    count, distances = min(NEIGHBOURS, len(rows) - 2), cdist(codes, codes, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, count, axis=1)[:, :count]
    return np.sum((rows[nearest].mean(axis=1) - rows) ** 2)
