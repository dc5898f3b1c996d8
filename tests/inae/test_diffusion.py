from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from decoders import assert_unbiased
from inae_jax import (
    Graph,
    diffuse,
    diffusion_loss,
    knn_graph,
    penalty_form_loss,
    sample_edges,
    solve_form_loss,
)

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

RNG = np.random.default_rng(0)
NODES, TAU = 90, 0.7
UPPER = np.triu(RNG.uniform(size=(NODES, NODES)) * (RNG.uniform(size=(NODES, NODES)) < 0.05), 1)
UPPER[0, 1:] = 0.3  # A hub, which reaches the deepest tier.
UPPER[:, -1] = 0  # An isolated node.
S = UPPER + UPPER.T
L = np.diag(S.sum(axis=1)) - S
SYSTEM = np.eye(NODES) + TAU * L
H = np.float32(RNG.normal(size=(NODES, 4)) * [1, 0, 1e-3, 1e3])


@pytest.fixture
def graph():
    return Graph.from_scipy(S)


def assert_columns_close(actual, expected, tolerance=5e-5):
    errors = np.linalg.norm(np.asarray(actual, np.float64) - expected, axis=0)
    assert (errors <= tolerance * np.linalg.norm(expected, axis=0)).all()


@pytest.mark.parametrize(
    "h", [H, np.float32(RNG.normal(size=(NODES, 131)))], ids=["scales", "wide"]
)
def test_matches_a_dense_solve_and_reports_its_true_residual(graph, h):
    solved = diffuse(graph, h, TAU)
    assert solved.converged
    assert_columns_close(solved.value, np.linalg.solve(SYSTEM, h))
    rough = diffuse(graph, h, TAU, max_iterations=2)
    errors = np.linalg.norm(SYSTEM @ np.asarray(rough.value) - h, axis=0)
    assert not rough.converged
    sizes = np.linalg.norm(h - h.mean(axis=0), axis=0) + 1e-30
    assert rough.residual == pytest.approx(max(errors / sizes), 1e-3)


def test_float64_gets_more_digits(float64):
    solved = diffuse(Graph.from_scipy(S), np.float64(H), TAU)
    assert_columns_close(solved.value, np.linalg.solve(SYSTEM, H), 1e-9)


@pytest.mark.parametrize("incoming", [1, 1e-13])
def test_gradients_match_the_dense_adjoint(graph, incoming):
    cotangent = np.float32(incoming * np.random.default_rng(1).normal(size=H.shape))

    def value(h, tau, weights):
        return diffuse(replace(graph, weights=weights), h, tau).value

    by_h, by_tau, by_weights = jax.vjp(value, H, TAU, graph.weights)[1](cotangent)
    x, adjoint = np.linalg.solve(SYSTEM, H), np.linalg.solve(SYSTEM, cotangent)
    i, j = np.asarray(graph.pairs).T
    assert_columns_close(by_h, adjoint)
    assert_columns_close(
        by_weights, -TAU * np.sum((x[i] - x[j]) * (adjoint[i] - adjoint[j]), 1), 1e-4
    )
    assert by_tau == pytest.approx(-np.sum(adjoint * (L @ x)), rel=1e-3, abs=0)


def test_maps_over_features_and_step_lengths(graph):
    taus, hs = jnp.array([0, 0.1, 3]), jnp.stack([H, 2 * H, -H])
    solved = jax.jit(jax.vmap(diffuse, (None, 0, 0)))(graph, hs, taus)
    assert solved.converged.all()
    for value, h, tau in zip(solved.value, hs, taus.tolist(), strict=True):
        assert_columns_close(value, np.linalg.solve(np.eye(NODES) + tau * L, h))


@pytest.mark.usefixtures("each_path")
def test_many_columns_and_their_gradient_equal_a_few_at_a_time(graph):
    h = np.random.default_rng(0).normal(size=(graph.nodes, 130)).astype(np.float32)
    slope = jax.jit(jax.grad(lambda h: jnp.sum(diffuse(graph, h, 2.0).value ** 2)))
    np.testing.assert_allclose(slope(h)[:, -5:], slope(h[:, -5:]), atol=1e-3)


