"""The variational autoencoder."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.core.maths.sharding import normal_like
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.losses.denoising import sample_batch

Posterior = Callable[[Array], tuple[Array, Array]]


def vae_loss(
    posterior: Posterior, decode: Decoder, rows: ArrayLike, key: Array, *, beta: ArrayLike
) -> Float[Array, ""]:
    """The mean of ‖x − f(z)‖² + β KL(q ‖ N(0, I)), with one z from q. It is a whole loss.

    `posterior` maps one sample to the mean and the log variance of the Gaussian q. Up to a factor
    and a constant, this is the negative ELBO of Gaussian observations with variance β / 2.

    >>> posterior = lambda x: (x, jnp.zeros(2))
    >>> float(vae_loss(posterior, jnp.ones_like, jnp.ones((4, 2)), jax.random.key(0), beta=3))
    3.0
    """
    rows = sample_batch(rows)
    result = jax.vmap(posterior)(rows)
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise ValueError("posterior must return a pair: the mean and the log variance")
    mean, log_variance = result
    zs = mean + jnp.exp(log_variance / 2) * normal_like(key, mean)
    divergence = jnp.sum(mean**2 + jnp.expm1(log_variance) - log_variance) / (2 * len(rows))
    return reconstruction_loss(jax.vmap(decode)(zs), rows) + beta * divergence
