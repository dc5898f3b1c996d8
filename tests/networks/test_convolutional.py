import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcae_jax.errors import InputError
from mcae_jax.networks.convolutional import Doubling, Halving
from mcae_jax.runs import ModelSettings


@pytest.mark.parametrize(
    ("ours", "flax"),
    [
        (Halving(2), nn.Conv(2, (4, 4), 2, "VALID")),
        (Doubling(2), nn.ConvTranspose(2, (4, 4), (2, 2), "SAME")),
    ],
    ids=["halving", "doubling"],
)
@pytest.mark.usefixtures("each_path")
def test_layers_equal_flaxs_up_to_the_third_derivative(ours, flax):
    x = np.random.default_rng(0).normal(size=(7, 7, 3)).astype(np.float32)
    params = jax.jit(ours.init)(jax.random.key(0), x)

    def derivatives(layer):
        def bend(params, x):
            def slope(x):
                return jax.jvp(lambda x: jnp.sin(layer.apply(params, jnp.sin(x))), (x,), (x,))[1]

            return jnp.sum(jax.jvp(slope, (x,), (x**2,))[1] ** 2), layer.apply(params, x)

        return jax.jit(jax.grad(bend, (0, 1), has_aux=True))(params, x)

    chex.assert_trees_all_close(derivatives(ours), derivatives(flax), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("width", [1, 1 / 8])
def test_the_networks_have_the_papers_parameters(width):
    a, b, c, d = (int(channels * width) for channels in (128, 256, 512, 1024))
    encoder = [(3, a, 4), (a, b, 4), (b, c, 4), (c, d, 2), (d, 64, 1)]
    decoder = [(64, d, 8), (d, c, 4), (c, b, 4), (b, 3, 1)]
    network = ModelSettings(latent_dim=64, network="convolutional", width=width).build((32, 32, 3))
    params = jax.eval_shape(network.init, jax.random.key(0))
    counted = sum(leaf.size for leaf in jax.tree.leaves(params))
    assert counted == sum(i * o * k**2 + o for i, o, k in encoder + decoder)
    rows = jax.eval_shape(network.reconstruct_rows, params, np.zeros((2, 32, 32, 3), np.float32))
    assert rows.shape == (2, 32, 32, 3)


def test_other_shapes_are_refused():
    with pytest.raises(InputError, match=r"\(32, 32, channels\), not \(28, 28\)"):
        ModelSettings(latent_dim=4, network="convolutional").build((28, 28))
