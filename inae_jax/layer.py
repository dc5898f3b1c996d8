"""One layer (the InAE paper's Eq. 1 and 2), its noisy inputs, and the losses of its baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from inae_jax.settings import StackSettings
from mcae_jax.arrays.rows import in_blocks
from mcae_jax.losses.terms import Loss, compose, reconstruction_loss

Params = dict[str, Any]

# With plain ReLUs, half of the inner units die on inputs that are all positive.
LEAK = 0.1


def training_data(settings: StackSettings, rows: np.ndarray, key: Array) -> dict[str, np.ndarray]:
    """What travels in a batch.

    The seeds fix each row's copies, so those are never stored. The coefficients come as data, so
    a new one compiles nothing.
    """
    return {
        "rows": rows,
        "seeds": np.asarray(jax.random.key_data(jax.random.split(key, len(rows)))),
        "noise": np.full((len(rows), 1), settings.noise, np.float32),
        "contraction": np.full(len(rows), settings.contraction, np.float32),
    }


def corrupt(settings: StackSettings, rows: Array, noise: Array, key: Array) -> Array:
    if settings.corruption == "masking":
        return jnp.where(jax.random.bernoulli(key, noise, rows.shape), 0, rows)
    return rows + noise * jax.random.normal(key, rows.shape, rows.dtype)


def fixed_copies(settings: StackSettings, batch: dict, copies: Array) -> Array:
    """Copy number `copies[i]` of each row i."""

    def one(row: Array, noise: Array, seed: Array, copy: Array) -> Array:
        key = jax.random.fold_in(jax.random.wrap_key_data(seed), copy)
        return corrupt(settings, row, noise, key)

    return jax.vmap(one)(batch["rows"], batch["noise"], batch["seeds"], copies)


def draw_copies(settings: StackSettings, batch: dict, key: Array) -> tuple[Array, Array]:
    """One noisy copy of each row, and which of its fixed copies that is (0 for fresh noise)."""
    rows = batch["rows"]
    if settings.copies is None:
        return corrupt(settings, rows, batch["noise"], key), jnp.zeros(len(rows), jnp.int32)
    copies = jax.random.randint(key, (len(rows),), 0, settings.copies)
    return fixed_copies(settings, batch, copies), copies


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


def autoencoder(settings: StackSettings) -> Loss:
    """Eq. 3, with Eq. 5's contraction for the method "cae"."""

    def fit(params: Params, batch: dict, key: Array) -> Array:
        rows = batch["rows"]
        return decoding_error(params, encode(params, rows), rows, settings.reconstruction)

    penalty = {"contraction": (lambda params, batch, key: batch["contraction"][0], contraction)}
    return compose({"reconstruction": (1.0, fit), **(penalty if settings.method == "cae" else {})})


def contraction(params: Params, batch: dict, key: Array) -> Array:
    """The mean squared Frobenius norm of the encoder's Jacobian, in closed form for a sigmoid."""
    h = encode(params, batch["rows"])
    norms = (h * (1 - h)) ** 2 @ jnp.sum(params["encoder"]["kernel"] ** 2, axis=0)
    return jnp.sum(norms) / len(norms)


def denoising_autoencoder(settings: StackSettings) -> Loss:
    """Eq. 4 with `copies` fixed copies, or with fresh noise at every step."""

    def loss(params: Params, batch: dict, key: Array) -> tuple[Array, dict[str, Array]]:
        # The key is used as InAE uses it, so that paired runs see the same noise.
        noisy, _ = draw_copies(settings, batch, key)
        fit = decoding_error(params, encode(params, noisy), batch["rows"], settings.reconstruction)
        return fit, {"reconstruction": fit}

    return loss


def boltzmann_machine(settings: StackSettings) -> Loss:
    """A restricted Boltzmann machine, whose gradient is one step of contrastive divergence.

    Its visible units are Bernoulli under cross-entropy and unit Gaussians under squared error.
    Its weights are tied, so of the decoder it uses only the bias.
    """
    binary = settings.reconstruction == "cross_entropy"

    def free_energy(params: Params, rows: Array) -> Array:
        visible = rows @ params["decoder"]["bias"] - (0 if binary else jnp.sum(rows**2, 1) / 2)
        return -jnp.mean(visible + jax.nn.softplus(affine(params["encoder"], rows)).sum(axis=1))

    def divergence(params: Params, batch: dict, key: Array) -> Array:
        hidden = jax.random.bernoulli(key, encode(params, batch["rows"]))
        back = {"kernel": params["encoder"]["kernel"].T, "bias": params["decoder"]["bias"]}
        dreamt = jax.lax.stop_gradient(affine(back, hidden))
        dreamt = jax.nn.sigmoid(dreamt) if binary else dreamt
        return free_energy(params, batch["rows"]) - free_energy(params, dreamt)

    return compose({"divergence": (1.0, divergence)})


BASELINES: dict[str, Callable[[StackSettings], Loss]] = {
    "ae": autoencoder,
    "cae": autoencoder,
    "dae": denoising_autoencoder,
    "rbm": boltzmann_machine,
}
