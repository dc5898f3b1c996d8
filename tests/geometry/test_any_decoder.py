"""Kinks, reverse mode alone, large latents and collapsed directions, all with default arguments."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.ode import odeint
from jax.flatten_util import ravel_pytree

from decoders import assert_unbiased, mlp, random_layers, rotation, sphere
from mcae_jax import curvature_loss, estimate_curvature, extrinsic_curvature
from mcae_jax.geometry import estimate
from mcae_jax.geometry.tracing import Dependence, traits_of

KEY = jax.random.key(0)
ANGLES = np.linspace(-np.pi, np.pi, 64)[:, None]
KNOTS = np.linspace(-3 * np.pi, 3 * np.pi, 3 * 32 + 1)


def relu_path(knots, corners):
    """Through the corners, for each latent coordinate."""
    turns = np.diff(np.diff(corners, axis=0) / np.diff(knots)[:, None], axis=0, prepend=0)
    return lambda z: corners[0] + jax.nn.relu(z[:, None] - knots[:-1]) @ turns


def circles(z):
    return jnp.stack([jnp.cos(z), jnp.sin(z)], axis=-1)


POLYGONS = relu_path(KNOTS, np.asarray(circles(KNOTS)))


def by_radius(decode, zs, radius=2.0, **options):
    """The value and gradient over those of one circle, 2/r² and −4/r³."""

    def penalty(radius):
        return curvature_loss(lambda z: radius * decode(z), zs, KEY, **options)

    value, slope = jax.jit(jax.value_and_grad(penalty))(radius)
    return np.array([value * radius**2 / 2, slope * radius**3 / -4])


CHARTS = {
    "angle": KNOTS,
    "shrunk": -(1e-3 * KNOTS)[::-1],
    "warped": 100 * (KNOTS + 0.7 * np.sin(KNOTS)),
    "rough": np.cumsum(np.random.default_rng(0).lognormal(sigma=0.5, size=len(KNOTS))),
}


@pytest.mark.parametrize(("chart", "radius"), list(zip(CHARTS, [2.0, 1e3, 1e-3, 0.5], strict=True)))
def test_a_relu_polygon_has_its_circles_curvature_and_a_straight_one_none(chart, radius):
    knots = CHARTS[chart]
    zs = np.interp(ANGLES, KNOTS, knots)
    bent, straight = (
        relu_path(knots, np.asarray(x)) for x in (circles(KNOTS), KNOTS[:, None] * [1, 2])
    )
    np.testing.assert_allclose(by_radius(bent, zs, radius), 1, rtol=0.1)
    np.testing.assert_allclose(by_radius(straight, zs, radius), 0, atol=1e-4)


def test_a_chart_that_nearly_stalls_keeps_the_curvature():
    np.testing.assert_allclose(by_radius(lambda z: POLYGONS(z**3 / 10 + z / 20), ANGLES), 1, 0.25)


@pytest.mark.parametrize("method", ["dense", "matrix_free"])
def test_polygons_in_a_skewed_chart_add_up(method):
    chart = rotation(4) * np.array([1, 2, 5, 10])
    zs = np.random.default_rng(0).uniform(-3, 3, (256, 4)) @ np.linalg.inv(chart).T
    found = by_radius(lambda z: POLYGONS(chart @ z), zs, method=method)
    np.testing.assert_allclose(found, 4, rtol=0.15)


def test_differences_give_a_smooth_decoders_gradient_in_every_parameter():
    layers, z = random_layers(3, 12, 6), jnp.array([0.3, -0.2, 0.5])

    def gradient(measure):
        return ravel_pytree(jax.grad(lambda at: measure(mlp(at[0]), at[1]))((layers, z)))[0]

    def draw(key):
        return gradient(partial(estimate_curvature, key=key, scale=0.02))

    found = jax.jit(jax.vmap(draw))(jax.random.split(KEY, 4000)).mean(axis=0)
    exact = jax.jit(lambda: gradient(extrinsic_curvature))()
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


def test_the_scale_can_be_set_and_traced():
    corner = lambda z: jnp.append(z, 0.1 * jnp.abs(z))  # noqa: E731
    at_corner = jax.jit(lambda scale: estimate_curvature(corner, jnp.zeros(1), KEY, scale=scale))
    # It turns by 0.2 within a window of twice the scale.
    np.testing.assert_allclose([at_corner(0.1), at_corner(1.0)], [2, 0.02], rtol=0.05)
    assert np.isfinite(at_corner(0.0))
    assert jax.jit(partial(curvature_loss, POLYGONS, scale=0))(ANGLES, KEY) == 0


def test_the_contexts_spread_is_not_the_manifolds():
    def penalty(shifts):
        return curvature_loss(lambda z, shift: POLYGONS(z) + shift, ANGLES, KEY, context=shifts)

    assert jax.jit(penalty)(100.0 * (np.arange(64) % 2)) == pytest.approx(2, rel=0.1)


def test_a_batch_without_spread_still_shows_kinks():
    assert by_radius(POLYGONS, np.ones((3, 1)))[0] == pytest.approx(1, rel=0.2)


@jax.custom_vjp
def reverse_circles(z):
    return circles(z)


reverse_circles.defvjp(lambda z: (circles(z), z), lambda z, g: jax.vjp(circles, z)[1](g))


def flown_circle(z):
    turn = lambda x, _, speed: speed * jnp.array([-x[1], x[0]])  # noqa: E731
    return odeint(turn, jnp.array([1.0, 0]), jnp.array([0.0, 1]), z[0], rtol=1e-6, atol=1e-6)[-1]


@pytest.mark.parametrize(
    ("decode", "method"),
    [(reverse_circles, "fast"), (reverse_circles, "matrix_free"), (flown_circle, "fast")],
)
def test_reverse_mode_is_enough(decode, method):
    zs = ANGLES[::8] if method == "fast" else ANGLES.repeat(512, axis=0)  # Its probes are noisier.
    np.testing.assert_allclose(by_radius(decode, zs, method=method), 1, rtol=0.1)


def test_exact_derivatives_of_such_a_decoder_are_refused_with_the_fix():
    with pytest.raises(ValueError, match="only reverse-mode"):
        curvature_loss(reverse_circles, ANGLES, KEY, method="paper")


def with_params(layer):
    return lambda z: layer.apply(layer.init(KEY, jnp.ones((1, 4))), z[None])


def scanned(activation):
    return lambda z: jax.lax.scan(lambda x, i: (activation(x) * (i > 0), None), z, np.arange(3))[0]


def named(names):
    return {name: getattr(jax.nn, name) for name in names.split()}


def softmax(z):
    return jax.nn.relu(z)


@jax.jit
def standardize(z):
    return jax.nn.relu(z)


def through_a_mutable_array(z):
    cell = jax.new_ref(jnp.zeros(4))
    cell[...] = jax.nn.relu(z)
    return z + cell[...]


def as_a_root(z):
    return jax.lax.custom_root(
        lambda x: x - jax.nn.relu(z), z, lambda f, x: x - f(x), lambda _, y: y
    )


def hidden(z):
    """As a primitive that shows no program of its own."""
    return jax.pure_callback(np.abs, z, z)


SMOOTH = {
    "a solve": lambda z: jnp.linalg.solve(jnp.eye(4) + jnp.outer(z, z), z),
    "a matrix of the point's parts": lambda z: jnp.zeros((4, 4)).at[0].set(jnp.tile(z[:2], 2)) @ z,
    "resizing": lambda z: jax.image.resize(z, (8,), "linear"),
    "mean pooling": lambda z: nn.avg_pool(z[:, None], (2,)),
    **named("celu elu gelu log_sigmoid log_softmax logsumexp mish sigmoid silu softmax softplus"),
    **named("standardize tanh"),
    "layer norm": with_params(nn.LayerNorm()),
    "group norm": with_params(nn.GroupNorm(2)),
    "attention": with_params(nn.MultiHeadDotProductAttention(1)),
    "unit length": lambda z: z / optax.safe_norm(z, 1e-12),
    "a kink beside z": lambda z: jnp.sin(z) * jax.nn.relu(jnp.arange(4.0) - 1),
    "a kink that is not used": lambda z: (jax.nn.relu(z), jnp.sin(z))[1],
    "scan": scanned(jax.nn.elu),
}
KINKED = {
    **named("hard_silu hard_tanh leaky_relu relu relu6 selu"),
    "elu with another slope": partial(jax.nn.elu, alpha=0.1),
    "prelu": with_params(nn.PReLU()),
    "clip": lambda z: jnp.clip(z, 0, 1),
    "mask": lambda z: z * (z > 0),
    "stopped mask": lambda z: z * jax.lax.stop_gradient(z > 0),
    "max pooling": lambda z: nn.max_pool(z[:, None], (2,)),
    "interpolation": lambda z: jnp.interp(z, jnp.arange(3.0), jnp.arange(3.0) ** 2),
    "scan": scanned(jax.nn.relu),
    "remat": jax.checkpoint(jax.nn.relu),
    "branch": lambda z: jax.lax.cond(z[0] > 0, jnp.sin, jnp.cos, z),
    "a user's softmax": softmax,
    "a user's standardize": standardize,
    "a mutable array": through_a_mutable_array,
    "a root": as_a_root,
    "a callback": hidden,
    "a norm with a high floor": lambda z: z / optax.safe_norm(z, 1.0),
    "a sum of sizes": lambda z: z / optax.safe_norm(z, 1e-12, ord=1),
    "after a norm": lambda z: jax.nn.relu(jax.nn.standardize(z)),
}


@pytest.mark.parametrize("kind", [Dependence.SMOOTH, Dependence.KINKED])
def test_kinks_are_told_from_smooth_branches(kind):
    cases = SMOOTH if kind == Dependence.SMOOTH else KINKED
    found = {name: traits_of(each, jnp.ones(4)).dependence for name, each in cases.items()}
    assert found == dict.fromkeys(cases, kind)


@pytest.mark.parametrize(
    "decode", [circles, POLYGONS, reverse_circles], ids=["smooth", "relu", "vjp"]
)
def test_2048_circles_need_far_less_memory_than_a_jacobian(decode):
    latent, random = 2048, np.random.default_rng(0)
    stretches = np.geomspace(1, 10, latent)

    def in_chart(z):
        return decode(stretches * (z - 2 * z.mean()))  # A reflection mixes all the axes.

    zs = random.uniform(-3, 3, (4, latent)) / stretches
    zs -= 2 * zs.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(by_radius(in_chart, zs), latent, rtol=0.1)
    if decode is circles:
        gradient = jax.jit(jax.grad(partial(curvature_loss, in_chart))).lower(zs, KEY).compile()
        assert gradient.memory_analysis().temp_size_in_bytes < 4 * (4 * latent * 2 * latent) / 20


def test_a_large_flat_manifold_in_a_bent_and_skewed_chart_has_no_curvature():
    frame = rotation(200) * np.geomspace(1, 1 / 30, 200) @ rotation(400, 1)[:200]
    zs = np.random.default_rng(0).normal(size=(8, 200))
    # Its bend is about 1,000 before the projection.
    assert jax.jit(partial(curvature_loss, lambda z: (z + jnp.sin(z) / 2) @ frame))(zs, KEY) < 0.1


def test_blocks_of_tangents_bound_the_memory_and_keep_the_value(monkeypatch):
    layers, zs = random_layers(50, 4000, 60), np.random.default_rng(0).normal(size=(8, 50))

    def value_and_bytes():
        compiled = jax.jit(lambda p: curvature_loss(mlp(p), zs, KEY)).lower(layers).compile()
        return float(compiled(layers)), compiled.memory_analysis().temp_size_in_bytes

    whole = value_and_bytes()
    monkeypatch.setattr(estimate, "MOST_TANGENT_VALUES", 8 * 4000 * 3)
    blocks = value_and_bytes()
    assert blocks[0] == pytest.approx(whole[0], rel=1e-3)
    assert blocks[1] < whole[1] / 2


@pytest.mark.parametrize("options", [{}, {"method": "matrix_free"}, {"scale": 0.05}], ids=str)
def test_a_direction_that_hardly_moves_the_output_does_not_count(options):
    turn = rotation(3)

    def decode(z):
        z = turn @ z
        return jnp.append(sphere(1)(z[:2]), 1e-3 * circles(z[2]))  # Its own curvature is 2,000,000.

    draw = partial(estimate_curvature, decode, turn[0] / 2, **options)
    draws = jax.jit(jax.vmap(draw))(jax.random.split(KEY, 2000))
    assert draws.mean() == pytest.approx(4, rel=0.1)


def test_a_chart_stretched_a_hundredfold_keeps_its_curvature():
    chart = rotation(3) * np.array([1, 0.1, 0.01]) @ rotation(3, 1)
    draw = partial(estimate_curvature, lambda z: sphere(1)(chart @ z), jnp.ones(3))
    assert_unbiased(jax.jit(jax.vmap(draw))(jax.random.split(KEY, 2000)), 6)


def test_group_norm_without_biases_gives_a_usual_gradient_also_in_bfloat16():
    def network(dtype=None):
        dense = partial(nn.Dense, dtype=dtype)
        return nn.Sequential([dense(64), nn.GroupNorm(4, dtype=dtype), nn.silu, dense(32)])

    random = np.random.default_rng(0)
    zs = random.normal(size=(64, 8)).astype(np.float32)
    params = jax.jit(network().init)(KEY, zs)

    def gradients(dtype, *all_params):
        def penalty(params):
            return curvature_loss(lambda z: network(dtype).apply(params, z[None]), zs, KEY)

        gradient = jax.jit(lambda params: ravel_pytree(jax.grad(penalty)(params))[0])
        return [np.asarray(gradient(each)) for each in all_params]

    biased = jax.tree.map(
        lambda x: x + random.normal(size=x.shape) * (x.ndim == 1 and not x.any()), params
    )
    (full, usual), (half,) = gradients(None, params, biased), gradients(jnp.bfloat16, params)
    assert np.linalg.norm(full) < 3 * np.linalg.norm(usual)
    assert np.linalg.norm(half - full) < 0.1 * np.linalg.norm(full)


def test_kinks_are_measured_in_bfloat16():
    def decode(z):
        return POLYGONS(z).astype(jnp.bfloat16) + 3

    np.testing.assert_allclose(by_radius(decode, ANGLES), 1, rtol=0.25)


def test_latents_may_be_pytrees_and_outputs_complex():
    def decode(z):
        return {"map": jnp.exp(1j * z["map"]), "rest": 2 * jnp.exp(1j * z["rest"][0]) * jnp.ones(2)}

    random = np.random.default_rng(0)
    zs = {"map": random.normal(size=(5, 2, 3)), "rest": (random.normal(size=5),)}
    value, gradient = jax.jit(jax.value_and_grad(partial(curvature_loss, decode)))(zs, KEY)
    assert value == pytest.approx(6 * 2 + 2 / 8, rel=1e-3)
    assert jax.tree.map(np.shape, gradient) == jax.tree.map(np.shape, zs)
    point = jax.tree.map(lambda leaf: leaf[0], zs)
    assert jax.jit(partial(estimate_curvature, decode))(point, KEY) == pytest.approx(
        float(value), rel=1e-3
    )
