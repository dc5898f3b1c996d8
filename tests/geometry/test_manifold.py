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
    def first_and_second(f):
        slopes = jax.grad(lambda x, radius: f(x, radius) @ jnp.array([1, 0.5, -2]), (0, 1))
        return jax.jvp(
            slopes, (jnp.array([1.0, -2.0, 1.5]), RADIUS), (jnp.array([2.0, 1, -1]), 0.5)
        )

    ours, exact = (jax.jit(first_and_second, static_argnums=0)(f) for f in (projected, nearest))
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
    hurried = jax.jit(lambda a, b: geodesic(sphere, a, b, max_iterations=1))
    assert not hurried(*chart(directions(2, 0))).converged


def test_geodesics_are_great_circles_in_even_steps(each_path):
    ends = chart(directions(40, 1)), chart(directions(40, 2))
    paths = jax.jit(jax.vmap(lambda a, b: geodesic(sphere, a, b)))(*ends)
    points, lengths = jax.jit(jax.vmap(great_circle, (0, 0, None)))(*ends, RADIUS)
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
        jax.jit(jax.value_and_grad(lambda z: conformal(z) * np.linalg.det(STRETCH)))(z),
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
        (lambda z: geodesic(sphere, z, z, support=jnp.ones((9, 3))), r"support must.*\(2,\)"),
        (lambda z: project(sphere, jnp.ones(3), z, support=z[None]), "at least two"),
    ],
)
def test_a_wrong_shape_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(jnp.zeros(2))


def test_a_path_that_cuts_across_a_bend_has_failed():
    def wave(z):
        return jnp.append(z, jnp.sin(6 * z))

    walk = jax.jit(lambda n: geodesic(wave, jnp.zeros(1), jnp.ones(1), steps=n), static_argnums=0)
    coarse, fine = walk(33), walk(129)
    assert (coarse.converged, fine.converged) == (False, True)
    assert float(fine.length) == pytest.approx(3.92, abs=0.01)


def test_a_maximum_is_no_projection():
    run = jax.jit(jax.vmap(lambda x: project(jnp.square, x, jnp.zeros(1))))
    assert not run(jnp.array([[0.25], [25]])).converged.any()


def test_a_large_constant_output_costs_no_digits_and_a_nan_spoils_only_its_point():
    def angles(radius):
        def circle(z):
            return jnp.array([radius * jnp.cos(z[0]), jnp.sin(z[0]), 1e6])

        rows = jnp.array([[0, 1, 1e6], [jnp.nan, 1, 1e6]])
        found = jax.vmap(lambda x: project(circle, x, jnp.array([0.3])))(rows)
        return jnp.sum(found.z[:, 0], where=found.converged)

    np.testing.assert_allclose(jax.jit(jax.value_and_grad(angles))(1.0), (np.pi / 2, 0), atol=1e-4)


def ring(count=1000):
    """Codes between the radii 1 and 2, in a sunflower's even pattern."""
    radii, angles = np.sqrt(np.linspace(1, 4, count)), np.arange(count) * np.pi * (3 - 5**0.5)
    return np.float32(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)])


def plane(z, scale):
    return scale * jnp.array([0.6 * z[0], z[1], 0.8 * z[0]])


def test_with_support_a_path_goes_round_a_hole_and_is_straight_elsewhere():
    def length(scale, a, b):
        path = geodesic(lambda z: plane(z, scale), a, b, support=ring())
        return path.length, path

    ends = jnp.array([[[-1.5, 0], [1.5, -0.6], [0, 1.5]], [[1.5, 0], [1.5, 0.6], [0, 1.5]]])
    run = jax.jit(jax.vmap(jax.value_and_grad(length, has_aux=True), (None, 0, 0)))
    (lengths, paths), slopes = run(3.0, *ends)
    assert paths.converged.all()
    # Two tangents to the hole, and the arc between them.
    around = 2 * 1.25**0.5 + np.pi - 2 * np.arccos(1 / 1.5)
    assert lengths[0] == pytest.approx(3 * around, rel=0.03)
    np.testing.assert_allclose(lengths[1:], [3 * 1.2, 0], atol=0.01)
    np.testing.assert_allclose(slopes, lengths / 3, atol=0.01)
    assert np.linalg.norm(paths.zs[0], axis=1).min() > 0.95
    steps = np.linalg.norm(np.diff(paths.zs[0], axis=0), axis=1)
    np.testing.assert_allclose(steps, steps.mean(), rtol=0.01)


def test_with_support_a_projection_stops_at_the_edge_of_the_data():
    def radius(x):
        found = project(lambda z: plane(z, 1), x, jnp.array([9.0, 0]), support=codes)
        return jnp.linalg.norm(found.z), found.converged

    codes = np.vstack([ring(), [[0, 60]]])  # One outlier must not open up the whole plane.
    xs = jax.vmap(plane, (0, None))(jnp.array([[1.5, 0], [0.4, 0], [4, 0]]), 1)
    (radii, converged), slopes = jax.jit(jax.vmap(jax.value_and_grad(radius, has_aux=True)))(xs)
    assert converged.all()
    np.testing.assert_allclose(radii, [1.5, 1, 2], atol=0.2)
    np.testing.assert_allclose(radii[0], 1.5, atol=1e-4)
    np.testing.assert_allclose(slopes[0], [0.6, 0, 0.8], atol=1e-3)
    assert np.abs(slopes[1:]).max() < 0.2


