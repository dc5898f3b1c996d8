"""Graphs that are built inside JAX's transformations, against dense float64 formulas."""

import runpy
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist

from inae_jax import Graph, adaptive_graph, diffuse, diffusion_loss, knn_graph
from mcae_jax import compose, init_state, train

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

RANDOM, K = np.random.default_rng(0), 3
X, DIRECTION = RANDOM.normal(size=(2, 24, 3)).astype(np.float32)
BATCHES = np.stack(
    [
        X,
        np.round(X),  # Ties.
        X + np.float32(1e4 * (np.arange(24) % 2))[:, None],  # Too tight for the products.
        np.vstack([np.tile(X[0], (6, 1)), X[6:]]),  # More copies than neighbours.
        1e-25 * X,
        np.ones_like(X),
    ]
)


def dense(graph):
    return graph.to_scipy().toarray()


def solved_densely(s, h):
    return np.linalg.solve(np.eye(len(s)) + np.diag(s.sum(axis=1)) - s, h)


def local_similarity(x):
    squares = cdist(x, x, "sqeuclidean") + np.diag(np.full(len(x), np.inf))
    nearest = np.sort(squares)[:, :K]
    chosen, widths = squares <= nearest[:, -1:], np.sqrt(nearest.mean(axis=1))
    return (chosen | chosen.T) * np.exp(-squares / (2 * np.outer(widths, widths)))


def test_a_wide_cluster_diffuses_as_a_narrow_one_does():
    x = np.vstack([X, 5 * X + 100])
    np.testing.assert_allclose(dense(knn_graph(x, K)), local_similarity(x), atol=1e-4)
    moved = diffuse(knn_graph(x, K), x, 1.0).value - x
    np.testing.assert_allclose(moved[24:], 5 * moved[:24], atol=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"sigma": "median"}, {"sigma": 0.7}, {"weights": "cosine"}]
)
def test_the_graph_is_the_same_inside_as_outside(options):
    graphs = jax.jit(jax.vmap(lambda x: knn_graph(x, K, **options)))(BATCHES)
    assert graphs.pairs.shape == (len(BATCHES), 24 * K, 2)
    for number, x in enumerate(BATCHES):
        outside = dense(knn_graph(x, K, **options))
        inside = Graph(graphs.pairs[number], graphs.weights[number])
        np.testing.assert_allclose(dense(inside), outside, atol=1e-5)
        np.testing.assert_allclose(graphs.degrees[number], outside.sum(axis=1), atol=1e-5)


@pytest.mark.usefixtures("four_devices")
def test_gradients_reach_the_features_through_the_solve_and_the_weights():
    def size(x):
        return jnp.sum(diffuse(knn_graph(x, K), x, 1.0).value ** 2)

    def exact(step):
        x = np.float64(X) + step * np.float64(DIRECTION)
        return np.sum(solved_densely(local_similarity(x), x) ** 2)

    spoilt = np.where(X[5, 0] == X, np.nan, X)
    batches = np.stack([*BATCHES[[0, 1, 3, 5]], spoilt, X, X, X]).reshape(4, 2, *X.shape)
    values, slopes = jax.device_get(jax.pmap(jax.vmap(jax.value_and_grad(size)))(batches))
    assert values[0, 0] == pytest.approx(exact(0), rel=1e-4)
    slope = (exact(1e-6) - exact(-1e-6)) / 2e-6
    assert np.sum(slopes[0, 0] * DIRECTION) == pytest.approx(slope, rel=1e-3)
    assert np.isfinite(slopes[:2]).all()
    assert np.isnan(values[2, 0])


def test_constant_rows_and_a_traced_width_work_inside_jit():
    local, fixed = jax.jit(lambda sigma: (knn_graph(X, K), knn_graph(X, K, sigma=sigma)))(0.7)
    np.testing.assert_allclose(dense(local), local_similarity(X), atol=1e-5)
    np.testing.assert_allclose(dense(fixed), dense(knn_graph(X, K, sigma=0.7)), atol=1e-5)
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(lambda x: adaptive_graph(x, K))(X)


