"""Projection, geodesics and the metric, on a sphere in a stretched chart."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcae_jax import geodesic, project, pullback_metric, volume_element

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

STRETCH = np.array([[8, 3], [-0.1, 0.3]], np.float32)
RADIUS = 2.0


def sphere(z, radius=RADIUS):
    """Stereographic, after a shear that makes one axis 25 times as long as the other."""
    u = jnp.matmul(STRETCH, z, precision="highest")
    return radius * jnp.append(2 * u, 1 - u @ u) / (1 + u @ u)


def chart(points):
    units = points / np.linalg.norm(points, axis=-1, keepdims=True)
    return np.float32(units[..., :2] / (1 + units[..., 2:]) @ np.linalg.inv(STRETCH).T)


def directions(count, seed):
    """On the upper half."""
    points = np.random.default_rng(seed).normal(size=(count, 3))
    points[:, 2] = np.abs(points[:, 2])
    return np.float32(points / np.linalg.norm(points, axis=1, keepdims=True))


def nearest(x, radius):
    return radius * x / jnp.linalg.norm(x)


def projected(x, radius):
    decode = lambda z: sphere(z, radius)  # noqa: E731
    return decode(project(decode, x, jnp.zeros(2)).z)


def great_circle(a, b, radius):
    first, last = sphere(a, 1), sphere(b, 1)
    angle, shares = jnp.arccos(first @ last), jnp.linspace(0, 1, 33)[:, None]
    points = jnp.sin((1 - shares) * angle) * first[None] + jnp.sin(shares * angle) * last[None]
    return radius * points / jnp.sin(angle), radius * angle


def walked(a, b, radius):
    decode = lambda z: sphere(z, radius)  # noqa: E731
    path = geodesic(decode, a, b)
    return jax.vmap(decode)(path.zs), path.length


def test_points_inside_on_and_far_outside_reach_the_nearest_point(each_path):
    xs = directions(200, 0) * np.float32(np.resize([0.3, 1.9, RADIUS, 3, 40], (200, 1)))
    found = jax.jit(jax.vmap(lambda x: project(sphere, x, jnp.zeros(2))))(xs)
    assert found.converged.all()
    expected = jax.vmap(nearest, (0, None))(xs, RADIUS)
    np.testing.assert_allclose(jax.vmap(sphere)(found.z), expected, atol=2e-5)


def test_a_projection_has_the_closed_forms_derivatives():
    x = jnp.array([1.0, -2.0, 1.5])
    for derivative in (
        lambda f: jax.jacrev(f, (0, 1)),
        lambda f: jax.jacfwd(jax.grad(lambda x, radius: f(x, radius)[0])),
    ):
        ours, exact = (jax.jit(derivative(f))(x, RADIUS) for f in (projected, nearest))
        chex.assert_trees_all_close(ours, exact, atol=2e-3)


def test_a_gap_in_a_pytree_is_filled_and_takes_no_gradient():
    def decode(z):
        return {"across": sphere(z)[:2], "up": sphere(z)[2]}

    def height(x):
        found = project(decode, x, jnp.zeros(2), weights={"across": 3, "up": 0})
        return decode(found.z)["up"], found.converged

    x = {"across": jnp.array([1.2, -0.8]), "up": jnp.nan}
    (up, converged), gradient = jax.jit(jax.value_and_grad(height, has_aux=True))(x)
    assert (converged, gradient["up"]) == (True, 0)
    assert up == pytest.approx((4 - 1.2**2 - 0.8**2) ** 0.5, abs=1e-5)
    np.testing.assert_allclose(gradient["across"], -x["across"] / up, rtol=2e-3)


def test_a_failure_is_data():
    run = jax.jit(lambda x, weights: project(sphere, x, jnp.zeros(2), weights=weights))
    ones = jnp.ones(3)
    for x, weights in ([1, np.nan, 1], ones), ([0, 0, -1], ones), ([1, 1, 1], -ones):
        found = run(jnp.array(x, float), weights)
        assert (found.converged, np.isfinite(found.z).all()) == (False, True)
    assert not geodesic(sphere, *chart(directions(2, 0)), max_iterations=1).converged


def test_geodesics_are_great_circles_in_even_steps(each_path):
    ends = chart(directions(40, 1)), chart(directions(40, 2))
    paths = jax.jit(jax.vmap(lambda a, b: geodesic(sphere, a, b)))(*ends)
    points, lengths = jax.vmap(great_circle, (0, 0, None))(*ends, RADIUS)
    assert paths.converged.all()
    np.testing.assert_allclose(paths.length, lengths, rtol=1e-4)
    np.testing.assert_allclose(jax.vmap(jax.vmap(sphere))(paths.zs), points, atol=2e-4)


def test_a_geodesic_has_the_closed_forms_derivatives():
    def derivatives(path):
        def middle_and_length(*arguments):
            points, length = path(*arguments)
            return jnp.append(points[10], length)

        return jax.jit(jax.jacrev(middle_and_length, (0, 1, 2)))(*chart(directions(2, 3)), RADIUS)

    chex.assert_trees_all_close(
        derivatives(walked), derivatives(great_circle), rtol=2e-3, atol=2e-3
    )


def test_a_path_to_its_own_start_has_no_length_and_a_finite_gradient():
    def length(b):
        path = geodesic(sphere, jnp.ones(2), b, steps=5)
        return path.length, path.converged

    (value, converged), gradient = jax.jit(jax.value_and_grad(length, has_aux=True))(jnp.ones(2))
    assert (value < 1e-5, converged, np.isfinite(gradient).all()) == (True, True, True)


def test_the_metric_and_the_volume(each_path):
    z = jnp.array([0.1, -0.4])

    def conformal(z):
        return (2 * RADIUS / (1 + jnp.sum((STRETCH @ z) ** 2))) ** 2

    metric = pullback_metric(sphere, z)
    np.testing.assert_allclose(metric, conformal(z) * STRETCH.T @ STRETCH, rtol=1e-5)
    chex.assert_trees_all_close(
        jax.jit(jax.value_and_grad(lambda z: volume_element(sphere, z)))(z),
        jax.value_and_grad(lambda z: conformal(z) * np.linalg.det(STRETCH))(z),
        rtol=1e-3,
    )
    assert volume_element(lambda z: z * jnp.array([1, 0]), z) == 0
    assert volume_element(lambda z: 1e15 * z, z, log=True) == pytest.approx(30 * np.log(10))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda z: project(sphere, jnp.ones((5, 3)), z), "x must be shaped.*jax.vmap"),
        (lambda z: project(sphere, jnp.ones(3), z, weights=jnp.ones(2)), "weights must be shaped"),
        (lambda z: geodesic(sphere, z, jnp.ones(3)), "one shape"),
        (lambda z: geodesic(sphere, z, z, steps=1), "at least"),
    ],
)
def test_a_wrong_shape_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(jnp.zeros(2))


def test_a_path_that_cuts_across_a_bend_has_failed():
    def wave(z):
        return jnp.append(z, jnp.sin(6 * z))

    coarse, fine = (geodesic(wave, jnp.zeros(1), jnp.ones(1), steps=n) for n in (33, 129))
    assert (coarse.converged, fine.converged) == (False, True)
    assert float(fine.length) == pytest.approx(3.92, abs=0.01)


def test_a_maximum_is_no_projection():
    found = jax.vmap(lambda x: project(jnp.square, x, jnp.zeros(1)))(jnp.array([[0.25], [25]]))
    assert not found.converged.any()


def test_a_large_constant_output_costs_no_digits_and_a_nan_spoils_only_its_point():
    def angles(radius):
        def circle(z):
            return jnp.array([radius * jnp.cos(z[0]), jnp.sin(z[0]), 1e6])

        rows = jnp.array([[0, 1, 1e6], [jnp.nan, 1, 1e6]])
        found = jax.vmap(lambda x: project(circle, x, jnp.array([0.3])))(rows)
        return jnp.sum(found.z[:, 0], where=found.converged)

    np.testing.assert_allclose(jax.jit(jax.value_and_grad(angles))(1.0), (np.pi / 2, 0), atol=1e-4)