def test_idle_directions_stay_where_they_were():
    turn = np.float32([[0.8, 0.6], [-0.6, 0.8]])

    def decode(z):
        """A cone about the idle direction, on which a path would gain by sliding to the tip."""
        angle, height = turn @ z
        return (1 + height / 200) * jnp.array([jnp.cos(angle), jnp.sin(angle), 0])

    def solve(angle):
        found = project(
            decode, 2 * decode(angle * turn[0]) + jnp.array([0, 0, 2]), 0.8 * angle * turn[0]
        )
        path = geodesic(decode, 0 * turn[0], angle * turn[0], steps=9)
        heights = jnp.append(path.zs @ turn[1], found.z @ turn[1])
        return found.z @ turn[0], (path.length, heights, found.converged & path.converged)

    run = jax.jit(jax.vmap(jax.value_and_grad(solve, has_aux=True)))
    (angles, (lengths, heights, converged)), slopes = run(jnp.array([1.0, 2.0]))
    assert converged.all()
    assert np.abs(heights).max() < 0.05
    np.testing.assert_allclose([angles, lengths, slopes], [[1, 2], [1, 2], [1, 1]], atol=2e-3)


def test_a_stretched_chart_is_not_taken_for_idle():
    def misses(units):
        def globe(z):
            east, north = z * units
            return jnp.append(
                jnp.cos(north) * jnp.array([jnp.cos(east), jnp.sin(east)]), jnp.sin(north)
            )

        a, b = jnp.array([0, 0.7]) / units, jnp.array([1.0, -0.1]) / units
        found, path = project(globe, 1.05 * globe(b), a), geodesic(globe, a, b, steps=9)
        errors = jnp.append(
            globe(found.z) - globe(b), path.length - jnp.arccos(globe(a) @ globe(b))
        )
        return errors, found.converged & path.converged

    errors, converged = jax.jit(jax.vmap(misses))(jnp.array([[100, 1], [1, 0.01], [1e-3, 1]]))
    assert converged.all()
    np.testing.assert_allclose(errors, 0, atol=1e-4)


def test_a_folded_sheet_of_relus_unfolds():
    def roof(z):
        return jnp.array([z[0], z[1], 0.75 * (jax.nn.relu(z[0]) + 3 * jax.nn.relu(-z[0]) / 5)])

    def unfolded(z):
        return jnp.array([z[0] * jnp.where(z[0] > 0, 1.25, 1.2025**0.5), z[1]])

    def length(b):
        path = geodesic(roof, a, b)
        return path.length, path.converged

    a, bs = jnp.array([-1.0, -1]), jnp.array([[2.0, 1], [1, 3]])
    (lengths, converged), slopes = jax.jit(jax.vmap(jax.value_and_grad(length, has_aux=True)))(bs)
    across = jax.value_and_grad(lambda b: jnp.linalg.norm(unfolded(b) - unfolded(a)))
    exact = jax.jit(jax.vmap(across))(bs)
    assert converged.all()
    np.testing.assert_allclose(lengths, exact[0], rtol=5e-3)
    np.testing.assert_allclose(slopes, exact[1], atol=0.05)

    # The first is nearest to a face, and the second to the fold.
    xs = jnp.array([[1.0, 2, 0], [0.1, 2, -1]])
    found = jax.jit(jax.vmap(lambda x: project(roof, x, jnp.array([0.5, 0]))))(xs)
    assert found.converged.all()
    np.testing.assert_allclose(found.z, [[0.64, 2], [0, 2]], atol=0.02)


def test_a_sphere_of_512_dimensions():
    def globe(z):
        return jnp.append(2 * z, 1 - z @ z) / (1 + z @ z)

    def ours(z, iterations=None):
        found = project(globe, globe(z) + lift, a, max_iterations=iterations)
        path = geodesic(globe, a, z, steps=17, max_iterations=iterations)
        return globe(found.z)[-1] + path.length, jnp.array([found.converged, path.converged])

    def exact(z):
        return nearest(globe(z) + lift, 1)[-1] + jnp.arccos(globe(a) @ globe(z))

    points = np.float32(np.random.default_rng(0).normal(0, 0.03, (3, 512)))
    a, bs, lift = jnp.array(points[0]), points[1:], jnp.zeros(513).at[-1].set(0.5)
    run = jax.jit(jax.vmap(jax.value_and_grad(ours, has_aux=True), (0, None)))
    (values, converged), slopes = run(bs, 200)
    assert converged.all()
    expected = jax.jit(jax.vmap(jax.value_and_grad(exact)))(bs)
    chex.assert_trees_all_close((values, slopes), expected, atol=2e-3)
    assert not run(bs, 3)[0][1].any()