def test_failures_are_reported(graph):
    for bad in np.nan, np.inf:
        solved = diffuse(graph, jnp.asarray(H).at[3, 0].set(bad), TAU)
        assert not solved.converged
        assert not np.isfinite(solved.value[:, 0]).all()
        assert_columns_close(solved.value[:, 1:], np.linalg.solve(SYSTEM, H[:, 1:]))
    assert not diffuse(graph, H, jnp.array(-1e-3)).converged
    with pytest.raises(ValueError, match="not negative"):
        diffuse(graph, H, -1.0)
    with pytest.raises(ValueError, match="each of 90 nodes"):
        diffuse(graph, H.T, TAU)


def test_the_solve_minimises_equation_11(graph):
    previous, h = H[:, :1], H[::-1, :1] + 2
    expected = (np.sum((h - previous) ** 2) + TAU * np.trace(h.T @ L @ h)) / NODES
    assert diffusion_loss(graph, h, previous, TAU) == pytest.approx(expected, rel=1e-5)
    slope = jax.grad(diffusion_loss, argnums=1)(
        graph, diffuse(graph, previous, TAU).value, previous, TAU
    )
    assert jnp.abs(slope).max() < 1e-5


def test_the_penalty_form_is_unbiased(graph):
    x, previous = jnp.asarray(np.random.default_rng(2).normal(size=(2, NODES, 3)))
    kernel = jnp.eye(3) + 0.2

    def sampled(kernel, key):
        row_key, edge_key = jax.random.split(key)
        h, rows = jnp.tanh(x @ kernel), jax.random.choice(row_key, NODES, (8,))
        edges = sample_edges(graph, 5, edge_key)
        ends = h[edges.first], h[edges.second]
        return penalty_form_loss(h[rows], previous[rows], *ends, edges.weights, TAU)

    keys = jax.random.split(jax.random.key(0), 20_000)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(sampled), (None, 0)))(kernel, keys)
    exact = jax.value_and_grad(lambda k: diffusion_loss(graph, jnp.tanh(x @ k), previous, TAU))
    assert_unbiased(values, exact(kernel)[0])
    assert_unbiased(slopes, exact(kernel)[1])


def test_the_solve_form_pulls_only_the_features():
    by_h, by_target = jax.grad(solve_form_loss, (0, 1))(jnp.ones((2, 3)), jnp.zeros((2, 3)))
    assert (by_h == 1).all()
    assert not by_target.any()


@pytest.mark.usefixtures("four_devices")
def test_columns_split_among_devices_give_the_same_value_and_gradient():
    h = np.random.default_rng(0).normal(size=(40, 7)).astype(np.float32)
    graph = knn_graph(h, 4)

    def size(h, tau, devices):
        solved = diffuse(graph, h, tau, devices=devices)
        return jnp.sum(solved.value**3), solved

    (_, whole), whole_slopes = jax.value_and_grad(size, (0, 1), True)(h, 2.0, None)
    (_, split), slopes = jax.value_and_grad(size, (0, 1), True)(h, 2.0, jax.devices())
    assert split.converged
    for own, expected in zip((split.value, *slopes), (whole.value, *whole_slopes), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-4, rtol=1e-4)
    h[3, 6] = np.nan
    assert not diffuse(graph, h, 2.0, devices=jax.devices()).converged


def test_the_variance_can_be_kept(graph):
    def kept(h):
        return diffuse(graph, h, TAU, keep_variance=True).value

    solved = np.linalg.solve(SYSTEM, H)
    gains = H.std(axis=0) / solved.std(axis=0).clip(1e-30)
    assert_columns_close(kept(H), solved.mean(axis=0) + gains * (solved - solved.mean(axis=0)))
    np.testing.assert_allclose(kept(H + 1000)[:, 0] - 1000, kept(H)[:, 0], atol=1e-3)
    assert np.isfinite(jax.grad(lambda h: kept(h)[0].sum())(H)).all()
