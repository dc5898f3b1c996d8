"""The variational autoencoder."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.core.maths.sharding import normal_like, on_mesh_of
from mcae_jax.core.maths.vectors import as_vector, for_each_part, real_parts, restorer
from mcae_jax.geometry.derivatives import Decoder, of_one
from mcae_jax.losses.denoising import sample_batch

Posterior = Callable[[Array], tuple[Any, Any]]


def vae_loss(
    posterior: Posterior, decode: Decoder, rows: ArrayLike, key: Array, *, beta: ArrayLike
) -> Float[Array, ""]:
    """The mean of ‖x − f(z)‖² + β KL(q ‖ N(0, I)), with one z from q. It is a whole loss.

    `posterior` maps one sample to the mean and the log variance of the Gaussian q. Up to a factor
    and a constant, this is the negative ELBO of Gaussian observations with variance β / 2.

    The two are arrays of any shape, or pytrees of one structure. For a complex mean, a real log
    variance is that of each part, and a complex one holds the two parts' own.

    Examples:
        >>> posterior = lambda x: (x, jnp.zeros(2))
        >>> float(vae_loss(posterior, jnp.ones_like, jnp.ones((4, 2)), jax.random.key(0), beta=3))
        3.0
    """
    rows, decode = sample_batch(rows), of_one(decode, "decode")

    def encode(row: Array) -> tuple[Any, tuple[Array, Array]]:
        result = of_one(posterior, "posterior")(row)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ValueError("posterior must return a pair: the mean and the log variance")
        return result[0], _as_vectors(*result)

    with on_mesh_of(rows):
        latents, (mean, log_variance) = jax.vmap(encode)(rows)
    restore = restorer(jax.tree.map(_one_row, latents))
    zs = mean + jnp.exp(log_variance / 2) * normal_like(key, mean)
    divergence = jnp.sum(mean**2 + jnp.expm1(log_variance) - log_variance) / (2 * len(rows))
    return reconstruction_loss(jax.vmap(lambda z: decode(restore(z)))(zs), rows) + beta * divergence


def _one_row(leaf: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype)


def _as_vectors(mean: Any, log_variance: Any) -> tuple[Array, Array]:
    """Of one length, and in the precision that the decoder would have been given."""

    def matched(mean: Array, log_variance: Array) -> Array:
        log_variance = jnp.broadcast_to(log_variance, mean.shape)
        if not jnp.iscomplexobj(log_variance):
            return for_each_part(log_variance, mean)
        if not jnp.iscomplexobj(mean):
            raise ValueError("it is complex where that is real")
        return real_parts(log_variance)

    def vector(tree: Any) -> Array:
        return as_vector(tree).astype(jnp.result_type(*map(jnp.real, jax.tree.leaves(tree))))

    try:
        return vector(mean), vector(jax.tree.map(matched, mean, log_variance))
    except ValueError as error:
        raise ValueError(f"the log variance must be shaped as the mean: {error}") from None
