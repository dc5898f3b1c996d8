"""The neighbourhood reconstructing autoencoder of Lee, Kwon and Park (2021)."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.core.maths.sharding import typed_like
from mcae_jax.core.maths.vectors import at_least_float32
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.losses.denoising import Encoder, checked_pair, sample_batch


def nrae_loss(
    encode: Encoder,
    decode: Decoder,
    rows: ArrayLike,
    neighbours: ArrayLike,
    *,
    weight: ArrayLike,
    order: int = 1,
) -> Float[Array, ""]:
    """The mean of ‖x − f(z)‖² + λ Σ_n ‖x_n − T(g(x_n) − z)‖², with z = g(x). It is a whole loss.

    T is the Taylor expansion of f at z, of `order` 1 or 2, and λ is `weight`. `neighbours` holds
    the x_n of each row, with shape (batch, k, ...). z may be any array or pytree.

    Examples:
        >>> rows, neighbours = jnp.ones((4, 1)), jnp.full((4, 3, 1), 2.0)
        >>> float(nrae_loss(lambda x: x, jnp.square, rows, neighbours, weight=0.5))
        1.5
    """
    rows, neighbours = sample_batch(rows), at_least_float32(neighbours)
    if neighbours.shape[:1] + neighbours.shape[2:] != rows.shape:
        raise ValueError(
            f"neighbours must have shape (batch, k, ...) for rows of shape {rows.shape}, "
            f"not {neighbours.shape}"
        )
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order}")
    encode, decode = checked_pair(encode, decode)

    def bend(z: Any, step: Any) -> Array:
        step = jax.tree.map(typed_like, step, z)
        return jax.jvp(lambda z: jax.jvp(decode, (z,), (step,))[1], (z,), (step,))[1]

    def expand(z: Any, nearby: Array) -> tuple[Array, Array]:
        steps = jax.vmap(lambda x: jax.tree.map(jnp.subtract, encode(x), z))(nearby)
        centre, slope = jax.linearize(decode, z)
        guesses = centre[None] + jax.vmap(slope)(steps)
        if order == 2:
            guesses += jax.vmap(lambda step: bend(z, step))(steps) / 2
        return centre, guesses

    centres, guesses = jax.vmap(expand)(jax.vmap(encode)(rows), neighbours)
    return reconstruction_loss(centres, rows) + jnp.multiply(
        weight, reconstruction_loss(guesses, neighbours)
    )
