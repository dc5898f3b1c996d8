"""Closed manifolds, whose codes are unit vectors: one for a circle or sphere, more for a torus."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mcae_jax.errors import InputError
from mcae_jax.geometry.derivatives import Decoder

# The numbers in each unit vector.
VECTOR_SIZES = {"circle": 2, "sphere": 3, "torus": 2}
DIMENSIONS = {
    "circle": "1 for a circle, whose code has 2 numbers",
    "sphere": "2 for a sphere, whose code has 3 numbers",
    "torus": "2 or more for a torus, whose code has 2 numbers for each",
}


def code_size(topology: str | None, dimension: int) -> int:
    if topology is None:
        return dimension
    if not isinstance(topology, str) or topology not in VECTOR_SIZES:
        raise InputError(f"topology must be one of {tuple(VECTOR_SIZES)} or None, not {topology!r}")
    size = VECTOR_SIZES[topology]
    if dimension < 2 if topology == "torus" else dimension != size - 1:
        raise InputError(
            f"latent_dim is the manifold's dimension, so it must be {DIMENSIONS[topology]}, "
            f"not {dimension}"
        )
    return dimension // (size - 1) * size


def normalised(codes: Any, topology: str | None) -> Any:
    """NumPy's or JAX's arrays of any shape, in which each unit vector's numbers are adjacent."""
    if topology is None:
        return codes
    vectors = codes.reshape(*codes.shape[:-1], -1, VECTOR_SIZES[topology])
    # The floor keeps a zero code finite, as a new network with no bias gives for the mean row.
    squares = (vectors**2).sum(axis=-1, keepdims=True) + 1e-12
    return (vectors / squares**0.5).reshape(codes.shape)


def in_even_charts(
    decode: Decoder, like: Array, topology: str, count: int, key: Array
) -> tuple[Callable[[Array, Array], Any], Array, Array]:
    """A decoder of local charts, their origins and their contexts, for `curvature_loss`.

    The charts touch the manifold at evenly drawn codes, shaped as the rows of `like`. Mix-up would
    draw points near the origin, where a normalised code is singular.
    """
    size = VECTOR_SIZES[topology]
    vectors = like[0].size // size
    centres = normalised(jax.random.normal(key, (count, vectors, size), like.dtype), topology)

    def local(moves: Array, centre: Array) -> Any:
        # This reflection takes the first axis to the centre, and so the others to its tangents.
        mirror = centre.at[:, 0].add(jnp.where(centre[:, 0] < 0, -1, 1))
        shares = jnp.sum(mirror[:, 1:] * moves, axis=1, keepdims=True) / jnp.abs(mirror[:, :1])
        code = centre + jnp.pad(moves, [(0, 0), (1, 0)]) - shares * mirror
        return decode(normalised(code, topology).reshape(like.shape[1:]))

    return local, jnp.zeros((count, vectors, size - 1), like.dtype), centres
