"""`curvature_loss(..., encode=encode)`, with encoders from exact to useless."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mcae_jax as m
from decoders import assert_unbiased, mlp, random_layers

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
ZS = jnp.asarray(RANDOM.normal(0, 0.3, (64, 2)))


def circle(z, radius=2.0):
    return radius * jnp.concatenate([jnp.cos(z), jnp.sin(z)])


def angle(x):
    return jnp.arctan2(x[1:], x[:1])


def surface(shape, z):
    """In a bent and stretched chart."""
    u, v = jnp.sinh(z * shape[:2])
    return jnp.array([u, v, shape[2] * u**2 + shape[3] * u * v, shape[4] * jnp.sin(v)])


@pytest.mark.parametrize("scale", [None, 0.05], ids=["derivatives", "differences"])
def test_with_an_exact_inverse_the_value_and_the_gradient_are_unbiased(scale):
    shape, z = jnp.array([1.0, 2.0, 0.7, -0.4, 1.0]), jnp.array([0.3, 0.2])
    inverse = jnp.linalg.pinv(jax.jacfwd(partial(surface, shape))(z))

    def draw(shape, key):
        decode, zs = partial(surface, shape), jnp.tile(z[None], (100, 1))
        return m.curvature_loss(decode, zs, key, encode=lambda x: inverse @ x, scale=scale)

    def with_gradient(function, *arguments):
        return jnp.append(*jax.value_and_grad(function)(shape, *arguments))

    draws = jax.jit(jax.vmap(partial(with_gradient, draw)))(jax.random.split(KEY, 100))
    exact = jax.jit(
        lambda: with_gradient(lambda x: m.extrinsic_curvature(partial(surface, x), z))
    )()
    if scale is None:
        assert_unbiased(draws, exact)
    else:
        assert np.linalg.norm(draws.mean(axis=0) - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("factor", [1, -1e3, 1e-3])
def test_the_encoders_scale_does_not_matter(factor):
    zs = jnp.linspace(-3, 3, 4000)[:, None]
    penalty = jax.jit(partial(m.curvature_loss, circle, encode=lambda x: factor * angle(x)))
    assert penalty(zs, KEY) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("activation", [jnp.tanh, jax.nn.relu], ids=["tanh", "ReLU"])
def test_an_encoder_that_is_no_inverse_gives_no_wilder_gradient_than_none(activation):
    layers, stranger = random_layers(2, 16, 12), mlp(random_layers(12, 16, 2, seed=3))

    @partial(jax.jit, static_argnums=0)
    def size(encodes, factor):
        def penalty(layers):
            encode = (lambda x: factor * stranger(x)) if encodes else None
            return m.curvature_loss(mlp(layers, activation), ZS, KEY, encode=encode)

        return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(jax.grad(penalty)(layers))) ** 0.5

    assert size(True, 0.0) == 0
    assert 0 < size(True, 1e4) < 2 * size(False, 0.0)


def test_units_that_the_encoder_leaves_idle_drop_out():
    def decode(z):
        return jnp.append(circle(z[:1]), 0.02 * jnp.array([jnp.cos(z[1]), jnp.sin(z[1])]))

    zs, encode = jnp.tile(ZS, (64, 1)), lambda x: jnp.append(angle(x[:2]), 0)
    assert jax.jit(partial(m.curvature_loss, decode))(zs, KEY) > 100
    assert jax.jit(partial(m.curvature_loss, decode, encode=encode))(zs, KEY) == pytest.approx(
        0.5, 0.1
    )


def test_pytrees_contexts_and_reverse_mode_give_the_same():
    @jax.custom_vjp
    def same(x):
        return x

    same.defvjp(lambda x: (x, None), lambda _, change: (change,))
    zs, radii = ZS[:, :1], jnp.full(len(ZS), 2.0)

    def decode(z, radius):
        return {"point": radius * jnp.exp(1j * z["angle"])}

    def encode(x, radius):
        return {"angle": same(jnp.angle(x["point"] / radius))}

    expected = jax.jit(partial(m.curvature_loss, circle, encode=angle))(zs, KEY)
    for each in encode, lambda x, radius=1.0: encode(x, radius):
        penalty = jax.jit(partial(m.curvature_loss, decode, encode=each, context=radii))
        chex.assert_trees_all_close(penalty({"angle": zs}, KEY), expected, rtol=1e-4)


def test_no_gradient_reaches_the_encoder_through_its_frame():
    def penalty(mixing):
        return m.curvature_loss(circle, ZS[:, :1], KEY, encode=lambda x: angle(mixing @ x))

    assert not jax.jit(jax.grad(penalty))(jnp.eye(2) + 0.1).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encode": lambda x: (angle(x), angle(x))}, "such as a posterior's mean"),
        ({"encode": angle, "method": "dense"}, "leave them out"),
    ],
)
def test_bad_arguments_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        jax.eval_shape(partial(m.curvature_loss, circle, **options), ZS[:, :1], KEY)


def test_a_probe_that_misses_its_noise_by_chance_gives_no_spike():
    layers, encode = random_layers(2, 32, 40), mlp(random_layers(40, 2, seed=1))

    def size(key):
        def penalty(layers):
            return m.curvature_loss(mlp(layers, jax.nn.relu), 3 * ZS, key, encode=encode, points=1)

        return jnp.abs(jax.grad(penalty)(layers)[0][0]).max()

    sizes = jax.jit(jax.vmap(size))(jax.random.split(KEY, 20_000))
    assert sizes.max() < 30 * np.quantile(sizes, 0.99)
