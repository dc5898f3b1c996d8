"""Directional derivatives of a decoder, which maps one latent point to an array or a pytree."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.sharding import replicated, typed_like
from mcae_jax.core.maths.vectors import as_vector

Decoder = Callable[..., Any]


def flattened(decode: Decoder) -> Decoder:
    """The decoder with its output as one real vector, in float32 or better."""

    def flat(*arguments: Any) -> Array:
        if not (leaves := jax.tree.leaves(decode(*arguments))):
            raise ValueError("decode must return an array or a pytree of arrays, but it gave none")
        return as_vector(leaves)

    return flat


def of_one(network: Decoder, name: str) -> Decoder:
    """A user's function of one sample. If it fails for want of a batch axis, the error says so."""

    def call(*arguments: Any) -> Any:
        try:
            return network(*arguments)
        except Exception as error:
            if not _takes_a_batch(network, arguments):
                raise
            raise ValueError(
                f"{name} takes a batch, but it is called with one sample at a time; pass "
                f"lambda x: {name}(x[None])[0] in its place"
            ) from error

    return call


def _takes_a_batch(network: Decoder, arguments: tuple) -> bool:
    with suppress(Exception):
        jax.eval_shape(lambda: network(*jax.tree.map(lambda leaf: leaf[None], arguments)))
        return True
    return False


def context_rows(context: Any, count: int) -> Any:
    """The leaves as whole arrays, once each is known to have a row for every latent point."""
    context = jax.tree.map(jnp.asarray, context)
    for path, leaf in jax.tree.leaves_with_path(context):
        if leaf.shape[:1] != (count,):
            raise ValueError(
                f"context{jax.tree_util.keystr(path)} must be an array with a row for each of the "
                f"{count} latent points, not of shape {leaf.shape}; let decode close over what "
                "all rows share"
            )
    return jax.tree.map(replicated, context)


def given(decode: Decoder, context_row: Any) -> Decoder:
    """The decoder of the latent point alone. Without a context it is that already."""
    return decode if context_row is None else lambda z: decode(z, context_row)


def tangents(decode: Decoder, z: Float[Array, " m"]) -> Float[Array, "m D"]:
    """Jᵀ: the derivatives of a flat decoder along the latent axes, as rows."""
    rows = jax.vmap(lambda axis: jax.jvp(decode, (z,), (typed_like(axis, z),))[1])(jnp.eye(z.size))
    check_room(*rows.shape)
    return rows


def check_room(latent: int, outputs: int) -> None:
    if latent > outputs:
        raise ValueError(
            f"there is no manifold of {latent} latent dimensions in {outputs} "
            "output dimensions; make the latent dimension smaller than the output's"
        )


def mixed_derivatives(
    decode: Decoder, z: Array, u: Array, v: Array, w: Array | None = None
) -> tuple[Array, Array, Array]:
    """J u, J v and f''[u, v] + J w: the derivatives of f(z + s u + t v + s t w), in one pass."""
    u, v = typed_like(u, z), typed_like(v, z)

    def along(z: Array, u: Array = u) -> tuple[Array, Array]:
        return jax.jvp(decode, (z,), (u,))

    moved = ((z,), (v,)) if w is None else ((z, u), (v, typed_like(w, z)))
    (_, along_u), (along_v, mixed) = jax.jvp(along, *moved)
    return along_u, along_v, mixed


def second_derivative(decode: Decoder, z: Array, u: Array, v: Array) -> Array:
    """f''[u, v]."""
    u, v = typed_like(u, z), typed_like(v, z)
    return jax.jvp(lambda z: jax.jvp(decode, (z,), (u,))[1], (z,), (v,))[1]


def pulled_back(
    decode: Decoder, force: Callable[[Array], Array], z: Float[Array, " m"]
) -> tuple[Array, Array, Array, Array]:
    """f(z), Jᵀ, and the gradient and Hessian in z of a function whose gradient in f is `force`."""

    def with_gradient(z: Array) -> tuple[Array, Array]:
        point, pull = jax.vjp(decode, z)
        return point, pull(force(point).astype(point.dtype))[0]

    def along(axis: Array) -> tuple:
        return jax.jvp(with_gradient, (z,), (typed_like(axis, z),))

    axes = jnp.eye(z.size, dtype=z.dtype)
    (point, gradient), (frame, hessian) = jax.vmap(along, out_axes=(None, 0))(axes)
    return point, frame, gradient, hessian
