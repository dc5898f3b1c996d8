"""Coordinates along a manifold, or once round a closed one, for the encoder to start from."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import cdist
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph
from sklearn.preprocessing import normalize

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.noise.axes import spectrum
from mcae_jax.objective.topology import VECTOR_SIZES, code_size, normalised

STARTS, ROUNDS, NEIGHBOURS = 12, 60, 5
LANDMARKS = 1000
# Up to this dimension a neighbour graph gives a better first chart than the principal axes.
LOW_DIMENSION = 4
# Whitening does not stretch axes with less than this share of the first one's variance.
WEAK_AXIS = 0.02
EXPLAINED_SHARE = 0.9
# A chart that is cut open is the rougher one, so it must fold at most this share as much.
CLEARLY_LESS = 2 / 3


def closed_codes(functions: np.ndarray, rows: np.ndarray, size: int, topology: str) -> np.ndarray:
    """From columns of values on the rows, smoothest first. The codes that best find neighbours.

    A circle's cosine and sine are among the smoothest functions on the rows, and their squares sum
    to one. So each unit vector is sought as a mix of smooth functions of nearly constant length.
    That also parts the circles of a torus, which eigenvectors mix when their radii are alike.
    """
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


def unroll(rows: np.ndarray, dimension: int) -> np.ndarray:
    """An encoder that starts from this chart does not fold the manifold over itself.

    It is Isomap's, unless that lays the halves of a closed manifold on one another.
    """
    landmarks = rows[sample_ids(len(rows), LANDMARKS)]
    wanted = max(int(np.log2(len(landmarks))), 2 * min(dimension, 4) + 1)
    neighbours = min(wanted, len(landmarks) - 1)
    paths = _path_lengths(_graph(landmarks, neighbours), len(landmarks))

    def folding(codes: np.ndarray) -> float:
        """How far apart the chart's neighbours are on the manifold."""
        return paths[kneighbors_graph(codes, neighbours).nonzero()].mean()

    whole, cut = _scaling(paths, dimension), _normal_coordinates(paths, dimension)
    codes = cut if folding(cut) < CLEARLY_LESS * folding(whole) else whole
    others = KNeighborsRegressor(min(3, len(landmarks)), weights="distance").fit(landmarks, codes)
    return others.predict(rows)


def candidate_charts(rows: np.ndarray, ids: np.ndarray, dimension: int) -> dict[str, np.ndarray]:
    """Codes for the rows `ids`: PCA's, and Isomap's from sparse and dense graphs, whole and cut."""
    places, graphs = _graphs(rows, ids, dimension)
    charts = {"pca": places[:, :dimension]}
    for name, graph in graphs.items():
        charts[f"isomap, {name}"] = _scaling(paths := _path_lengths(graph, len(ids)), dimension)
        if dimension <= 2:
            charts[f"isomap, {name}, cut open"] = _normal_coordinates(paths, dimension)
    return {name: standardised(codes) for name, codes in charts.items()}


def closed_charts(
    rows: np.ndarray, ids: np.ndarray, dimension: int, topology: str
) -> dict[str, np.ndarray]:
    """The same for a closed manifold, with Laplacian eigenmaps in place of the cuts."""
    size = code_size(topology, dimension)
    places, graphs = _graphs(rows, ids, size)
    # Enough that the harmonics of a torus's wide circle leave room for its narrow one.
    count = 2 * size + 2
    functions = {"pca": places[:, :count]}
    for name, graph in graphs.items():
        functions[f"isomap, {name}"] = _scaling(_path_lengths(graph, len(ids)), count)
        functions[f"eigenmaps, {name}"] = _eigenmaps(graph, count)[: len(ids)]
    places = places[:, : 4 * count]
    return {name: closed_codes(each, places, size, topology) for name, each in functions.items()}


def _graphs(rows: np.ndarray, ids: np.ndarray, dimension: int) -> tuple[np.ndarray, dict[str, Any]]:
    """The principal coordinates of the rows `ids`, and neighbour graphs in which they come first.

    Whitening parts the turns of a coil, which lie close along a weak axis.
    """
    others = np.delete(rows, ids, axis=0)
    landmarks = np.r_[rows[ids], others[sample_ids(len(others), LANDMARKS - len(ids))]]
    variances, axes = spectrum(landmarks - landmarks.mean(axis=0))
    places = landmarks @ axes
    whitened = places / np.sqrt(variances + WEAK_AXIS * variances[0])
    counts = [min(k, len(places) - 1) for k in (dimension, 2 * dimension + 1, 4 * dimension + 4)]
    graphs = {f"k = {k}": _graph(places, k) for k in counts}
    graphs |= {f"whitened, k = {k}": _graph(whitened, k) for k in counts[:2]}
    return places[: len(ids)], graphs


def standardised(codes: np.ndarray) -> np.ndarray:
    codes = codes - codes.mean(axis=0)
    return codes / (codes.std() or 1)


def _graph(rows: np.ndarray, neighbours: int) -> Any:
    graph = kneighbors_graph(rows, neighbours, mode="distance")
    # The spanning tree joins separate clusters. Its edges must not be zero, which means none.
    return graph.maximum(minimum_spanning_tree(euclidean_distances(rows) + 1e-9))


def _path_lengths(graph: Any, count: int) -> np.ndarray:
    """Between the first `count` rows."""
    return shortest_path(graph, directed=False, indices=range(count))[:, :count]


def _eigenmaps(graph: Any, count: int) -> np.ndarray:
    """The smoothest functions on the graph, after the constant one."""
    links = (graph + graph.T).toarray() > 0
    degrees = np.diag(links.sum(axis=1))
    return eigh(degrees - links, degrees, subset_by_index=(1, min(count, len(links) - 1)))[1]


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
