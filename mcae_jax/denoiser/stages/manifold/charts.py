"""Coordinates along a manifold, for the encoder to start from."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph

from mcae_jax.core.arrays.rows import sample_ids

LANDMARKS = 1000
EXPLAINED_SHARE = 0.9


def unroll(rows: np.ndarray, dimension: int) -> np.ndarray:
    """Isomap. An encoder that starts from its chart does not fold a curve over itself.

    scikit-learn's raises where a wanted eigenvalue is negative, as it often is for few rows.
    """
    landmarks = rows[sample_ids(len(rows), LANDMARKS)]
    neighbours = max(int(np.log2(len(landmarks))), 2 * min(dimension, 4) + 1)
    graph = kneighbors_graph(landmarks, min(neighbours, len(landmarks) - 1), mode="distance")
    direct = euclidean_distances(landmarks)
    # The spanning tree joins separate clusters. Its edges must not be zero, which means none.
    paths = shortest_path(graph.maximum(minimum_spanning_tree(direct + 1e-9)), directed=False)
    squares = paths**2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    chart = (vectors * np.sqrt(values.clip(0)))[:, : -dimension - 1 : -1]
    others = KNeighborsRegressor(min(3, len(landmarks)), weights="distance").fit(landmarks, chart)
    return others.predict(rows)


def peel(rows: np.ndarray, dimension: int) -> np.ndarray:
    """Each coordinate is the main axis of what parabolas in the earlier ones leave unexplained.

    A few rows make no useful graph, and their second principal axis may be only the first's bend.
    """
    chart, left = np.empty((len(rows), 0)), rows - rows.mean(axis=0)
    while chart.shape[1] < dimension:
        directions, lengths, _ = np.linalg.svd(left, full_matrices=False)
        chart = np.c_[chart, directions[:, 0] * lengths[0]]
        terms = np.c_[np.ones(len(rows)), chart, chart**2]
        left = rows - terms @ np.linalg.lstsq(terms, rows)[0]
    return chart


def unrolled_dimension(rows: np.ndarray, most: int) -> int:
    """The fewest coordinates that hold most of the variance once the rows are unrolled."""
    variances = np.cumsum(unroll(rows, most).var(axis=0))
    return 1 + int(np.argmax(variances >= EXPLAINED_SHARE * variances[-1]))
