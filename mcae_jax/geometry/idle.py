"""A decoder's idle latent directions, and what they add to the curvature penalty.

The rule is that of `exact.py`. The curvatures that it compares come from the penalty's estimator,
which sees kinks and whose cost is bounded for any latent dimension.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.sharding import on_mesh_of, signs_like
from mcae_jax.geometry.dense import MOST_DENSE_DIMENSIONS
from mcae_jax.geometry.derivatives import Decoder, given, tangents
from mcae_jax.geometry.estimate import Estimator
from mcae_jax.geometry.exact import are_idle, ranked_axes, strong_axes
from mcae_jax.geometry.smoothness import Dependence, traits_of

# They give the length of each column of J to about an eighth.
LENGTH_PROBES = 32
# Draws at each point. Dense ones share a Jacobian, while a matrix-free one has solves of its own.
DENSE_DRAWS, MATRIX_FREE_DRAWS = 16, 2
# With kinks, weak axes are also idle if they raise or lower the estimate by this factor.
KINKED_FACTOR = 3
# A change of c below this, over the variance along the strongest axis, does not count.
NEARLY_FLAT = 0.1


class Idle(NamedTuple):
    """Over the points that were checked.

    Attributes:
        directions: the median number of idle directions.
        units: the places in the flat latent vector of those that are idle at most points.
        penalty: the mean estimate of curvature.
        curvature: the same with the idle directions held fixed.
    """

    directions: int
    units: list[int]
    penalty: float
    curvature: float


def find_idle(decode: Decoder, zs: Float[Array, "points m"], context: Any) -> Idle | None:
    """For a flat decoder. None unless idle directions change the penalty at most of `zs`."""
    with on_mesh_of(zs):
        first = given(decode, jax.tree.map(lambda leaf: leaf[0], context))
        dependence = traits_of(first, zs[0]).dependence
        heights, strongest = jax.jit(partial(_heights, decode, dependence))(zs, context)
        strong = np.array(jax.vmap(strong_axes)(heights, strongest))
        # Differences stay among the codes, so they measure a slow axis well if the codes go far.
        spread = np.asarray(zs).std(axis=0, keepdims=True)
        moves = np.asarray(heights) * (spread if spread.any() else 1)
        if has_kinks := dependence > Dependence.SMOOTH:
            strong |= np.asarray(jax.vmap(strong_axes)(moves, moves.max(axis=1)))
        if np.mean(~strong.all(axis=1)) <= 1 / 2:
            return None
        estimates = jax.jit(partial(_estimates, decode, zs, context))
        of_all, of_strong = (np.asarray(estimates(free)) for free in (np.ones_like(strong), strong))
        is_idle = np.array(jax.vmap(are_idle)(heights, strongest, of_all / 2, of_strong / 2))
    if has_kinks:
        # An idle axis cuts the steps short. That hides how sharply it bends, and other bends too.
        low, high = np.sort([of_all, of_strong], axis=0) * moves.max(axis=1)[None] ** 2
        is_idle |= high > KINKED_FACTOR * low + NEARLY_FLAT
    if is_idle.mean() <= 1 / 2:
        return None
    held = ~strong[is_idle]
    return Idle(
        directions=round(np.median(held.sum(axis=1))),
        units=np.flatnonzero(held.mean(axis=0) > 1 / 2).tolist(),
        penalty=float(np.mean(of_all)),
        curvature=float(np.where(is_idle, of_strong, of_all).mean()),
    )


def _heights(
    decode: Decoder, dependence: Dependence, zs: Array, context: Any
) -> tuple[Array, Array]:
    """At each point, how far each axis moves the output beyond the stronger ones, and the most."""

    def at(point: tuple[Array, Any]) -> tuple[Array, Array]:
        z, at_row = point[0], given(decode, point[1])
        if dependence != Dependence.REVERSE_MODE_ONLY and z.size <= MOST_DENSE_DIMENSIONS:
            axes, strongest, frame = ranked_axes(tangents(at_row, z))
            return frame.heights @ axes, strongest
        # Without J, a column's length stands in for its height. That misses oblique directions.
        output, pull = jax.vjp(at_row, z)
        keys = jax.random.split(jax.random.key(0), LENGTH_PROBES)
        slopes = jax.lax.map(lambda key: pull(signs_like(key, output))[0], keys)
        lengths = jnp.sqrt(jnp.mean(slopes**2, axis=0))
        return lengths, lengths.max()

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(at, (zs, context))


def _estimates(decode: Decoder, zs: Array, context: Any, free: Array) -> Array:
    """The penalty's mean estimate at each point, along the axes that are `free` there."""

    def restricted(z: Array, row: tuple[Array, Array, Any]) -> Array:
        centre, is_free, own = row
        return given(decode, own)(jnp.where(is_free, z, centre))

    draws = DENSE_DRAWS if zs.shape[1] <= MOST_DENSE_DIMENSIONS else MATRIX_FREE_DRAWS
    step_key, probe_key = jax.random.split(jax.random.key(0))
    # Both readings take the steps of the whole decoder, so that only the axes differ.
    ends, whole = jnp.stack([zs, jnp.roll(zs, 1, axis=0)], axis=1), jnp.ones_like(free)
    estimate = Estimator().prepared(restricted, ends, (zs, whole, context), step_key, 1)

    def at(point: tuple[Array, Any, Array]) -> Array:
        return jax.vmap(estimate, (None, None, 0))(*point).mean()

    keys = jax.random.split(probe_key, (len(zs), draws))
    return jax.lax.map(at, (zs, (zs, free, context), keys))
