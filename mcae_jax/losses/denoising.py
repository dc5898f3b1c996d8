"""Baselines that make the reconstruction insensitive to its input: DAE and RCAE."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.core.maths.sharding import normal_like, signs_like, varying_with
from mcae_jax.core.maths.vectors import at_least_float32, drawn_by_parts
from mcae_jax.geometry.derivatives import Decoder, flattened, of_one

Encoder = Callable[[Array], Any]


def dae_loss(
    encode: Encoder, decode: Decoder, rows: ArrayLike, key: Array, *, noise: ArrayLike
) -> Float[Array, ""]:
    """The mean of ‖x − f(g(x + ε))‖², the MCAE paper's Eq. 8. It is a whole loss.

    `encode` is g and `decode` is f, each of one sample, with any array or pytree between them.
    ε is Gaussian with standard deviation `noise`, in each part if the rows are complex.

    Examples:
        >>> same = lambda x: x
        >>> float(dae_loss(same, same, jnp.ones((4, 3)), jax.random.key(0), noise=0))
        0.0
    """
    rows, (encode, decode) = sample_batch(rows), checked_pair(encode, decode)
    noisy = rows + real_noise(noise) * drawn_by_parts(normal_like, key, rows)
    return reconstruction_loss(jax.vmap(decode)(jax.vmap(encode)(noisy)), rows)


def rcae_loss(encode: Encoder, decode: Decoder, rows: ArrayLike, key: Array) -> Float[Array, ""]:
    """An unbiased estimate of the mean of ‖∂(f ∘ g)/∂x‖²_F, the penalty in Eq. 9.

    Examples:
        >>> double = lambda x: 2 * x
        >>> float(rcae_loss(double, double, jnp.ones((4, 3)), jax.random.key(0)))
        48.0
    """
    rows, (encode, decode) = varying_with(sample_batch(rows), key), checked_pair(encode, decode)
    probes = drawn_by_parts(signs_like, key, rows)
    reconstruct = jax.vmap(lambda x: flattened(decode)(encode(x)))
    return jnp.sum(jax.jvp(reconstruct, (rows,), (probes,))[1] ** 2) / len(rows)


def checked_pair(encode: Encoder, decode: Decoder) -> tuple[Encoder, Decoder]:
    return of_one(encode, "encode"), of_one(decode, "decode")


def sample_batch(rows: ArrayLike) -> Array:
    if isinstance(rows, Mapping):
        raise ValueError(
            "rows must be one array here; concatenate the leaves, and split them in encode"
        )
    rows = at_least_float32(rows)
    if rows.ndim < 2 or rows.size == 0:
        raise ValueError(f"rows must hold samples as rows, shape (batch, ...), not {rows.shape}")
    return rows


def real_noise(noise: ArrayLike) -> Array:
    noise = jnp.asarray(noise)
    if jnp.iscomplexobj(noise):
        raise ValueError("noise must be real: for complex rows, the deviation of each part")
    return noise
