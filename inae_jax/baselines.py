"""The layers that the InAE paper compares with, as losses on the same parameters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from inae_jax.corruption import draw_copies
from inae_jax.layer import Params, affine, decoding_error, encode
from inae_jax.settings import StackSettings
from mcae_jax.core.maths.objective import Loss, compose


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
