import sys
from functools import partial

import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest

from decoders import equation_5, mlp, random_layers, rotation, sphere
from mcae_jax import extrinsic_curvature, intrinsic_curvature
from mcae_jax.solvers.metric import whitener

pytestmark = pytest.mark.usefixtures("no_rank_promotion")


def both(decode, z):
    return jax.jit(lambda z: (extrinsic_curvature(decode, z), intrinsic_curvature(decode, z)))(z)


@pytest.mark.parametrize("latent", [1, 3])
@pytest.mark.usefixtures("each_path")
def test_matches_equation_5(float64, latent):
    decode, z = mlp(random_layers(latent, 16, 7)), jnp.linspace(-0.5, 0.4, latent)
    expected = jax.jit(partial(equation_5, decode))(z)
    np.testing.assert_allclose(both(decode, z)[0], expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("decode", "latent", "expected"),
    [
        (lambda z: jnp.array([z[0] ** 3 + z[0], jnp.exp(z[1]) + z[0], 1]), 2, (0, 0)),
        (lambda z: jnp.array([3 * jnp.cos(z[0]), 3 * jnp.sin(z[0]), z[1]]), 2, (2 / 9, 0)),
        (lambda z: jnp.append(z, (z[0] - 0.3) * (z[1] - 0.3)), 2, (4, -2)),
        (sphere(2), 1, (2 / 4, 0)),
        (sphere(2), 5, (10 / 4, 20 / 4)),
        (lambda z: sphere(0.5)(z).reshape(2, 2), 3, (24, 24)),
        (jnp.tanh, 2, (0, 0)),
        (lambda z: {"a": sphere(2)(z)[0], "b": (sphere(2)(z)[1:], None)}, 2, (1, 0.5)),
    ],
    ids=["plane", "cylinder", "saddle", "circle", "5-sphere", "image", "full dimension", "pytree"],
)
def test_matches_closed_forms(decode, latent, expected):
    np.testing.assert_allclose(both(decode, jnp.full(latent, 0.3)), expected, 1e-4, 1e-5)


@pytest.mark.usefixtures("each_path")
def test_more_second_derivatives_than_fit_at_once():
    np.testing.assert_allclose(both(sphere(2), jnp.full(37, 0.1)), (37 / 2, 37 * 36 / 4), 1e-4)


def test_ignores_the_chart_and_rigid_motions(float64):
    decode, z = mlp(random_layers(3, 16, 7)), jnp.array([0.2, -0.4, 0.1])

    def chart(w):
        return rotation(3) @ jnp.sinh(2 * w) + w**2

    moved = both(lambda w: rotation(7) @ decode(chart(w)) + 5, z)
    np.testing.assert_allclose(moved, both(decode, chart(z)), rtol=1e-9)


@pytest.mark.parametrize("latent", [2, 8])
@pytest.mark.usefixtures("each_path")
def test_float32_survives_rotated_charts_of_condition_1000(latent):
    def curvatures(chart):
        return both(lambda z: sphere(2)(chart @ z + 0.3), jnp.zeros(latent))

    stretch = np.diag(np.geomspace(1, 1e-3, latent))
    charts = [rotation(latent, seed) @ stretch @ rotation(latent, 50 + seed) for seed in range(20)]
    extrinsic, intrinsic = jax.vmap(curvatures)(jnp.array(charts))
    assert extrinsic.dtype == jnp.float32
    np.testing.assert_allclose(extrinsic, latent / 2, rtol=5e-3)
    np.testing.assert_allclose(intrinsic, latent * (latent - 1) / 4, rtol=5e-3)


@pytest.mark.usefixtures("each_path")
def test_idle_units_do_not_count_in_the_value_or_the_gradient():
    def measures(radius, wiggle, turn):
        def decode(z):
            z = turn @ z
            idle = wiggle * jnp.concatenate([jnp.cos(z[2:] + z[0]), jnp.sin(z[2:] + z[0])])
            return jnp.append(sphere(radius)(z[:2]), idle)

        return jnp.stack(both(decode, jnp.full(4, 0.3) @ turn))

    # Counted, the widest wiggle would add 1,600. The last case has lost rank.
    wiggles = jnp.array([0.05, 0.05, 1e-2, 1e-5, 0])
    turns = jnp.array([np.eye(4)[::-1], *(rotation(4, seed) for seed in range(3)), np.eye(4)])
    mix = jnp.array([1.0, 4.0])  # 4/r² + 4 · 2/r²
    with_slope = jax.vmap(partial(jax.value_and_grad(lambda *x: measures(*x) @ mix), 2.0))
    values, slopes = jax.jit(with_slope)(wiggles, turns)
    np.testing.assert_allclose(values, 12 / 2**2, rtol=5e-3)
    np.testing.assert_allclose(slopes, -24 / 2**3, rtol=5e-3)


@pytest.mark.usefixtures("each_path")
def test_a_network_with_idle_units_has_the_curvature_of_its_active_ones(float64):
    active, idle = mlp(random_layers(2, 16, 9)), mlp(random_layers(4, 16, 9, seed=1))
    z = jnp.array([0.2, -0.4, 0.1, 0.5])

    def decode(z):
        return active(z[1::2]) + 0.01 * idle(z)

    def held(z):
        return equation_5(lambda u: decode(z.at[1::2].set(u)), z[1::2])

    assert jax.jit(partial(equation_5, decode))(z) > 100 * jax.jit(held)(z)
    found, expected = (
        np.append(*jax.jit(jax.value_and_grad(measure))(z))
        for measure in (partial(extrinsic_curvature, decode), held)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_slow_axis_that_is_the_only_one_to_bend_still_counts():
    cylinder = lambda z: jnp.array([2 * jnp.cos(z[0] / 400), 2 * jnp.sin(z[0] / 400), z[1]])  # noqa: E731
    np.testing.assert_allclose(both(cylinder, jnp.ones(2)), (0.5, 0), 1e-4, 1e-5)


def test_wrong_shapes_name_the_fix():
    with pytest.raises(TypeError, match="vmap"):
        extrinsic_curvature(sphere(1), jnp.zeros((4, 2)))
    with pytest.raises(ValueError, match="3 latent dimensions in 2"):
        extrinsic_curvature(lambda z: z[:2], jnp.zeros(3))


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="jaxtyping's import hook fails there")
def test_the_annotated_shapes_are_enforced_in_these_tests():
    with pytest.raises(jaxtyping.TypeCheckError):
        whitener(jnp.ones((2, 3)))
