import jax
import jax.numpy as jnp
import numpy as np
import pytest

from decoders import mlp, random_layers
from mcae_jax import check_decoder

ZS = np.random.default_rng(0).normal(size=(40, 3))
LAYERS = random_layers(3, 32, 32, 10)


@pytest.mark.parametrize("activation", [jax.nn.elu, jnp.tanh])
def test_a_smooth_decoder_has_no_problems(activation):
    assert check_decoder(mlp(LAYERS, activation), ZS) == []


def test_one_point_is_enough():
    assert check_decoder(mlp(LAYERS), ZS[:1]) == []


@pytest.mark.parametrize(
    ("decode", "reason"),
    [
        (mlp(LAYERS, jax.nn.relu), "does nothing"),
        (lambda z: jax.nn.sigmoid(mlp(LAYERS, jax.nn.relu)(z)), "only its smooth parts"),
        (lambda z: mlp(LAYERS)(z)[:3], "curvature is zero"),
        (lambda z: mlp(LAYERS)(z)[:2], "curvature is undefined"),
        (lambda z: mlp(LAYERS)(z.at[0].set(0)), "1 of the 3 latent directions are collapsed"),
        (lambda z: jnp.sqrt(mlp(LAYERS)(z)), "not finite"),
    ],
)
def test_says_what_is_wrong(decode, reason):
    with pytest.warns(UserWarning, match=reason):
        (problem,) = check_decoder(decode, ZS)
    assert reason in problem
