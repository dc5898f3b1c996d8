"""Parallel transport, by the least rotation from each tangent space to the next."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.sharding import on_mesh_of, replicated
from mcae_jax.geometry.closed import space_of
from mcae_jax.geometry.derivatives import Decoder, tangents
from mcae_jax.geometry.frames import Frame, frame_of
from mcae_jax.geometry.latents import chart_of_pair, chart_over
from mcae_jax.geometry.newton import ROUNDINGS
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.solution import Failure, Solution, from_finite
from mcae_jax.geometry.steps import around

# A step is too long if less than this share of the vector, or of its chord's square, is tangent.
LEAST_TANGENT = 0.5
# They take any singular value above 0.05 to 1.
NEWTON_SCHULZ_STEPS = 12


def parallel_transport(decode: Decoder, zs: Any, vector: Any) -> Any:
    """Carries a latent vector from the first point of a path to the last, without turning it.

    Lengths and angles on the manifold stay as they are. The error falls as 1 / steps², so give
    points that are close together, such as `geodesic(...).zs`. Round a closed path the vector comes
    back turned by the curvature inside. Directions that the decoder hardly uses keep their part.

    The result is shaped as `vector`. It and its gradients are NaN if a step cuts across a bend.

    Args:
        decode: maps one latent point to an array or a pytree of arrays.
        zs: the path's latent points, with a first axis of steps. An angle may jump by its period.
        vector: a velocity in latent coordinates at the first point, shaped as one point.

    Examples:
        >>> polar = lambda z: z[0] * jnp.array([jnp.cos(z[1]), jnp.sin(z[1])])
        >>> quarter = jnp.linspace(jnp.array([2, 0]), jnp.array([2, jnp.pi / 2]), 9)
        >>> round(float(parallel_transport(polar, quarter, jnp.array([1.0, 0.0]))[1]), 4)
        -0.5
    """
    _, path, restore = chart_over(decode, zs)
    path = replicated(path)
    names = "each point of zs and vector"
    flat, first, vector, restore = chart_of_pair(decode, restore(path[0]), vector, names)
    found = _carried(flat, first, path.astype(first.dtype), vector)
    return restore(found.explained("parallel_transport").value)


@reused
def _carried(decode: Decoder, first: Array, zs: Float[Array, "steps m"], vector: Array) -> Solution:
    with jax.default_matmul_precision("highest"), on_mesh_of(first):
        moves = jnp.vstack([vector, jnp.diff(zs[:2], axis=0)])
        manifold = around(space_of(decode, first), first, moves)
        springs = manifold.springs.root()

        def visit(z: Array) -> tuple[Array, Array, Frame]:
            """The springs are further outputs, so that idle directions have tangents that stay."""
            rows = jnp.hstack([tangents(manifold.decode, z), springs])
            return manifold.decode(z), rows, frame_of(rows)

        def advance(state: tuple, z: Array) -> tuple[tuple, Array]:
            last, before, coordinates = state
            point, _, frame = visit(z)
            overlap, chord = frame.basis @ before.basis.T, point - last
            kept, along = overlap @ coordinates, frame.basis[:, : len(chord)] @ chord
            noise = (ROUNDINGS * manifold.rounding) ** 2
            is_fine = kept @ kept >= LEAST_TANGENT**2 * (coordinates @ coordinates)
            is_fine &= along @ along + noise >= LEAST_TANGENT * (chord @ chord)
            return (point, frame, _rotation(overlap) @ coordinates), is_fine

        point, rows, frame = visit(first)
        start = point, frame, frame.basis @ (vector @ rows)
        (_, frame, coordinates), are_fine = jax.lax.scan(advance, start, zs[1:])
        found = Solution(coordinates @ frame.directions).require(are_fine.all(), Failure.COARSE)
        return from_finite(zs, found.value).then(found).or_nan()


def _rotation(overlap: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """The orthogonal factor of a matrix whose singular values are at most 1."""
    return jax.lax.fori_loop(
        0, NEWTON_SCHULZ_STEPS, lambda _, x: 1.5 * x - x @ x.T @ x / 2, overlap
    )
