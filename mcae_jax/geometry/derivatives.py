"""Directional derivatives of a decoder, which maps one latent point to an array."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

Decoder = Callable[[Array], Array]


def at_least_float32(values: ArrayLike) -> Array:
    values = jnp.asarray(values)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def flattened(decode: Decoder) -> Decoder:
    """The decoder with its output as one vector, in float32 or better."""
    return lambda z: at_least_float32(decode(z)).ravel()


def latent_point(z: ArrayLike) -> Float[Array, " m"]:
    z = at_least_float32(z)
    if z.ndim != 1 or z.size == 0:
        raise ValueError(
            f"z must be one latent point of shape (m,), not {z.shape}; use jax.vmap for a batch"
        )
    return z


def latent_batch(zs: ArrayLike) -> Float[Array, "batch m"]:
    zs = at_least_float32(zs)
    if zs.ndim != 2 or zs.size == 0:
        raise ValueError(f"zs must hold latent points as rows, shape (batch, m), not {zs.shape}")
    return zs


def tangents(decode: Decoder, z: Float[Array, " m"]) -> Float[Array, "m D"]:
    """Jᵀ: the derivatives of a flat decoder along the latent axes, as rows."""
    rows = jax.vmap(lambda axis: jax.jvp(decode, (z,), (axis,))[1])(jnp.eye(z.size, dtype=z.dtype))
    if z.size > rows.shape[1]:
        raise ValueError(
            f"curvature is undefined for {z.size} latent dimensions in {rows.shape[1]} "
            "output dimensions; make the latent dimension smaller than the output's"
        )
    return rows


def mixed_derivatives(
    decode: Decoder, z: Array, u: Array, v: Array, w: Array
) -> tuple[Array, Array, Array]:
    """J u, J v and f''[u, v] + J w: the derivatives of f(z + s u + t v + s t w), in one pass."""
    u, v, w = (direction.astype(z.dtype) for direction in (u, v, w))
    (_, along_u), (along_v, mixed) = jax.jvp(
        lambda z, u: jax.jvp(decode, (z,), (u,)), (z, u), (v, w)
    )
    return along_u, along_v, mixed


def second_derivative(decode: Decoder, z: Array, u: Array, v: Array) -> Array:
    """f''[u, v]."""
    u, v = u.astype(z.dtype), v.astype(z.dtype)
    return jax.jvp(lambda z: jax.jvp(decode, (z,), (u,))[1], (z,), (v,))[1]
