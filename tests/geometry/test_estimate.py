from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from decoders import assert_unbiased, equation_5, mlp, random_layers, rotation, sphere
from mcae_jax import estimate_curvature, extrinsic_curvature
from mcae_jax.solvers.metric import ridged_metric, whitener

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

OPTIONS = {
    "fast": {},
    "paper": {"method": "paper"},
    "newton_schulz": {"method": "paper", "inverse": "newton_schulz"},
}
every_estimator = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


def keys(count):
    return jax.random.split(jax.random.key(0), count)


@every_estimator
def test_value_and_gradient_are_unbiased(options):
    flat, unravel = ravel_pytree((random_layers(3, 12, 6), jnp.array([0.3, -0.2, 0.5])))
    directions = np.random.default_rng(0).normal(size=(5, flat.size)).astype(np.float32)
    directions[-1, :-3] = 0  # Along z alone.

    def value_and_slopes(measure):
        def at(flat):
            layers, z = unravel(flat)
            return measure(mlp(layers), z)

        value, gradient = jax.value_and_grad(at)(flat)
        return value, directions @ gradient

    def draw(key):
        return value_and_slopes(partial(estimate_curvature, key=key, **options))

    values, slopes = jax.jit(jax.vmap(draw))(keys(50_000))
    exact_value, exact_slopes = jax.jit(lambda: value_and_slopes(equation_5))()
    assert_unbiased(values, exact_value)
    assert_unbiased(slopes, exact_slopes)
    assert options or values.min() >= 0


@pytest.mark.parametrize("latent", [1, 5, 37])
@pytest.mark.usefixtures("each_path")
def test_whitener_inverts_the_cholesky_factor(latent):
    rows = np.random.default_rng(0).normal(size=(latent, 50))
    expected = np.linalg.inv(np.linalg.cholesky(rows @ rows.T))
    np.testing.assert_allclose(jax.jit(whitener)(rows @ rows.T), expected, atol=1e-5)


@pytest.mark.usefixtures("each_path")
def test_whitener_survives_the_collapse_of_half_the_directions():
    random = np.random.default_rng(0)
    turns, axes = (np.linalg.qr(random.normal(size=(300, n, 32)))[0] for n in (64, 100))
    metrics = jax.jit(jax.vmap(ridged_metric))(turns @ axes.mT)
    roots = np.float64(jax.jit(jax.vmap(whitener))(metrics))
    assert np.abs(roots @ np.float64(metrics) @ roots.mT - np.eye(64)).max() < 0.3


@pytest.mark.usefixtures("each_path")
def test_fast_estimate_is_exact_for_curves():
    def measured(measure):
        function = jax.value_and_grad(lambda layers, z: measure(mlp(layers), z), argnums=(0, 1))
        return ravel_pytree(jax.jit(function)(random_layers(1, 8, 3), jnp.array([0.4])))[0]

    estimate = measured(partial(estimate_curvature, key=jax.random.key(1)))
    np.testing.assert_allclose(estimate, measured(extrinsic_curvature), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("turn", [np.eye(2), rotation(2, 3)], ids=["aligned", "rotated"])
@pytest.mark.usefixtures("each_path")
def test_fast_estimate_does_not_punish_a_badly_charted_plane(turn):
    def plane(z):
        a, b = turn @ z
        return jnp.array([a, 0.01 * b + b**2 / 2, 0])

    assert jax.jit(jax.vmap(partial(estimate_curvature, plane, jnp.zeros(2))))(keys(16)).max() < 1


@every_estimator
@pytest.mark.parametrize("latent", [4, 64])
def test_degenerate_decoders_stay_finite(options, latent):
    layers, identity = random_layers(latent, 80, 90), np.eye(latent)
    cases = {
        "dead": (np.diag(np.arange(latent) > 0), 1, 0),
        "repeated": (np.ones((latent, latent)) / latent, 1, 0),
        "constant": (0 * identity, 1, 0),
        "small": (identity, 1e-4, 0),
        "large": (identity, 1e4, 0),
        **{
            f"saturated at {shift}": (identity, 1, shift) for shift in (-100, -40, -20, -17, 15, 40)
        },
    }

    def curvature(layers, z, chart, scale, shift, key):
        def decode(z):
            return scale * jax.nn.sigmoid(mlp(layers)(chart @ z) + shift)

        return estimate_curvature(decode, z, key, **options)

    function = jax.jit(jax.value_and_grad(curvature, argnums=(0, 1)))
    for name, (chart, scale, shift) in cases.items():
        for index, key in enumerate(keys(5)):
            z = jnp.full(latent, 0.1 * index)
            result = function(layers, z, jnp.float32(chart), float(scale), float(shift), key)
            assert np.isfinite(ravel_pytree(result)[0]).all(), name


@every_estimator
def test_the_units_of_the_output_do_not_bias_it(options):
    @jax.jit
    def rescaled(scale):
        return scale**2 * estimate_curvature(sphere(scale), jnp.ones(3), keys(1)[0], **options)

    np.testing.assert_allclose([rescaled(1e-4), rescaled(1e4)], rescaled(1.0), rtol=1e-3)


def test_a_bfloat16_network_gets_float32_geometry():
    def decode(z):
        return sphere(2)(z.astype(jnp.bfloat16))

    value = jax.jit(partial(estimate_curvature, decode))(jnp.array([0.5]), keys(1)[0])
    assert value.dtype == jnp.float32
    assert value == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "quick"}, "'fast' or 'paper'"),
        ({"inverse": "lu"}, "'direct' or"),
        ({"inverse": "newton_schulz"}, "method='paper'"),
        ({"iterations": 0}, "at least 1"),
    ],
)
def test_wrong_options_name_the_fix(options, message):
    with pytest.raises(ValueError, match=message):
        estimate_curvature(sphere(1), jnp.zeros(2), keys(1)[0], **options)
