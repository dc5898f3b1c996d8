"""Paths, transport, distances and local geometry against closed forms on a sphere and a torus."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mcae_jax as m
from decoders import mlp, random_layers, sphere

pytestmark = pytest.mark.usefixtures("no_rank_promotion")
close, TURN = partial(np.testing.assert_allclose, rtol=2e-3, atol=2e-3), 2 * np.pi


def normal(*shape):
    return jnp.float32(np.random.default_rng(0).normal(size=shape))


def unit(z):
    return z / jnp.linalg.norm(z, axis=-1, keepdims=True)


def bent(z):
    """A change of chart that keeps the period 2π of both coordinates."""
    return z + 0.4 * jnp.sin(z[::-1])


def globe(z):
    return jnp.array([jnp.sin(z[0]) * jnp.cos(z[1]), jnp.sin(z[0]) * jnp.sin(z[1]), jnp.cos(z[0])])


def doughnut(z):
    radius = 2 + jnp.cos(z[1])
    return jnp.array([radius * jnp.cos(z[0]), radius * jnp.sin(z[0]), jnp.sin(z[1])])


def flat_torus(z):
    return jnp.array([jnp.cos(z[0]), jnp.sin(z[0]), 2 * jnp.cos(z[1]), 2 * jnp.sin(z[1])])


def on_flat_torus(a, b):
    return jnp.linalg.norm(((b - a + np.pi) % TURN - np.pi) * jnp.array([1, 2]))


def angle(a, b):
    return jnp.arccos(jnp.clip(unit(a) @ unit(b), -1, 1))


def test_paths_on_a_normalised_code_converge_and_invert():
    a, b = normal(2, 8, 3)
    b = b.at[0].set(-a[0]).at[1].set(2 * a[1])

    def one(a, b):
        velocity = m.log_map(unit, a, b)
        speed = jnp.linalg.norm(jax.jvp(unit, (a,), (velocity,))[1])
        return m.geodesic(unit, a, b), speed, m.exp_map(unit, a, velocity)

    path, speed, end = jax.jit(jax.vmap(one))(a, b)
    # The first ends are antipodes, whose Hessian is singular: rounding decides if it is definite.
    assert path.converged[1:].all()
    close(path.length, angles := jax.vmap(angle)(a, b))
    found = np.isfinite(speed)
    assert found[1:].all()
    close(speed[found], angles[found])
    close(end[found], b[found])


def test_each_circle_of_a_code_is_found_beside_a_free_coordinate():
    def decode(z):
        return jnp.concatenate([unit(z["pairs"][0]), 2 * unit(z["pairs"][1]), z["height"]])

    a, b = ({"pairs": x[:4].reshape(2, 2), "height": x[4:]} for x in normal(2, 5))

    def exact(a):
        turns = jax.vmap(angle)(a["pairs"], b["pairs"]) * jnp.array([1, 2])
        return jnp.linalg.norm(jnp.append(turns, a["height"] - b["height"]))

    found = jax.jit(jax.value_and_grad(lambda a: m.geodesic(decode, a, b).length))(a)
    jax.tree.map(close, found, jax.value_and_grad(exact)(a))


def test_a_projection_keeps_the_length_of_a_normalised_code():
    found = m.project(unit, jnp.array([0.0, 3, 0]), jnp.array([2.0, 0.1, 0]))
    assert found.converged
    close(found.z, [0, 2.0025, 0])


def test_a_path_goes_round_the_way_that_is_shorter_on_the_manifold():
    def uneven(z):  # The half of the angles around 0 covers most of the circle.
        return jnp.concatenate([jnp.cos(z + 0.9 * jnp.sin(z)), jnp.sin(z + 0.9 * jnp.sin(z))])

    path = m.geodesic(uneven, [-1.5], [1.5], period=TURN)
    assert path.converged
    close([path.length, path.zs[-1, 0]], [TURN - 3 - 1.8 * np.sin(1.5), 1.5 - TURN])


def test_angles_wrap_in_a_bent_chart_and_in_gradients():
    a, b = jnp.array([-3.0, 0.5]), jnp.array([3.0, 2 * TURN - 0.5])

    def decode(z):
        return flat_torus(bent(z))

    def by_log_map(b):
        velocity = m.log_map(decode, a, b, period=TURN)
        return jnp.linalg.norm(jax.jvp(decode, (a,), (velocity,))[1])

    exact = jax.value_and_grad(lambda b: on_flat_torus(bent(a), bent(b)))(b)
    jax.tree.map(close, jax.jit(jax.value_and_grad(by_log_map))(b), exact)


@pytest.mark.parametrize("support", [None, 2 * normal(400, 2) % TURN - np.pi])
def test_only_coordinates_with_a_period_wrap(support):
    def cylinder(z):
        return jnp.array([jnp.cos(z[0]), jnp.sin(z[0]), z[1]])

    path = m.geodesic(cylinder, [-3.0, -2.0], [3.0, 2.0], period=[TURN, None], support=support)
    assert path.converged
    close(path.zs[-1], [3 - TURN, 2])
    assert path.length == pytest.approx(
        np.hypot(TURN - 6, 4), rel=0.1 if np.ndim(support) else 1e-3
    )


@pytest.mark.parametrize("period", [-1.0, [1.0, 2.0, 3.0], np.nan])
def test_a_bad_period_is_refused(period):
    with pytest.raises(ValueError, match="period must be"):
        m.geodesic(flat_torus, [0.0, 0.0], [1.0, 1.0], period=period)


def test_local_geometry_of_a_doughnut_in_a_bent_chart():
    def one(z):
        local, at = m.local_geometry(lambda z: doughnut(bent(z)), z), bent(z)
        inward = doughnut(jnp.array([at[0], at[1] + np.pi])) - local.point
        values, directions = local.principal_curvatures(inward)
        push = jax.vmap(lambda v: jax.jvp(lambda z: doughnut(bent(z)), (z,), (v,))[1])
        round_the_tube = jax.jacfwd(doughnut)(at)[:, 1]
        exact = jnp.array([1, jnp.cos(at[1]) / (2 + jnp.cos(at[1]))])
        return [
            (values, exact),
            (local.mean_curvature, exact.mean() * inward / 2),
            (push(local.directions), local.tangents),
            (local.tangents @ local.tangents.T, jnp.eye(2)),
            (jnp.abs(push(directions) @ round_the_tube), jnp.array([1, 0])),
            (jnp.sum(local.second_fundamental_form**2), jnp.sum(exact**2)),
        ]

    for found, exact in jax.jit(jax.vmap(one))(2 * normal(6, 2)):
        close(found, exact)


def test_a_normalised_code_has_one_tangent_fewer_and_gradients_at_ties():
    z = jnp.array([1.0, 2.0, -2.0])

    def outwards(radius):
        local = m.local_geometry(lambda z: {"x": radius * unit(z)}, z)
        values, directions = local.principal_curvatures({"x": z})
        return values[0] + 0 * directions.sum(), (local, values)

    slope, (local, values) = jax.jit(jax.grad(outwards, has_aux=True))(2.0)
    close([*values, slope], [-0.5, -0.5, 0, 0.25])
    close(local.mean_curvature["x"], -unit(z) / 2)
    close(jnp.linalg.norm(local.directions, axis=1), [1.5, 1.5, 0])
    assert local.second_fundamental_form["x"].shape == (3, 3, 3)


def test_principal_directions_have_gradients():
    def first(cross):
        local = m.local_geometry(lambda z: jnp.append(z, z[0] ** 2 + cross * z[0] * z[1]), [0, 0])
        direction = local.principal_curvatures([0, 0, 1])[1][0]
        return direction[1] / direction[0]

    close(jax.jit(jax.grad(first))(0.0), 0.5)


def test_a_normal_of_another_shape_and_a_batch_are_refused():
    batch = jax.vmap(partial(m.local_geometry, doughnut))(normal(5, 2))
    with pytest.raises(ValueError, match="normal must be shaped"):
        batch.principal_curvatures(jnp.ones(3))
    with pytest.raises(ValueError, match=r"inside jax\.vmap"):
        batch.principal_curvatures(batch.mean_curvature)


@pytest.mark.parametrize(
    ("surface", "axis", "exact"),
    [(globe, 1, lambda t: TURN * jnp.cos(t)), (doughnut, 0, lambda t: TURN * jnp.sin(t))],
)
def test_holonomy_round_a_parallel_and_its_gradient(surface, axis, exact):
    def decode(z):  # Sheared, so that the parallels stay lines.
        return surface(z.at[axis].add(jnp.sin(2 * z[1 - axis])))

    def cosine(place):
        loop = jnp.full((201, 2), place).at[:, axis].set(jnp.linspace(0, TURN, 201) % TURN)
        vector, metric = jnp.array([0.3, -0.7]), m.pullback_metric(decode, loop[0])
        return (
            m.parallel_transport(decode, loop, vector)
            @ metric
            @ vector
            / (vector @ metric @ vector)
        )

    places = jnp.array([0.6, 1.2])
    found = jax.jit(jax.vmap(jax.value_and_grad(cosine)))(places)
    wanted = jax.vmap(jax.value_and_grad(lambda t: jnp.cos(exact(t))))(places)
    np.testing.assert_allclose(found, wanted, atol=5e-3)


def test_transport_round_an_octant_turns_by_a_right_angle():
    x, y, z = jnp.eye(3)
    sides = [m.geodesic(unit, a, b).zs for a, b in ((x, 2 * y), (2 * y, z), (z, x))]
    close(m.parallel_transport(unit, jnp.vstack(sides), y), z)


def test_transport_keeps_off_idle_units():
    network = mlp(random_layers(3, 16, 6))

    def decode(z):
        return jnp.append(z[:2], 0.005 * network(3 * z))

    path = jnp.linspace(jnp.zeros(3), jnp.array([2.0, 1, 0]), 33)
    np.testing.assert_allclose(m.parallel_transport(decode, path, [0, 1, 1]), [0, 1, 1], atol=0.02)


@pytest.mark.parametrize(("decode", "size"), [(unit, 3), (sphere(1), 2)])
def test_distances_on_a_sphere(decode, size):
    found, points = (
        m.geodesic_distances(decode, codes := normal(150, size)),
        jax.vmap(decode)(codes),
    )
    pairs = np.triu_indices(150, 1)
    errors = found[pairs] / jnp.arccos((points @ points.T).clip(-1, 1))[pairs] - 1
    assert np.quantile(np.abs(errors), 0.95) < 0.01
    assert (found == found.T).all()
    assert not found.diagonal().any()


def test_distances_on_a_torus_and_their_gradients():
    codes, weights, (i, j) = 2 * normal(2, 9, 2), normal(36), np.triu_indices(9, 1)

    def found(codes, scale):
        decode = lambda z: scale * flat_torus(bent(z))  # noqa: E731
        return weights @ m.geodesic_distances(decode, codes, period=TURN)[i, j]

    def exact(codes, scale):
        angles = jax.vmap(bent)(codes)
        return scale * weights @ jax.vmap(on_flat_torus)(angles[i], angles[j])

    ours, true = (jax.vmap(jax.value_and_grad(f, (0, 1)), (0, None)) for f in (found, exact))
    jax.tree.map(partial(close, atol=0.05), jax.jit(ours)(codes, 1.5), true(codes, 1.5))


def test_distances_follow_a_coil_that_no_one_path_resolves():
    def coil(z):
        return jnp.concatenate([jnp.cos(z), jnp.sin(z), z / 20])

    places = jnp.linspace(0, 40 * TURN, 200)
    found = m.geodesic_distances(coil, places[:, None])
    close(found, jnp.abs(places[:, None] - places[None]) * np.hypot(1, 0.05), rtol=0.01)
    with pytest.warns(RuntimeWarning, match="not finite"):
        gapped = m.geodesic_distances(coil, places.at[0].set(np.nan)[:, None])
    assert np.isnan(gapped[0]).all()
    close(gapped[1:, 1:], found[1:, 1:], rtol=0.01)


def test_two_codes_of_one_point_are_no_distance_apart():
    angles = jnp.linspace(-np.pi, np.pi, 9)[:, None]
    by_angle = m.geodesic_distances(lambda z: flat_torus(jnp.append(z, 0)), angles, period=TURN)
    codes = normal(9, 3).at[8].set(2.1 * normal(9, 3)[0])
    close([by_angle[0, 8], m.geodesic_distances(unit, codes)[0, 8]], 0)


def test_a_period_has_a_gradient():
    def length(period):
        decode = lambda z: flat_torus(jnp.append(TURN * z / period, 0))  # noqa: E731
        return m.geodesic(decode, [0.1], [0.9], period=period).length

    close(jax.jit(jax.grad(length))(1.0), 0.8 * TURN)


def test_kinks_and_a_tangent_for_a_normal_do_not_pass_unseen():
    with pytest.warns(UserWarning, match="kinks"):
        m.local_geometry(mlp(random_layers(2, 8, 3), jax.nn.relu), jnp.ones(2))
    local = m.local_geometry(doughnut, jnp.ones(2))
    assert np.isnan(local.principal_curvatures(local.tangents[0])[0]).all()


A, B = jnp.array([0.5, 0.5]), jnp.array([2.0, 2.5])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: m.geodesic(doughnut, A, B, period=5.0), "does not repeat"),
        (lambda: m.geodesic(globe, 0 * A, B, period=[None, np.pi]), "does not repeat"),
        (lambda: m.geodesic(doughnut, A, B * np.nan, period=TURN), "not finite"),
        (lambda: m.geodesic(doughnut, A, B, max_iterations=1), "ran out of iterations"),
        (lambda: m.project(doughnut, jnp.ones(3), A, weights=jnp.zeros(3)), "weights"),
        (lambda: m.exp_map(flat_torus, A, 20 * B), "cut across a bend"),
        (lambda: m.parallel_transport(flat_torus, [A, A + np.pi], A), "cut across a bend"),
        (
            lambda: jax.vmap(m.exp_map, (None, None, 0))(globe, A, jnp.stack([A, A * np.nan])),
            "more points",
        ),
    ],
)
def test_a_call_outside_jit_says_why_it_failed(call, cause):
    with pytest.warns(RuntimeWarning, match=cause):
        result = call()
    assert not result.converged if hasattr(result, "converged") else np.isnan(result).any()


def test_a_failure_inside_jit_and_a_success_are_silent():
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert np.isnan(jax.jit(partial(m.exp_map, flat_torus))(A, 20 * B)).all()
        assert np.isfinite(m.exp_map(flat_torus, A, B)).all()
