"""Where the training rows' codes lie, and the shortest path on their neighbour graph."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from mcae_jax.geometry.closed import rolled_up, wrapped
from mcae_jax.geometry.derivatives import Decoder, chart_over

MOST_CODES, NEIGHBOURS = 1024, 8
# An outlier's kernel would cover everything, so none is wider than this many of its neighbours'.
WIDEST = 3
# A link of the spanning tree counts as this much longer, so it serves only between clusters.
BRIDGE = 100


class Support(NamedTuple):
    """A sample of the codes c, each with a kernel as wide as its neighbourhood.

    The remoteness u(z) = −log Σ exp(−2 ‖z − c‖² / r²), where r is the distance from c to its
    furthest neighbour, is about the same wherever there are codes, however dense they are.

    Attributes:
        codes: without their mean, `centre`.
        links: for each code its neighbours, and last the nearest of the codes before it. The last
            column is a spanning tree, which joins clusters.
        levels: each code's remoteness from the others.
    """

    centre: Float[Array, " m"]
    codes: Float[Array, "n m"]
    links: Int[Array, "n k+1"]
    squared_radii: Float[Array, " n"]
    levels: Float[Array, " n"]
    period: Float[Array, " m"] | None

    @property
    def spread(self) -> Float[Array, " m"]:
        deviations = self.codes.std(axis=0)
        return jnp.maximum(deviations, jnp.finfo(deviations.dtype).eps ** 0.5 * deviations.max())

    @property
    def is_sound(self) -> Array:
        """It is not if a code is NaN, or if all are equal."""
        return jnp.isfinite(self.levels).all() & (self.squared_radii > 0).all()

    def squared_distances(self, zs: Float[Array, "points m"]) -> Float[Array, "points n"]:
        places = (rolled_up(each, self.period) for each in (zs - self.centre[None], self.codes))
        return squared_distances(*places)

    def excess(self, zs: Float[Array, "points m"], level: Array) -> Float[Array, " points"]:
        """How far the remoteness is above `level`."""
        return jax.nn.relu(_remoteness(self.squared_distances(zs), self.squared_radii) - level)

    def decoded(self, decode: Decoder, chosen: Any = slice(None)) -> Float[Array, "chosen D"]:
        return jax.vmap(lambda code: decode(code + self.centre))(self.codes[chosen])


def codes_of(decode: Decoder, support: Any, z: Float[Array, " m"], point: Any) -> Array:
    """A sample. `point` is the user's form of `z`, which each row of `support` must have."""
    wanted = jax.tree.map(jnp.shape, point)
    advice = f"support must hold at least two latent points of shape {wanted} as rows"
    try:
        _, codes, restore = chart_over(decode, support)
    except ValueError:
        raise ValueError(advice) from None
    given = jax.tree.map(jnp.shape, restore(codes[0]))
    if given != wanted or codes.shape[1:] != z.shape or len(codes) < 2:
        raise ValueError(f"{advice}, not {len(codes)} of shape {given}")
    sample = codes[np.random.default_rng(0).permutation(len(codes))[:MOST_CODES]]
    return jax.lax.stop_gradient(sample).astype(z.dtype)


@jax.jit
def support_of(codes: Float[Array, "n m"], period: Array | None = None) -> Support:
    # The barrier keeps XLA from folding the whole search into a constant, which is slow.
    codes, period = jax.lax.optimization_barrier(codes), jax.lax.stop_gradient(period)
    centre = codes.mean(axis=0)
    codes = codes - centre[None]
    places = rolled_up(codes, period)
    squares, order = squared_distances(places, places), jnp.arange(len(codes))
    earlier = jnp.where(order[None] < order[:, None], squares, jnp.inf).argmin(axis=1)
    # A code's copies are no more its neighbours than it is itself.
    rounding = 16 * jnp.finfo(codes.dtype).eps * jnp.sum(places**2, axis=1, keepdims=True)
    squares = jnp.where(squares <= rounding, jnp.inf, squares)
    nearest = jax.lax.top_k(-squares, min(NEIGHBOURS, len(codes) - 1))[1]
    near = jnp.take_along_axis(squares, nearest, axis=1)
    radii = jnp.max(near, axis=1, where=jnp.isfinite(near), initial=0)
    radii = jnp.minimum(radii, WIDEST**2 * jnp.median(radii[nearest], axis=1))
    links = jnp.column_stack([nearest, earlier])
    return Support(centre, codes, links, radii, _remoteness(squares, radii), period)


def squared_distances(zs: Array, codes: Array) -> Array:
    return jnp.sum(zs**2, axis=1)[:, None] + jnp.sum(codes**2, axis=1)[None] - 2 * zs @ codes.T


def _remoteness(squares: Array, squared_radii: Array) -> Array:
    return -jax.nn.logsumexp(squares * (-2 / squared_radii)[None], axis=1)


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
    unreached = jnp.full(count, jnp.inf, ramps.dtype)
    from_a, to_b = jax.vmap(lambda i, ramp: unreached.at[i].set(ramp))(near, ramps)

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
