import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from decoders import mlp, random_layers, rotation, sphere
from mcae_jax import check_decoder, curvature_loss, dae_loss, geodesic, project
from mcae_jax.geometry.tracing import layer_in_training_mode

ZS = np.random.default_rng(0).normal(size=(40, 3))
LAYERS = random_layers(3, 32, 32, 10)


@pytest.mark.parametrize("activation", [jax.nn.elu, jax.nn.relu])
def test_a_usual_decoder_has_no_problems(activation):
    assert check_decoder(mlp(LAYERS, activation), ZS) == []


def test_one_point_is_enough():
    assert check_decoder(mlp(LAYERS), ZS[:1]) == []


@pytest.mark.parametrize(
    ("decode", "reason"),
    [
        (lambda z: mlp(LAYERS)(z)[:3], "curvature is zero"),
        (lambda z: mlp(LAYERS)(z)[:2], "curvature is undefined"),
        (lambda z: jnp.sqrt(mlp(LAYERS)(z)), "not finite"),
        (lambda z: mlp(LAYERS)(z - z[None].mean(axis=0)), "does not change"),
    ],
)
def test_says_what_is_wrong(decode, reason):
    with pytest.warns(UserWarning, match=reason):
        (problem,) = check_decoder(decode, ZS)
    assert reason in problem


def test_a_conditional_decoder_with_several_outputs_is_checked_with_each_rows_context():
    def decode(z, divisor):
        return {"values": mlp(LAYERS)(z["code"] / divisor), "codes": [z["code"][1:]]}

    assert check_decoder(decode, {"code": ZS}, context=np.ones(40)) == []
    with pytest.warns(UserWarning, match="not finite"):
        check_decoder(decode, {"code": ZS}, context=1 - np.arange(40) % 2)


def with_idle_units(z, wiggle=0.02, wave=jnp.sin):
    """A sphere of curvature 1 in the first two units. Each of the others is a tiny circle."""
    idle = wiggle * jnp.concatenate([wave(z[2:] + jnp.pi / 2), wave(z[2:])])
    return jnp.append(2 * sphere(1)(z[:2] / 3), idle)


def codes(latent, rows=32):
    return np.float32(np.random.default_rng(0).normal(size=(rows, latent)))


def report_on(decode, zs, **options):
    """The message, and the penalty's readings with and without the idle directions."""
    with pytest.warns(UserWarning, match="idle"):
        (problem,) = check_decoder(decode, zs, **options)
    readings = re.search(r"about (\S+) with idle directions and (\S+) without", problem).groups()
    return problem, *(float(reading.replace(",", "")) for reading in readings)


@pytest.mark.parametrize("unit", [1, 1e-3])
def test_idle_units_are_named_with_their_effect_and_the_advice_works(unit):
    order, zs = np.array([1, 3, 0, 2, 4]), codes(5)
    decode = lambda z: unit * with_idle_units(z[order])  # noqa: E731
    problem, penalty, curvature = report_on(decode, zs)
    assert problem.startswith("3 of the 5 latent directions are idle (chiefly units [0, 2, 4])")
    assert "latent dimension of 2" in problem
    assert penalty * unit**2 == pytest.approx(1 + 3 * 2 / 0.02**2, rel=0.1)
    assert curvature * unit**2 == pytest.approx(1, rel=0.2)
    is_active = np.isin(np.arange(5), order[:2])
    assert check_decoder(lambda z: decode(jnp.where(is_active, z, zs.mean(axis=0))), zs) == []


@pytest.mark.usefixtures("four_devices")
def test_idle_units_are_found_on_a_mesh():
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        zs = jax.device_put(codes(3), jax.sharding.PartitionSpec("data"))
        assert report_on(with_idle_units, zs)[1] == pytest.approx(2 / 0.02**2, rel=0.1)


def test_an_idle_direction_need_not_be_an_axis_and_follows_the_context():
    def decode(z, wiggle):
        return with_idle_units(rotation(3) @ z["code"], wiggle)

    problem, penalty, _ = report_on(decode, {"code": ZS}, context=np.full(40, 0.02))
    assert problem.startswith("1 of the 3 latent directions is idle")
    assert penalty == pytest.approx(2 / 0.02**2, rel=0.1)
    assert check_decoder(decode, {"code": ZS}, context=np.ones(40)) == []


def test_idle_units_of_a_large_latent_are_found_without_its_jacobian(monkeypatch):
    monkeypatch.setattr("mcae_jax.geometry.diagnosis.tangents", None)
    radii = np.where(np.arange(300) % 3, 1, 0.03)
    problem, penalty, curvature = report_on(
        lambda z: jnp.append(radii * jnp.cos(z), radii * jnp.sin(z)), codes(300, rows=4)
    )
    assert problem.startswith("100 of the 300 latent directions are idle, ")
    np.testing.assert_allclose([penalty, curvature], [np.sum(2 / radii**2), 400], rtol=0.1)


