"""The multilayer perceptron, and the MCAE paper's fully connected networks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.lax import stop_gradient
from jax.typing import ArrayLike
from scipy.stats import truncnorm

Activation = Literal["elu", "gelu", "relu", "sigmoid", "silu", "softplus", "tanh"]
Output = Literal["linear", "sigmoid", "sphere"]

OUTPUTS: dict[Output, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "sigmoid": jax.nn.sigmoid,
    "sphere": lambda x: x / optax.safe_norm(x, 1e-12),
}
# Spreads the hidden units' bends over the inputs' range.
BIAS_SPREAD = 0.3


def fan_in_uniform(fan_in: int) -> Callable[..., Array]:
    """PyTorch's initialiser. Flax's zero biases would put every unit's bend at the origin."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype: jax.random.uniform(key, shape, dtype, -bound, bound)


def narrowed(units: int, width: float) -> int:
    return max(round(units * width), 1)


def perceptron(
    layers: Sequence[Any], activation: Callable, x: Array, by_column: bool = False
) -> Array:
    """With `by_column`, the samples are columns, which is quicker for very many small ones."""
    for depth, layer in enumerate(layers):
        kernel, bias, x = layer["kernel"], layer["bias"], activation(x) if depth else x
        if by_column:
            x = kernel.T @ x + bias[:, None]
        else:
            x = x @ kernel + jax.lax.broadcast_to_rank(bias, x.ndim)
    return x


class _Layer(nn.Module):
    inputs: int
    outputs: int

    @nn.compact
    def __call__(self) -> dict[str, Array]:
        shapes = {"kernel": (self.inputs, self.outputs), "bias": (self.outputs,)}
        draw = fan_in_uniform(self.inputs)
        return {name: self.param(name, draw, shape, jnp.float32) for name, shape in shapes.items()}


class MLP(nn.Module):
    """Maps one sample of any shape to one of `shape`."""

    hidden: tuple[int, ...]
    shape: tuple[int, ...]
    activation: Activation = "elu"
    output: Output = "linear"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        widths = pairwise((x.size, *self.hidden, math.prod(self.shape)))
        layers = [_Layer(*pair, name=f"Dense_{depth}")() for depth, pair in enumerate(widths)]
        x = perceptron(layers, getattr(jax.nn, self.activation), x.ravel())
        return OUTPUTS[self.output](x).reshape(self.shape)


@dataclass(frozen=True)
class Autoencoder:
    """An encoder and a decoder as pure functions of parameters and one sample.

    If it is `centred`, the parameters hold the rows' mean, which is not trained. The encoder
    subtracts it, and the decoder adds it if it `restores_centre`.
    """

    encoder: nn.Module
    decoder: nn.Module
    shape: tuple[int, ...]
    latent_dim: int
    centred: bool = False
    restores_centre: bool = False

    def init(self, key: Array, centre: ArrayLike = 0) -> dict[str, Any]:
        encoder_key, decoder_key = jax.random.split(key)
        return {
            "encoder": self.encoder.init(encoder_key, jnp.zeros(self.shape))["params"],
            "decoder": self.decoder.init(decoder_key, jnp.zeros(self.latent_dim))["params"],
            **({"centre": jnp.full(self.shape, centre, float)} if self.centred else {}),
        }

    def encode(self, params: Any, x: Array) -> Array:
        return self.posterior(params, x)[0]

    def posterior(self, params: Any, x: Array) -> tuple[Array, Array]:
        """The latent point and, from a variational encoder, its log variance."""
        x = x - stop_gradient(params["centre"]) if self.centred else x
        codes = jnp.asarray(self.encoder.apply({"params": params["encoder"]}, x))
        return codes[: self.latent_dim], codes[self.latent_dim :]

    def decode(self, params: Any, z: Array) -> Array:
        x = jnp.asarray(self.decoder.apply({"params": params["decoder"]}, z))
        return x + stop_gradient(params["centre"]) if self.restores_centre else x

    def encode_rows(self, params: Any, rows: Array) -> Array:
        return jax.vmap(self.encode, (None, 0))(params, rows)

    def reconstruct_rows(self, params: Any, rows: Array) -> Array:
        return jax.vmap(self.decode, (None, 0))(params, self.encode_rows(params, rows))


def init_correction(inputs: int, width: int, outputs: int, seed: int) -> Any:
    """LeCun's normal weights. JAX would take longer to compile the draw than to train on it."""
    random = np.random.default_rng(seed)

    def hidden(inputs: int) -> tuple[np.ndarray, np.ndarray]:
        kernel = truncnorm.rvs(-2, 2, size=(inputs, width), random_state=random)
        return kernel / truncnorm.std(-2, 2) / inputs**0.5, random.normal(0, BIAS_SPREAD, width)

    layers = hidden(inputs), hidden(width), (np.zeros((width, outputs)), np.zeros(outputs))
    return {
        f"Dense_{depth}": {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
        for depth, (kernel, bias) in enumerate(layers)
    }


def correction(params: Any, x: Array, by_column: bool = False) -> Array:
    """The network that each of the denoiser's stages adds to a linear start."""
    return perceptron([params[f"Dense_{depth}"] for depth in range(3)], _silu, x, by_column)


def _silu(x: Array) -> Array:
    """By tanh, which XLA computes faster than the logistic function."""
    return x / 2 * (1 + jnp.tanh(x / 2))
