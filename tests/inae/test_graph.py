import jax
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.linear_model import Lasso
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import kneighbors_graph

from inae_jax import Graph, adaptive_graph, diffuse, knn_graph
from inae_jax.graph.lasso import neighbour_coefficients
from inae_jax.graph.neighbours import centred, nearest_neighbours

X = np.random.default_rng(0).normal(size=(120, 12))
both_graphs = pytest.mark.parametrize("build", [knn_graph, adaptive_graph])
HARD = {
    "repeated rows": np.repeat(X[:4], 30, axis=0),
    "zero rows": X * (np.arange(120) % 2)[:, None],
    "equal rows": np.ones_like(X),
    "islands": X + 1e4 * (np.arange(120) % 3)[:, None],
    "far outlier": np.vstack([X[1:], np.full(12, 1e12)]),
    "tiny units": 1e-25 * X,
    "huge units": 1e25 * X,
}


def dense(graph):
    return graph.to_scipy().toarray()


def test_edges_and_weights_match_scikit_learn():
    distances = kneighbors_graph(X, 7, mode="distance").toarray()
    chosen = (distances > 0) | (distances > 0).T
    for sigma, width in (2.0, 2.0), ("median", np.median(distances[distances > 0])):
        expected = chosen * np.exp(-cdist(X, X, "sqeuclidean") / (2 * width**2))
        np.testing.assert_allclose(dense(knn_graph(X, 7, sigma=sigma)), expected, rtol=1e-5)
    far = kneighbors_graph(X, 100).toarray()
    expected = np.maximum(far, far.T) * cosine_similarity(X).clip(0)
    np.testing.assert_allclose(dense(knn_graph(X, 100, weights="cosine")), expected, atol=1e-6)


MANY = np.random.default_rng(1).normal(size=(1101, 5))


@pytest.mark.parametrize("x", [*HARD.values(), MANY], ids=[*HARD, "many rows"])
@pytest.mark.usefixtures("each_path")
def test_neighbours_are_exact_on_hard_data(x):
    points, unit = centred(x)
    indices, distances = nearest_neighbours(points, 7)
    true = cdist(points, points) + np.diag(np.full(len(x), np.inf))
    np.testing.assert_allclose(distances, np.sort(true)[:, :7], rtol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(true, indices, 1), distances, rtol=1e-5)
    assert unit * np.ptp(points[:, 0]) == pytest.approx(np.ptp(x[:, 0]), rel=1e-5, abs=0)


@both_graphs
@pytest.mark.parametrize("weights", ["gaussian", "cosine"])
@pytest.mark.parametrize("x", HARD.values(), ids=HARD)
def test_hard_data_gives_a_sound_graph(build, weights, x):
    s = dense(build(x, 7, weights=weights))
    assert np.array_equal(s, s.T)
    assert ((s >= 0) & (s <= 1 + 1e-6)).all()
    assert not s.diagonal().any()
    assert s.any(axis=1).all()


@pytest.mark.parametrize(("columns", "sparsity"), [(12, 0.1), (12, 0.01), (3, 0.02)])
def test_coefficients_match_scikit_learns_lasso(columns, sparsity):
    x = X[:, :columns]
    neighbours = np.argsort(cdist(x, x))[:, 1:16]
    ours = neighbour_coefficients(x, neighbours, sparsity)
    for row in range(0, 120, 6):
        basis = x[neighbours[row]]
        alpha = sparsity * np.abs(basis @ x[row]).max() / columns
        lasso = Lasso(alpha, fit_intercept=False, tol=1e-14, max_iter=10**6).fit(basis.T, x[row])
        np.testing.assert_allclose(ours[row], lasso.coef_, atol=1e-6)


def test_the_adaptive_graph_is_a_part_of_the_knn_graph():
    some, whole = dense(adaptive_graph(X, 30)) > 0, dense(knn_graph(X, 30)) > 0
    assert whole[some].all()
    assert some.sum() < whole.sum() / 2


@both_graphs
@pytest.mark.parametrize("x", [X, load_digits().data[:120, :12]], ids=["real", "with ties"])
def test_an_offset_changes_no_edge(build, x):
    moved = build(x + 1e5 * np.arange(12), 7)
    assert np.array_equal(build(x, 7).pairs, moved.pairs)
    np.testing.assert_allclose(build(x, 7).weights, moved.weights, rtol=1e-4)


@both_graphs
@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[:5], {"k": 5}, "below the number of rows, 5"),
        (X, {"k": 0}, "at least 1"),
        (np.where(X > 3, np.nan, X), {}, "NaN at index"),
        (np.where(X[5, 0] == X, -3.4e38, X), {}, "row 5 lies over"),
        (X[:, 0], {}, "one sample per row"),
        (X, {"weights": "heat"}, "'gaussian' or 'cosine'"),
        (X, {"sigma": 0}, "sigma must be positive"),
    ],
)
def test_bad_input_names_the_cause(build, x, options, message):
    with pytest.raises(ValueError, match=message):
        build(x, **options)


def test_a_graph_is_a_pytree_and_converts_to_and_from_scipy():
    graph = jax.jit(lambda graph: graph)(knn_graph(X, 7))
    again = Graph.from_scipy(sparse.coo_matrix(graph.to_scipy() + sparse.eye_array(120)))
    assert np.array_equal(dense(again), dense(graph))
    np.testing.assert_allclose(graph.degrees, dense(graph).sum(axis=1), rtol=1e-5)


def test_a_graph_without_edges_diffuses_nothing():
    assert diffuse(Graph.from_scipy(np.zeros((2, 2))), [1.0, 2.0], 5.0).value.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, 1], [0, 0]], "symmetric"),
        ([[0, -1], [-1, 0]], "negative"),
        ([[0, 1]], "square"),
        ([[0, 1j], [1j, 0]], "real|complex"),
    ],
)
def test_a_wrong_matrix_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        Graph.from_scipy(matrix)


@pytest.mark.parametrize("spanned", [3, 40], ids=["on a manifold", "too hard for the index"])
def test_large_graphs_find_nearly_all_neighbours(monkeypatch, spanned):
    monkeypatch.setattr("inae_jax.graph.build.MOST_EXACT_ROWS", 1000)
    random = np.random.default_rng(0)
    x = np.tanh(random.normal(size=(3000, spanned)) @ random.normal(size=(spanned, 40)))
    found, true = (knn_graph(x, 5, exact=exact).to_scipy() > 0 for exact in (False, True))
    recall = found.multiply(true).sum() / true.sum()
    assert 0.95 < recall < 1 if spanned == 3 else recall == 1
