"""Coordinates along a manifold, for the encoder to start from."""

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph
from sklearn.preprocessing import normalize

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.noise.axes import spectrum

LANDMARKS = 1000
# Up to this dimension a neighbour graph gives a better first chart than the principal axes.
LOW_DIMENSION = 4
# Whitening does not stretch axes with less than this share of the first one's variance.
WEAK_AXIS = 0.02
EXPLAINED_SHARE = 0.9
# A chart that is cut open is the rougher one, so it must fold at most this share as much.
CLEARLY_LESS = 2 / 3


def unroll(rows: np.ndarray, dimension: int) -> np.ndarray:
    """An encoder that starts from this chart does not fold the manifold over itself.

    It is Isomap's, unless that lays the halves of a closed manifold on one another.
    """
    landmarks = rows[sample_ids(len(rows), LANDMARKS)]
    wanted = max(int(np.log2(len(landmarks))), 2 * min(dimension, 4) + 1)
    neighbours = min(wanted, len(landmarks) - 1)
    paths = _path_lengths(landmarks, neighbours, len(landmarks))

    def folding(codes: np.ndarray) -> float:
        """How far apart the chart's neighbours are on the manifold."""
        return paths[kneighbors_graph(codes, neighbours).nonzero()].mean()

    whole, cut = _scaling(paths, dimension), _normal_coordinates(paths, dimension)
    codes = cut if folding(cut) < CLEARLY_LESS * folding(whole) else whole
    others = KNeighborsRegressor(min(3, len(landmarks)), weights="distance").fit(landmarks, codes)
    return others.predict(rows)


def candidate_charts(rows: np.ndarray, ids: np.ndarray, dimension: int) -> dict[str, np.ndarray]:
    """Codes for the rows `ids`: PCA's, and Isomap's from sparse and dense graphs, whole and cut.

    Whitening parts the turns of a coil, which lie close along a weak axis.
    """
    others = np.delete(rows, ids, axis=0)
    landmarks = np.r_[rows[ids], others[sample_ids(len(others), LANDMARKS - len(ids))]]
    variances, axes = spectrum(landmarks - landmarks.mean(axis=0))
    places = landmarks @ axes
    whitened = places / np.sqrt(variances + WEAK_AXIS * variances[0])
    charts = {"pca": places[: len(ids), :dimension]}
    graphs = [("isomap", places, k) for k in (dimension, 2 * dimension + 1, 4 * dimension + 4)]
    graphs += [("isomap, whitened", whitened, k) for k in (dimension, 2 * dimension + 1)]
    for kind, points, neighbours in graphs:
        paths = _path_lengths(points, neighbours := min(neighbours, len(points) - 1), len(ids))
        charts[name := f"{kind}, k = {neighbours}"] = _scaling(paths, dimension)
        if dimension <= 2:
            charts[f"{name}, cut open"] = _normal_coordinates(paths, dimension)
    return {name: standardised(codes) for name, codes in charts.items()}


def standardised(codes: np.ndarray) -> np.ndarray:
    codes = codes - codes.mean(axis=0)
    return codes / (codes.std() or 1)


def _path_lengths(rows: np.ndarray, neighbours: int, count: int) -> np.ndarray:
    """Between the first `count` rows."""
    graph = kneighbors_graph(rows, neighbours, mode="distance")
    # The spanning tree joins separate clusters. Its edges must not be zero, which means none.
    tree = minimum_spanning_tree(euclidean_distances(rows) + 1e-9)
    return shortest_path(graph.maximum(tree), directed=False, indices=range(count))[:, :count]


def _scaling(distances: np.ndarray, dimension: int) -> np.ndarray:
    """Classical scaling. scikit-learn's raises at the negative eigenvalues of few rows."""
    squares = distances**2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    return (vectors * np.sqrt(values.clip(0)))[:, : -dimension - 1 : -1]


def _normal_coordinates(paths: np.ndarray, dimension: int) -> np.ndarray:
    """Each point's distance and direction from a central one. They part on the far side."""
    centre = paths.mean(axis=1).argmin()
    near = paths[centre].argsort()[: max(len(paths) // 4, dimension + 1)]
    squares = paths[near] ** 2
    local = _scaling(paths[np.ix_(near, near)], dimension)
    directions = np.linalg.lstsq(local, squares[:, [centre]] - squares)[0].T
    codes = paths[centre][:, None] * normalize(directions)
    return codes - codes.mean(axis=0)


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