# Edges in either order, a repeat, a loop, and a node without any.
PAIRS, WEIGHTS = np.array([[1, 0], [1, 2], [2, 1], [2, 2]]), np.float32([2, 0.25, 0.75, 9])
S = np.array([[0, 2, 0, 0], [2, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])


@pytest.mark.parametrize(
    "build",
    [
        lambda pairs, weights: Graph(pairs, weights, 4),
        lambda pairs, weights: Graph(pairs=PAIRS.tolist(), weights=weights, nodes=4),
        lambda pairs, weights: replace(Graph(PAIRS, np.ones(4, int), 4), weights=weights),
        lambda pairs, weights: replace(Graph(PAIRS % 2, WEIGHTS, 4), pairs=pairs, weights=weights),
    ],
    ids=["traced edges", "constant edges", "other weights", "other edges"],
)
def test_a_graph_from_a_users_edges(build):
    h = X[:4]

    def results(pairs, weights):
        energy = jax.grad(lambda weights: diffusion_loss(build(pairs, weights), h, h, 4.0))
        return diffuse(build(pairs, weights), h, 1.0).value, energy(weights)

    values, slopes = jax.jit(jax.vmap(results, (None, 0)))(PAIRS, np.stack([WEIGHTS, 2 * WEIGHTS]))
    np.testing.assert_allclose(values, [solved_densely(s, h) for s in (S, 2 * S)], atol=1e-4)
    gaps = np.sum((h[PAIRS[:, 0]] - h[PAIRS[:, 1]]) ** 2, axis=1)
    np.testing.assert_allclose(slopes[0], gaps, atol=1e-4)
    np.testing.assert_array_equal(dense(build(PAIRS, WEIGHTS)), S)


def test_wrong_edges_are_refused_or_give_nan():
    assert Graph(PAIRS, WEIGHTS).nodes == 3
    for arguments, message in [
        ((PAIRS.T, WEIGHTS), r"shape \(edges, 2\)"),
        ((PAIRS, WEIGHTS[:3]), "for each edge"),
        ((PAIRS, -WEIGHTS), "not negative"),
        ((PAIRS, WEIGHTS, 2), "pairs from 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            Graph(*arguments)
    with pytest.raises(ValueError, match="give nodes"):
        jax.jit(Graph)(PAIRS, WEIGHTS)
    weights = jax.jit(Graph, static_argnums=2)(PAIRS, WEIGHTS, 2).weights
    assert np.isnan(weights).tolist() == [False, True, True, True]


def test_a_failed_solve_of_the_gradient_is_nan_and_stops_the_trainer():
    graph, flat = knn_graph(X, K), jnp.ones((24, 3))

    def smooth(h, iterations):
        solved = diffuse(graph, h, 1.0, max_iterations=iterations)
        return jnp.sum(solved.value * X), solved.converged

    slopes = jax.jit(jax.vmap(jax.grad(smooth, has_aux=True), (0, None)), static_argnums=1)
    (short, converged), ((whole,), _) = (slopes(flat[None], most) for most in (1, 100))
    assert converged.all()  # A constant needs no iteration, but its gradient does.
    assert np.isnan(short).all()
    np.testing.assert_allclose(whole, solved_densely(dense(graph), X), atol=1e-4)
    loss = compose({"smooth": (1.0, lambda h, batch, key: smooth(h, 1)[0])})
    state = init_state(flat, optax.sgd(0.1), jax.random.key(0))
    with pytest.raises(FloatingPointError, match=r"gradient.*smooth.*step 1"):
        train(loss, state, optax.sgd(0.1), X, steps=2, batch_size=4, progress=False)


@pytest.mark.slow
def test_the_example_gains_from_diffusion():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/few_labels.py"))
    errors = example["compare"]()
    assert errors["with diffusion"][0] < 0.7 * errors["without diffusion"][0] < 20
