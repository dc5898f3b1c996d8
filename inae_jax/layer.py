"""One sigmoid layer with an untied decoder (the InAE paper's Eq. 1 and 2), after an inner one."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.core.arrays.blocks import in_blocks
from mcae_jax.core.maths.objective import reconstruction_loss

Params = dict[str, Any]

# With plain ReLUs, half of the inner units die on inputs that are all positive.
LEAK = 0.1


@partial(jax.jit, static_argnames=("inputs", "width", "inner"))
def init_layer(key: Array, inputs: int, width: int, inner: int | None = None) -> Params:
    def dense(key: Array, *shape: int) -> Params:
        kernel = jax.nn.initializers.glorot_uniform()(key, shape, jnp.float32)
        return {"kernel": kernel, "bias": jnp.zeros(shape[1], jnp.float32)}

    encoder_key, decoder_key = jax.random.split(key)
    params = {
        "encoder": dense(encoder_key, inner or inputs, width),
        "decoder": dense(decoder_key, width, inputs),
    }
    return params | ({"inner": dense(jax.random.fold_in(key, 2), inputs, inner)} if inner else {})


def affine(params: Params, rows: Array) -> Array:
    """Only the product is taken in the kernel's type, which may be bfloat16."""
    kernel = params["kernel"]
    narrow = rows.astype(kernel.dtype) if kernel.dtype == jnp.bfloat16 else rows
    return (narrow @ kernel).astype(rows.dtype) + params["bias"][None]


@jax.jit
def encode(params: Params, rows: Array) -> Array:
    if "inner" in params:
        rows = jax.nn.leaky_relu(affine(params["inner"], rows), LEAK)
    return jax.nn.sigmoid(affine(params["encoder"], rows))


def features(params: Params, rows: np.ndarray) -> np.ndarray:
    return in_blocks(lambda block: encode(params, block), rows)


def decoding_error(params: Params, h: Array, rows: Array, reconstruction: str) -> Array:
    """Cross-entropy behind a sigmoid, or squared error behind a linear output, summed per row."""
    output = affine(params["decoder"], h)
    if reconstruction == "cross_entropy":
        return jnp.sum(optax.sigmoid_binary_cross_entropy(output, rows).sum(axis=1)) / len(rows)
    return reconstruction_loss(output, rows)
