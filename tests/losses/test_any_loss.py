"""Curvature beside a loss of the user's own: its weight, and the call for a masked loss."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from decoders import mlp, random_layers
from mcae_jax import alpha_from_losses, curvature_loss

RANDOM, KEY = np.random.default_rng(0), jax.random.key(0)
LOSSES, OUTPUTS = np.float32(RANDOM.gamma(2, size=8)), np.float32(RANDOM.normal(size=(8, 3, 2)))
alpha = partial(alpha_from_losses, dataset_size=50, latent_dim=2)
EXPECTED = 4 * np.abs(LOSSES - LOSSES.mean()).mean() * OUTPUTS.var(axis=0).sum() / (50 * 2)


@pytest.mark.usefixtures("no_rank_promotion")
def test_the_formula_holds_for_any_form_of_output():
    as_complex = OUTPUTS[..., 0] + 1j * OUTPUTS[..., 1]
    for outputs in OUTPUTS, {"a": OUTPUTS[:, 0], "b": OUTPUTS[:, 1:]}, as_complex:
        assert jax.jit(alpha)(LOSSES, outputs) == pytest.approx(EXPECTED, rel=1e-5)
    traced = jax.jit(lambda n, k: alpha(LOSSES, OUTPUTS, dataset_size=n, strength=k))
    assert traced(100, 1.0) == pytest.approx(EXPECTED / 8, rel=1e-5)
    assert alpha(jnp.bfloat16(LOSSES), jnp.bfloat16(OUTPUTS)).dtype == jnp.float32


def test_the_gradient_of_the_sum_only_scales_with_the_loss_whatever_the_unit_and_offset():
    zs, rows = RANDOM.normal(size=(8, 2)), RANDOM.normal(size=(8, 5))

    @jax.jit
    @jax.grad
    def gradient(layers, scale, offset, unit):
        decode = lambda z: unit * (mlp(layers)(z) + 3)  # noqa: E731
        outputs = jax.vmap(decode)(zs)
        losses = scale * (jnp.abs(outputs / unit - rows).sum(axis=1) + offset)
        return (losses.mean() + alpha(losses, outputs) * curvature_loss(decode, zs, KEY)) / scale

    layers = random_layers(2, 8, 5)
    usual, changed = gradient(layers, 1.0, 0.0, 1.0), gradient(layers, 1e-4, -500.0, 255.0)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-2, atol=1e-3), usual, changed)


def test_it_has_no_gradient_and_is_zero_for_a_constant_decoder():
    value, slopes = jax.value_and_grad(alpha, (0, 1))(LOSSES, np.ones_like(OUTPUTS))
    assert value == 0
    for slope in *slopes, *jax.grad(alpha, (0, 1))(LOSSES, OUTPUTS):
        assert not slope.any()


@pytest.mark.usefixtures("four_devices")
def test_devices_agree_with_one():
    pooled = jax.pmap(partial(alpha, axis_name="devices"), "devices")
    found = pooled(LOSSES.reshape(4, 2), OUTPUTS.reshape(4, 2, 3, 2))
    np.testing.assert_allclose(found, EXPECTED, rtol=1e-5)
    with jax.set_mesh(jax.make_mesh((4,), ("batch",))):
        rows = jax.device_put((LOSSES, OUTPUTS), PartitionSpec("batch"))
        mapped = jax.shard_map(partial(alpha, axis_name="batch"), out_specs=PartitionSpec())
        for function in alpha, mapped:
            np.testing.assert_allclose(jax.jit(function)(*rows), EXPECTED, rtol=1e-5)


@pytest.mark.parametrize(
    ("losses", "outputs", "options", "message"),
    [
        (LOSSES.mean(), OUTPUTS, {}, "not over the batch"),
        (OUTPUTS, OUTPUTS, {}, "reduce the loss over the values"),
        (LOSSES, OUTPUTS[0], {}, "a row for each of the 8 losses"),
        (LOSSES[:1], OUTPUTS[:1], {}, "two rows or more"),
        (LOSSES, OUTPUTS, {"dataset_size": 0}, "dataset_size must be one number, 1 or more"),
        (LOSSES, OUTPUTS, {"dataset_size": OUTPUTS}, "dataset_size must be one number"),
        (LOSSES, OUTPUTS, {"strength": -1}, "strength must be one number, 0 or more"),
    ],
)
def test_wrong_arguments_name_the_fix(losses, outputs, options, message):
    with pytest.raises(ValueError, match=message):
        alpha(losses, outputs, **options)


@pytest.mark.parametrize("scale", [None, 0.05], ids=["derivatives", "differences"])
def test_the_masked_call_measures_the_seen_cells_and_does_not_inflate_the_others(scale):
    @jax.jit
    @jax.value_and_grad
    def penalty(pitch, mask):
        def helix(z, mask):
            return mask * jnp.concatenate([2 * jnp.cos(z), 2 * jnp.sin(z), pitch * z])

        masks = jnp.tile(mask, (8, 1))
        return curvature_loss(helix, LOSSES[:, None], KEY, context=masks, scale=scale)

    # c = 2 (r / (r² + pitch²))², which a longer pitch lowers. From above the helix is a circle.
    np.testing.assert_allclose(penalty(1.0, np.ones(3)), (0.32, -0.256), rtol=0.02)
    np.testing.assert_allclose(penalty(1.0, np.array([1, 1, 0])), (0.5, 0), rtol=0.02)
    # A row that is left out, by a mask of zeros, adds nothing.
    np.testing.assert_array_equal(penalty(1.0, np.zeros(3)), (0, 0))
