"""A first guess of a geodesic: the shortest path on the neighbour graph of the codes."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.geometry.closed import wrapped
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.support import Support

# A link of the spanning tree counts as this much longer, so it serves only between clusters.
BRIDGE = 100


def route(
    decode: Decoder, support: Support, line: Float[Array, "steps m"]
) -> Float[Array, "steps m"]:
    """Between the ends of `line`, by Bellman and Ford's method, with links as long as their chords.

    Angles do not jump, so it may end whole periods from where `line` does.
    """
    ends, steps = jnp.stack([line[0], line[-1]]), len(line)
    count, width = support.links.shape
    points, links = support.decoded(decode), support.links
    lengths = jax.lax.map(lambda other: jnp.linalg.norm(points - points[other], axis=1), links.T).T
    # Links of no length could lead the way back in a circle.
    lengths = (lengths + 1e-3 * lengths.mean()).at[:, -1].multiply(BRIDGE)
    squares = support.squared_distances(ends)
    near = jax.lax.top_k(-squares, width - 1)[1]
    ramps = jnp.linalg.norm(points[near] - jax.vmap(decode)(ends)[:, None], axis=2)
    from_a, to_b = jax.vmap(lambda i, ramp: jnp.full(count, jnp.inf, ramp.dtype).at[i].set(ramp))(
        near, ramps
    )

    def relax(state: tuple[Array, Array]) -> tuple[Array, Array]:
        left = jnp.minimum(state[0], jnp.min(state[0][links] + lengths, axis=1))
        left = left.at[links].min(left[:, None] + lengths)
        return left, jnp.any(left < state[0])

    left, _ = jax.lax.while_loop(lambda state: state[1], relax, (to_b, jnp.array(True)))

    def hop(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        visited, hops, here = state
        through = jnp.where(links == here, lengths, jnp.inf).min(axis=1)
        there = jnp.argmin(through.at[links[here]].min(lengths[here]) + left)
        return visited.at[hops].set(there), hops + 1, there

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        return (left[state[2]] < to_b[state[2]]) & (state[1] < count)

    first = jnp.argmin(from_a + left)
    start = jnp.full(count, first), jnp.array(1), first
    visited, hops, _ = jax.lax.while_loop(goes_on, hop, start)
    # The codes are followed by both ends, and the places after the last hop repeat the second.
    order = jnp.concatenate([jnp.array([count]), visited, jnp.array([count + 1])])
    order = jnp.where(jnp.arange(count + 2) > hops, count + 1, order)
    corners = jnp.vstack([support.codes + support.centre[None], ends])[order]
    sides = wrapped(jnp.diff(corners, axis=0), support.period)
    if support.period is not None:
        corners = jnp.cumsum(jnp.vstack([corners[0], sides]), axis=0)
    path = evenly(corners, jnp.linalg.norm(sides, axis=1), steps)
    are_neighbours = jnp.sum((ends[0] - ends[1]) ** 2) <= squares[0, near[0, -1]]
    return jnp.where(are_neighbours, line, path)


@partial(jax.jit, static_argnames="steps")
def evenly(corners: Float[Array, "n m"], sides: Array, steps: int) -> Float[Array, "steps m"]:
    """Points at equal distances along a polygon whose sides have the given lengths."""
    passed = jnp.append(0, jnp.cumsum(sides))
    wanted = passed[-1] * jnp.linspace(0, 1, steps, dtype=sides.dtype)[1:-1]
    side = jnp.sum(passed[None, 1:-1] < wanted[:, None], axis=1)
    share = (wanted - passed[side]) / jnp.where(sides[side] > 0, sides[side], 1)
    inner = corners[side] + share[:, None] * (corners[side + 1] - corners[side])
    return jnp.vstack([corners[0], inner, corners[-1]])
