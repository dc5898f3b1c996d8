from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from decoders import mlp, random_layers
from mcae_jax import check_decoder, curvature_loss, dae_loss, geodesic, project
from mcae_jax.geometry.training_mode import layer_in_training_mode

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
