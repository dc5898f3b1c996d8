"""Whitened diffusion and the values of new rows, against dense float64 formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_circles

from inae_jax import InAE, diffusion_embedding, interpolate, knn_graph
from inae_jax.metrics import linear_svm

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

RANDOM = np.random.default_rng(0)
X, NEW = np.split(np.float32(RANDOM.normal(size=(47, 2)) * [3, 1]), [40])
H, OWN = np.split(np.float32(RANDOM.normal(size=(47, 3))), [40])


def laplacian(graph):
    similarity = graph.to_scipy().toarray()
    return np.diag(similarity.sum(axis=1)) - similarity


def test_many_steps_give_the_smoothest_eigenvectors():
    graph = knn_graph(X, 5)
    values, vectors = linalg.eigh(laplacian(graph))
    expected = vectors[:, 1:4] / (1 + 3 * values[1:4]) ** 2
    expected /= linalg.norm(expected, axis=1, keepdims=True)
    solved = diffusion_embedding(graph, H, 3.0, steps=40)
    assert solved.converged
    np.testing.assert_allclose(solved.value @ solved.value.T, expected @ expected.T, atol=0.01)


@pytest.mark.parametrize("h", [np.ones((40, 2)), H[:, [0, 0, 1]], RANDOM.normal(size=(40, 60))])
def test_dependent_columns_give_finite_values_and_gradients(h):
    def total(h):
        return diffusion_embedding(knn_graph(X, 5), h, 3.0).value[0].sum()

    value, gradient = jax.jit(jax.value_and_grad(total))(np.float32(h))
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


def test_a_failed_solve_is_reported():
    assert not diffusion_embedding(knn_graph(X, 5), H * np.nan, 3.0).converged


def whole_step(x):
    smooth = diffusion_embedding(knn_graph(x, 5), H.astype(x.dtype), 3.0, steps=2).value
    return jnp.sum(interpolate(x, smooth, NEW, 4) * OWN)


def test_the_gradient_matches_differences(float64):
    x, direction, step = np.float64(X), RANDOM.normal(size=X.shape), 1e-5
    value_and_gradient = jax.jit(jax.value_and_grad(whole_step))
    after, before = (value_and_gradient(x + sign * step * direction)[0] for sign in (1, -1))
    slope = np.vdot(value_and_gradient(x)[1], direction)
    np.testing.assert_allclose(slope, (after - before) / (2 * step), rtol=1e-3)


def test_each_device_gets_its_own_result():
    shards = np.stack([X, X[::-1]])[: jax.local_device_count()]
    np.testing.assert_allclose(jax.pmap(whole_step)(shards), list(map(whole_step, shards)), 1e-3)


@pytest.mark.parametrize("call", [interpolate, jax.jit(interpolate, static_argnums=3)])
def test_a_new_row_gets_its_line_of_the_equation(call):
    squares = cdist(NEW, X, "sqeuclidean")
    nearest = np.sort(squares)[:, :4]
    weights = np.exp(-squares / (2 * nearest.mean(1, keepdims=True))) * (squares <= nearest[:, 3:])
    sums, degrees = weights @ H, weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(call(X, H, NEW, 4), sums / degrees, atol=1e-5)
    np.testing.assert_allclose(call(X, H[:, 0], NEW[:1], 4), (sums / degrees)[:1, 0], atol=1e-5)
    expected = (OWN + 2 * sums) / (1 + 2 * degrees)
    np.testing.assert_allclose(call(X, H, NEW, 4, h=OWN, tau=2.0), expected, atol=1e-5)


def test_a_copy_of_a_row_gets_that_rows_value():
    np.testing.assert_allclose(interpolate(X, H, X[:3], 1), H[:3], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"new": OWN}, "a row of new has 3 values"),
        ({"new": NEW * np.nan}, "new holds NaN"),
        ({"values": OWN}, "x's 40 rows"),
        ({"k": 41}, "k must be from 1"),
        ({"h": OWN}, "go together"),
        ({"h": OWN, "tau": -1.0}, "not negative"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        interpolate(**{"x": X, "values": H, "new": NEW} | changes)


@pytest.mark.slow
@pytest.mark.usefixtures("long_training")
@pytest.mark.parametrize(
    ("data", "count"),
    [
        (load_digits(return_X_y=True), 3),
        (make_circles(1500, noise=0.07, factor=0.5, random_state=0), 10),
    ],
    ids=["digits", "rings, which differ only in length"],
)
def test_the_defaults_halve_the_errors_of_raw_rows_with_few_labels(data, count):
    random = np.random.default_rng(0)
    order = random.permutation(len(data[0]))
    x, y = (part[order] for part in data)
    classes = [np.flatnonzero(y[:1000] == label) for label in np.unique(y)]
    draws = [np.ravel([random.choice(c, count, replace=False) for c in classes]) for _ in range(10)]

    def error(h):
        return np.mean([linear_svm(h[ids], y[ids], 0.1)(h[1000:]) != y[1000:] for ids in draws])

    assert error(InAE(random_state=0).fit(x[:1000]).transform(x)) < error(x) / 2
