"""Circles, spheres and tori, learnt from rows without labels."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import check_grad

import mcae_jax as m
from decoders import mlp, random_layers
from mcae_jax.objective.manifold import Process
from mcae_jax.objective.topology import in_even_charts, normalised

KEY = jax.random.key(0)


def tuned_cells(topology, size, count):
    """Codes, and the noisy rates of cells that each prefer one code."""
    random = np.random.default_rng(0)
    codes, preferred = (normalised(random.normal(size=(n, size)), topology) for n in (count, 40))
    rates = 50 + np.exp(2 * (codes @ preferred.T - np.sum(codes[0] ** 2)))
    return codes, np.float32(random.normal(rates, 0.02))


def degrees(found, true):
    turned = found @ orthogonal_procrustes(found, true)[0]
    return np.degrees(np.median(np.arccos(np.sum(turned * true, axis=1).clip(-1, 1))))


CODES, ROWS = tuned_cells("circle", 2, 260)


@pytest.fixture(scope="module")
def ring():
    return m.mcae_objective(ROWS[:60], 1, topology="circle")


@pytest.mark.usefixtures("long_training")
def test_a_ring_is_learnt_in_its_order_and_saved(ring, tmp_path):
    def loss(params, batch, key, *, step):
        return ring(*ring.adapt(*map(mlp, params)), batch, key, step=step)

    params, optimizer = (random_layers(40, 32, 2), random_layers(2, 32, 40)), optax.adam(2e-3)
    state = m.train(loss, m.init_state(params, optimizer, KEY), optimizer, ROWS[:60], steps=800)
    ring.save(tmp_path / "ring")
    encode, decode = m.load_objective(tmp_path / "ring").adapt(*map(mlp, state.params))
    codes = encode(ROWS[60:])
    np.testing.assert_allclose(np.linalg.norm(codes, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(decode(3 * codes), decode(codes), rtol=1e-5)
    assert degrees(np.asarray(codes), CODES[60:]) < 8
    assert m.geodesic(decode, codes[0], codes[1]).converged


def charted(objective, rows):
    return np.asarray(objective.chart.codes_of(objective.adapter.standard(rows)))


def test_a_sphere_starts_in_its_order():
    codes, rows = tuned_cells("sphere", 3, 80)
    assert degrees(charted(m.mcae_objective(rows, 2, topology="sphere"), rows), codes) < 15


def test_the_circles_of_a_torus_with_equal_radii_are_parted():
    codes, rows = tuned_cells("torus", 4, 150)
    found = charted(m.mcae_objective(rows, 2, topology="torus"), rows)
    for true in np.split(codes, 2, axis=1):
        assert min(degrees(pair, true) for pair in np.split(found, 2, axis=1)) < 20


def test_known_angles_are_kept():
    angles = np.arctan2(CODES[:30, 1], CODES[:30, 0])
    found = charted(m.mcae_objective(ROWS[:30], 1, topology="circle", chart=angles), ROWS[:30])
    assert np.median(np.sum(found * CODES[:30], axis=1)) > np.cos(0.1)


@pytest.mark.usefixtures("no_rank_promotion")
@pytest.mark.parametrize(("topology", "size", "exact"), [("sphere", 3, 4), ("torus", 4, 4)])
def test_curvature_is_taken_evenly_on_the_manifold(topology, size, exact):
    decode, zs, centres = in_even_charts(lambda z: z, jnp.ones((1, size)), topology, 4000, KEY)
    assert np.abs(centres.mean(axis=0)).max() < 0.05
    penalty = jax.jit(partial(m.curvature_loss, decode))(zs, KEY, context=centres)
    assert penalty == pytest.approx(exact, rel=0.1)


def test_the_slopes_in_codes_before_normalising_are_right():
    free, rows = np.random.default_rng(0).normal(size=(8, 4)), np.float64(ROWS[:8] - 50)

    def process(x):
        return Process(rows, normalised(x.reshape(8, 4), "torus"), topology="torus")

    def slopes(x):
        return process(x)._before_normalising(process(x).cost()[2], x).ravel()

    assert check_grad(lambda x: process(x).cost()[0], slopes, free.ravel()) < 1e-4


@pytest.mark.parametrize(
    ("dimension", "options", "cause"),
    [
        (2, {"topology": "circle"}, "must be 1 for a circle"),
        (3, {"topology": "sphere"}, "must be 2 for a sphere"),
        (1, {"topology": "torus"}, "must be 2 or more"),
        (1, {"topology": "circle", "chart": np.arange(260.0)}, "in radians"),
        (1, {"topology": "ring"}, "topology must be one of"),
        (1, {"topology": "circle", "chart": "flat"}, "chart must be one of"),
    ],
)
def test_what_does_not_suit_the_topology_is_refused(dimension, options, cause):
    with pytest.raises(ValueError, match=cause):
        m.mcae_objective(ROWS, dimension, **options)


@pytest.mark.parametrize("adapts", [False, True])
def test_a_code_of_another_size_is_refused(ring, adapts):
    networks = mlp(random_layers(40, 1)), mlp(random_layers(1, 40))
    with pytest.raises(ValueError, match="one array of 2 numbers"):
        ring(*(ring.adapt(*networks) if adapts else networks), ROWS, KEY, step=0)
