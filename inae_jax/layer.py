"""One sigmoid layer with an untied decoder (the InAE paper's Eq. 1 and 2)."""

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


@partial(jax.jit, static_argnames=("inputs", "width"))
def init_layer(key: Array, inputs: int, width: int) -> Params:
    draw = jax.nn.initializers.glorot_uniform()
    encoder_key, decoder_key = jax.random.split(key)
    return {
        "encoder": {
            "kernel": draw(encoder_key, (inputs, width), jnp.float32),
            "bias": jnp.zeros(width, jnp.float32),
        },
        "decoder": {
            "kernel": draw(decoder_key, (width, inputs), jnp.float32),
            "bias": jnp.zeros(inputs, jnp.float32),
        },
    }


def affine(params: Params, rows: Array) -> Array:
    """Only the product is taken in the kernel's type, which may be bfloat16."""
    kernel = params["kernel"]
    narrow = rows.astype(kernel.dtype) if kernel.dtype == jnp.bfloat16 else rows
    return (narrow @ kernel).astype(rows.dtype) + params["bias"][None]


@jax.jit
def encode(params: Params, rows: Array) -> Array:
    return jax.nn.sigmoid(affine(params["encoder"], rows))


def features(params: Params, rows: np.ndarray) -> np.ndarray:
    return in_blocks(lambda block: encode(params, block), rows)


def decoding_error(params: Params, h: Array, rows: Array, reconstruction: str) -> Array:
    """Cross-entropy behind a sigmoid, or squared error behind a linear output, summed per row."""
    output = affine(params["decoder"], h)
    if reconstruction == "cross_entropy":
        return jnp.sum(optax.sigmoid_binary_cross_entropy(output, rows).sum(axis=1)) / len(rows)
    return reconstruction_loss(output, rows)
