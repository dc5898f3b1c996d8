"""The exponential map and the logarithm, against closed forms."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from decoders import sphere
from mcae_jax import exp_map, log_map
from mcae_jax.geometry import exponential
from mcae_jax.solvers.solution import Solution

pytestmark = pytest.mark.usefixtures("no_rank_promotion")


def sphere_exp(z, velocity):
    point, tangent = jax.jvp(sphere(1), (z,), (velocity,))
    angle = jnp.linalg.norm(tangent)
    end = jnp.cos(angle) * point + jnp.sin(angle) / angle * tangent
    return end[:-1] / (1 - end[-1])


def sphere_log(a, b):
    start, end, jacobian = sphere(1)(a), sphere(1)(b), jax.jacfwd(sphere(1))(a)
    angle = jnp.arccos(start @ end)
    return angle / jnp.sin(angle) * end @ jacobian / jnp.sum(jacobian[:, 0] ** 2)


@pytest.mark.parametrize(("ours", "exact"), [(exp_map, sphere_exp), (log_map, sphere_log)])
def test_values_and_gradients_on_a_sphere(ours, exact):
    def with_gradients(function):
        def one(z, other):
            value, pull = jax.vjp(function, z, other, 2.0)
            return value, pull(jnp.array([1.0, -0.5]))

        return jax.jit(jax.vmap(one))

    zs = jnp.array([[0.3, -0.2], [-0.9, 0.4], [0.1, 0.6], [0.5, 0.5]])
    others = jnp.array([[-0.7, 0.5], [0.4, 0.3], [0.05, 0.5], [0.5, 0.5]])
    others = others.at[-1].set(0) if ours is exp_map else others
    found = with_gradients(lambda z, other, radius: ours(sphere(radius), z, other))(zs, others)
    expected = with_gradients(lambda z, other, _: exact(z, other))(zs, others)
    chex.assert_trees_all_close(
        *jax.tree.map(lambda x: x[:-1], (found, expected)), rtol=2e-3, atol=1e-3
    )
    # The last path has no length, where the closed forms have no gradient: z + v, and b − a.
    value, (by_z, by_other, by_radius) = jax.tree.map(lambda x: x[-1], found)
    np.testing.assert_array_equal(value, zs[-1] * (ours is exp_map))
    sign = 1 if ours is exp_map else -1
    np.testing.assert_allclose([sign * by_z, by_other], [[1, -0.5]] * 2, rtol=1e-4)
    assert by_radius == 0


def test_a_relu_plane_in_a_kinked_chart_with_an_idle_unit_and_a_pytree():
    def chart(u):
        return u + jax.nn.relu(u[::-1] - 0.2) / 2 + jax.nn.relu(u + 0.1)

    def decode(z):
        return jnp.append(chart(z["used"]), 1e-3 * jax.nn.relu(z["idle"] + z["used"][0] + 2))

    a = {"used": jnp.array([-0.5, 0.7]), "idle": jnp.array(0.3)}
    b = {"used": jnp.array([0.9, -0.6]), "idle": jnp.array(-0.4)}

    @jax.jit
    def there_and_back(a, b):
        velocity = log_map(decode, a, b)
        return velocity, exp_map(decode, a, velocity)

    velocity, end = there_and_back(a, b)
    tangent = jax.jvp(chart, (a["used"],), (velocity["used"],))[1]
    np.testing.assert_allclose(tangent, chart(b["used"]) - chart(a["used"]), rtol=2e-3)
    assert velocity["idle"] == pytest.approx(-0.7, abs=0.01)
    chex.assert_trees_all_close(end, b, atol=1e-3)


def test_where_no_shot_hits_among_kinks_the_geodesic_gives_the_velocity(monkeypatch):
    def roof(z):
        return jnp.append(z, 0.75 * jnp.abs(z[0]))

    monkeypatch.setattr(exponential, "_shoot", lambda manifold, z, v, steps: Solution(z + v, 1))
    # Unfolded, the roof is a plane, on which the path is the straight line of the latent space.
    a, b = jnp.array([-1.0, -1]), jnp.array([2.0, 1])
    measure = jax.value_and_grad(lambda b: log_map(roof, a, b) @ jnp.array([1, -2.0]))
    value, slope = jax.jit(measure)(b)
    np.testing.assert_allclose([value, *slope], [-1, np.nan, np.nan], atol=0.1)


def test_an_idle_unit_does_not_run_away():
    def decode(z):
        """Unheld, the last unit would change by tens to cut the circle's bend."""
        return jnp.append((1 + z[1] / 200) * jnp.array([jnp.cos(z[0]), jnp.sin(z[0])]), 0)

    ends = jax.jit(jax.vmap(partial(exp_map, decode, jnp.zeros(2))))(
        jnp.array([[1, 0.2], [1, 200]])
    )
    np.testing.assert_allclose(ends[0], [1, 0.2], atol=0.02)
    # A velocity that uses the unit shows a stretched chart of the plane, where paths are straight.
    np.testing.assert_allclose(decode(ends[1]), [2, 1, 0], atol=2e-3)


def test_a_large_latent_needs_no_matrix_of_its_size():
    size = 150
    z, velocity = np.float32(np.random.default_rng(0).normal(size=(2, size)) / 20)
    lowered = jax.jit(lambda z, v: exp_map(sphere(2), z, v)).lower(z, velocity)
    assert f"{size}x{size}" not in lowered.as_text()
    found = lowered.compile()(z, velocity)
    np.testing.assert_allclose(found, sphere_exp(z, velocity), atol=1e-4)


def test_a_failure_is_nan_in_the_value_and_the_gradient():
    def arc(z):
        """It covers the angles between ±20 only."""
        return jnp.concatenate([jnp.cos(20 * jnp.tanh(z)), jnp.sin(20 * jnp.tanh(z))])

    # A sound path; one off the end of the arc; one that turns by 0.6 in each step.
    zs, velocities = jnp.array([[0.0], [2.0], [0.0]]), jnp.array([[0.1], [1.0], [0.96]])
    measure = jax.value_and_grad(lambda v, z: exp_map(arc, z, v)[0])
    ends, slopes = jax.jit(jax.vmap(measure))(velocities, zs)
    np.testing.assert_allclose(ends, [np.arctanh(0.1), np.nan, np.nan], rtol=1e-3)
    np.testing.assert_allclose(slopes[:, 0], [1 / 0.99, np.nan, np.nan], rtol=1e-3)
    logarithms = jax.jit(jax.vmap(partial(log_map, arc, zs[0])))(jnp.array([[0.1], [2.0]]))
    np.testing.assert_allclose(logarithms[:, 0], [np.tanh(0.1), np.nan], rtol=1e-3)


def test_wrong_arguments_name_the_fix():
    with pytest.raises(ValueError, match="z and velocity must have one shape"):
        exp_map(sphere(1), jnp.zeros(2), jnp.zeros(3))
    with pytest.raises(ValueError, match="at least 3"):
        log_map(sphere(1), jnp.zeros(2), jnp.ones(2), steps=2)