@pytest.mark.parametrize("spread", [1, 0.02], ids=["sampled codes", "posterior means"])
def test_idle_units_of_a_relu_decoder_are_found(spread):
    active, idle = (mlp(random_layers(m, 64, 30, seed=m), jax.nn.relu) for m in (2, 8))
    zs = codes(8) * np.where(np.arange(8) < 2, 1, spread)

    def decode(z):
        return active(z[:2]) + 0.02 * idle(z)

    problem, penalty, _ = report_on(decode, zs)
    assert problem.startswith(
        "6 of the 8 latent directions are idle (chiefly units [2, 3, 4, 5, 6, 7])"
    )
    whole = jax.jit(lambda: curvature_loss(decode, np.tile(zs, (8, 1)), jax.random.key(0)))()
    assert 1 / 3 < penalty / whole < 3


def test_idle_units_are_found_with_reverse_mode_alone():
    wave = jax.custom_vjp(jnp.sin)
    wave.defvjp(lambda z: (jnp.sin(z), z), lambda z, change: (change * jnp.cos(z),))
    problem, *_ = report_on(partial(with_idle_units, wave=wave), codes(4))
    assert problem.startswith("2 of the 4 latent directions are idle (chiefly units [2, 3])")


@pytest.mark.parametrize(
    "decode",
    [sphere(2), mlp(LAYERS), mlp(LAYERS, jax.nn.relu), lambda z: jnp.abs(jnp.append(z, z) + 9)],
    ids=["sphere", "tanh", "relu", "flat"],
)
def test_a_chart_that_is_merely_stretched_has_no_idle_directions(decode):
    stretch = np.array([1, 1 / 5, 1 / 50])
    assert check_decoder(lambda z: decode(stretch * z), ZS / stretch) == []


def test_slow_axes_of_a_relu_decoder_are_in_use_if_the_codes_go_far_along_them():
    decode = mlp(random_layers(8, 64, 30), jax.nn.relu)
    stretch = np.where(np.arange(8) < 2, 1, 1 / 30)
    assert check_decoder(lambda z: decode(stretch * z), codes(8) / stretch) == []


def test_a_thin_patch_of_a_smooth_manifold_has_no_idle_directions():
    assert check_decoder(lambda z: sphere(2)(np.array([1, 1 / 30, 1 / 50]) * z), ZS) == []


def assert_blames_batch_norm(decode):
    with pytest.warns(UserWarning, match="runs BatchNorm in training mode"):
        assert len(check_decoder(decode, ZS)) == 1


def test_linens_batch_norm_is_named_in_training_mode_only():
    def network(norm):
        # Over the rows of an image it gives no constant, so nothing else would show it.
        layers = nn.Dense(12), lambda x: x.reshape(4, 3), norm, nn.tanh, nn.Dense(5)
        return nn.Sequential(layers)

    training, inference = network(nn.BatchNorm(False)), network(nn.BatchNorm(True))
    variables = jax.jit(training.init)(jax.random.key(0), ZS[0])
    assert_blames_batch_norm(lambda z: training.apply(variables, z))
    assert_blames_batch_norm(jax.jit(lambda z: training.apply(variables, z, mutable=True)[0]))
    assert not layer_in_training_mode(partial(inference.apply, variables), ZS[0])
    assert not layer_in_training_mode(partial(network(nn.LayerNorm()).apply, variables), ZS[0])


def test_nnxs_batch_norm_is_named_in_training_mode_only(nnx):
    norm = nnx.BatchNorm(10, rngs=nnx.Rngs(0))
    assert_blames_batch_norm(lambda z: norm(mlp(LAYERS)(z)))
    assert_blames_batch_norm(lambda z: nnx.clone(norm)(mlp(LAYERS)(z)))
    norm.eval()
    assert check_decoder(lambda z: norm(mlp(LAYERS)(z)), ZS) == []


def test_dropout_in_training_mode_is_named(nnx):
    own, linen = nnx.Dropout(0.5, rngs=nnx.Rngs(0)), nn.Dropout(0.5, deterministic=False)
    for layer in own, partial(linen.apply, {}):
        with pytest.warns(UserWarning, match="runs dropout in training mode"):
            assert len(check_decoder(lambda z, layer=layer: layer(mlp(LAYERS)(z)), ZS)) == 1
    own.eval()
    assert check_decoder(lambda z: own(mlp(LAYERS)(z)), ZS) == []


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("decode", lambda f: check_decoder(f, ZS)),
        ("decode", lambda f: curvature_loss(f, ZS, jax.random.key(0))),
        ("decode", lambda f: geodesic(f, ZS[0], ZS[1])),
        ("decode", lambda f: project(f, np.zeros(10), ZS[1])),
        ("encode", lambda f: dae_loss(f, jnp.sin, ZS, jax.random.key(0), noise=1)),
    ],
)
def test_a_network_that_wants_a_batch_is_told_so(name, call):
    layer = nn.Sequential([lambda zs: zs.reshape(len(zs), -1), nn.Dense(10)])
    with pytest.raises(ValueError, match=rf"takes a batch.*{name}\(x\[None\]\)\[0\]"):
        call(partial(layer.apply, layer.init(jax.random.key(0), ZS)))
