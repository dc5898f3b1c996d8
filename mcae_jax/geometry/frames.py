"""Orthonormal tangent frames, from the Jacobian and never from G, which squares its condition."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.platforms import by_platform
from mcae_jax.geometry.metric import PANEL_ROWS, invert_lower


class Frame(NamedTuple):
    """A QR factorisation of J. Its first k rows span the first k latent axes, for every k.

    Attributes:
        basis: orthonormal tangents.
        directions: the latent directions that J takes to them.
        heights: how far each axis moves the output out of the span of those before it.
    """

    basis: Float[Array, "m D"]
    directions: Float[Array, "m m"]
    heights: Float[Array, " m"]


def frame_of(rows: Float[Array, "m D"], floor: Array | float = 0.0) -> Frame:
    """From Jᵀ. An axis whose height is at most `floor` gets zeros."""
    basis, directions = by_platform(rows, floor, cpu=_gram_schmidt, accelerator=_householder)
    return Frame(basis, directions, jnp.abs(jnp.sum(basis * rows, axis=1)))


def strongest_first(rows: Float[Array, "m D"]) -> Float[Array, "m m"]:
    """The latent axes as rows, in the order of a pivoted Cholesky factorisation of G."""
    rows = jax.lax.stop_gradient(rows)

    def pick(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        rest, taken = state
        best = jnp.argmax(jnp.where(taken > 0, -jnp.inf, jnp.diagonal(rest)))
        axis = (jnp.arange(len(rows)) == best).astype(rows.dtype)
        column = rest @ axis
        pivot = jnp.sum(column * axis)
        rest -= column[:, None] * (column / jnp.where(pivot > 0, pivot, jnp.inf))[None]
        return (rest, taken + axis), axis

    def order(metric: Array, unroll: int = 1) -> Array:
        start = metric, jnp.zeros_like(metric[0])
        return jax.lax.scan(pick, start, length=len(rows), unroll=unroll)[1]

    return by_platform(rows @ rows.T, cpu=order, accelerator=partial(order, unroll=PANEL_ROWS))


def _householder(rows: Array, floor: Array) -> tuple[Array, Array]:
    packed, _ = jnp.linalg.qr(jax.lax.stop_gradient(rows).T, mode="raw")
    factor, identity = packed[:, : len(rows)], jnp.eye(len(rows), dtype=rows.dtype)
    is_lost = (jnp.abs(jnp.diagonal(factor)) <= floor)[:, None]
    frame = jnp.where(is_lost, 0, invert_lower(jnp.where(is_lost | is_lost.T, identity, factor)))
    basis = frame @ rows
    # JAX cannot differentiate a QR on explicit mesh axes. These Newton steps towards orthonormal
    # rows carry the first three derivatives instead.
    for _ in range(2):
        excess = (basis @ basis.T - identity) * (
            jnp.tri(len(rows), dtype=rows.dtype) - identity / 2
        )
        basis, frame = (part - excess @ part for part in (basis, frame))
    return basis, frame


def _gram_schmidt(rows: Array, floor: Array) -> tuple[Array, Array]:
    """The same without LAPACK, for the reason that `whitener` gives."""
    size, ambient = rows.shape
    augmented = jnp.hstack([rows, jnp.eye(size, dtype=rows.dtype)])

    def add_row(index: int, done: Array) -> Array:
        row = augmented[index]
        for _ in range(2):  # Gram-Schmidt is accurate to rounding when it is done twice.
            row -= (done[:, :ambient] @ row[:ambient]) @ done
        square = jnp.sum(row[:ambient] ** 2)
        is_lost = square <= floor**2
        return done.at[index].set(jnp.where(is_lost, 0, row) / jnp.sqrt(square + is_lost))

    done = jax.lax.fori_loop(0, size, add_row, jnp.zeros_like(augmented))
    return done[:, :ambient], done[:, ambient:]
