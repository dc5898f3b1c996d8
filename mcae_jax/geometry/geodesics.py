"""Shortest paths on a decoder's manifold."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from mcae_jax.arrays.devices import typed_like
from mcae_jax.arrays.vectors import safe_divide, safe_sqrt
from mcae_jax.geometry.closed import Space, periods_of, space_of, whole_periods
from mcae_jax.geometry.derivatives import Decoder, chart_of_pair, pulled_back
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.stiffness import Stiffness, metric_blocks, stiffness_for
from mcae_jax.geometry.support import Support, codes_of, evenly, route, support_of
from mcae_jax.solvers.lbfgs import KINKED_TOLERANCE, descend
from mcae_jax.solvers.newton import ROUNDINGS, Expansion, minimise
from mcae_jax.solvers.solution import Failure, Solution, from_finite

MOST_NEWTON_DIMENSIONS = 8
# The points of the first guess at which the metric is taken.
METRIC_POINTS = 5
# A step's energy is multiplied by 1 + TOLL log²(1 + e), where e is its remoteness above that of
# the share COVERED of the codes.
TOLL, COVERED = 4, 0.5
# Steps that cut across a bend lower the energy, and are longer than the others. A toll that
# changes within a step makes them uneven too.
MOST_UNEVEN, MOST_UNEVEN_WITH_TOLLS = 2, 4


class Geodesic(NamedTuple):
    """The result of `geodesic`.

    Attributes:
        zs: the path's latent points, from `a` to `b`: shaped as `a`, with a first axis of steps.
        length: its length on the manifold, in the units of the decoder's output.
        converged: whether no nearby path has less energy, and no step cuts across a bend.
    """

    zs: Any
    length: Float[Array, ""]
    converged: Bool[Array, ""]


def geodesic(
    decode: Decoder,
    a: Any,
    b: Any,
    *,
    steps: int = 33,
    period: Any = None,
    support: Any = None,
    max_iterations: int | None = None,
) -> Geodesic:
    """The shortest path between two latent points, in even steps on the manifold.

    It finds a local minimum of the energy Σ ‖decode(z_i+1) − decode(z_i)‖². The result has the
    path's points `zs`, its `length` and `converged`. Directions that the decoder hardly uses stay
    near the straight line. The optimiser is Newton's method for a smooth decoder of up to 8
    coordinates without `support`, and L-BFGS otherwise.

    Gradients in `a`, `b` and whatever `decode` closes over come from implicit differentiation.
    A failed search raises nothing, and warns only outside `jit`, so check `converged`.

    Args:
        decode: maps one latent point to an array or a pytree of arrays.
        a: the starting point, an array of any shape or a pytree of them.
        b: the end point, shaped as `a`.
        steps: the number of points, ends included. Raise it if a winding path fails.
        period: for latent coordinates that are angles: one number, or one for each coordinate,
            with None for the others. The path takes the shorter way round without a jump, so it
            may end whole periods from `b`. A code that the decoder normalises needs none.
        support: the codes of the training rows, shaped as `a` with a first axis of rows. Steps
            away from them then cost more, and the search starts from the shortest path on their
            neighbour graph instead of the straight line. No gradient reaches them.
        max_iterations: the limit on iterations; by default 60 for Newton's method and 500 for
            L-BFGS.

    Examples:
        >>> circle = lambda z: jnp.concatenate([jnp.cos(z**3), jnp.sin(z**3)])
        >>> path = geodesic(circle, jnp.array([0.5]), jnp.array([1.5]))
        >>> round(float(path.length), 3), bool(path.converged)
        (3.25, True)
    """
    flat, a, b, restore = chart_of_pair(decode, a, b, "a and b")
    steps = checked_steps(steps)
    codes = None if support is None else codes_of(decode, support, a, restore(a))
    periods = periods_of(period, restore(a))
    found = _geodesic(flat, a, b, periods, codes, max_iterations, steps=steps).explained("geodesic")
    zs, length = found.value
    return Geodesic(jax.vmap(restore)(zs), length, found.converged)


@reused
def _geodesic(
    decode: Decoder,
    a: Array,
    b: Array,
    period: Array | None,
    codes: Array | None,
    max_iterations: int | None,
    *,
    steps: int,
) -> Solution:
    space = space_of(decode, a, period)
    data = None if codes is None else support_of(codes, period)
    zs, status = shortest_path(space, a, b, steps, data, max_iterations)
    return Solution((zs, path_length(jax.vmap(space.plain)(zs))), status)


def shortest_path(
    space: Space,
    a: Array,
    b: Array,
    steps: int,
    data: Support | None = None,
    max_iterations: int | None = None,
) -> Solution:
    """The latent points of `geodesic`."""
    posed, start = from_finite(a, b), (line := space.line(a, b, steps))
    if data is not None:
        posed = posed.require(data.is_sound, Failure.NO_SUPPORT)
        start = jax.lax.stop_gradient(route(space.plain, data, line))
        line = ending_as(start, line, space.period)
    posed = posed.require(space.repeats(a) & space.repeats(b), Failure.NOT_PERIODIC)
    return posed.then(relaxed(space, line, start, data, max_iterations))


def ending_as(start: Array, line: Array, period: Array | None) -> Float[Array, "steps m"]:
    """The line, with its angles wound on by as many periods as those of `start` are."""
    gap = whole_periods(start[-1] - line[-1], period)
    return line + jnp.linspace(0 * gap, gap, len(line))


def relaxed(
    space: Space, line: Array, start: Array, data: Support | None, max_iterations: int | None
) -> Solution:
    """The path of least energy near `start`, with the ends of `line` and idle units near that."""
    decode, a, b, steps = space.decode, line[0], line[-1], len(line)
    sampled = np.linspace(0, steps - 1, min(METRIC_POINTS, steps)).astype(int)
    metrics = jax.vmap(partial(metric_blocks, decode))(start[sampled])
    stiffness = stiffness_for(metrics, None if data is None else data.spread, b - a)
    level = None if data is None else jnp.quantile(data.levels, COVERED)

    def squared_steps(zs: Array) -> Array:
        squares = squared_chords(decode, zs)
        if data is None or level is None:
            return squares
        tolls = 1 + TOLL * jnp.log1p(data.excess(zs, level)) ** 2
        return squares * (tolls[1:] + tolls[:-1]) / 2

    def energy(inner: Array) -> Array:
        zs = jnp.vstack([a, inner, b])
        return squared_steps(zs).sum() / 2 + stiffness.energy(jnp.diff(zs - line, axis=0))

    if space.is_smooth and data is None and a.size <= MOST_NEWTON_DIMENSIONS:
        expand = partial(_expansion, decode, stiffness, line)
        found = minimise(energy, expand, start[1:-1], max_iterations)
    else:
        eps = float(jnp.finfo(a.dtype).eps)
        tolerance = eps ** (2 / 3) if space.is_smooth else KINKED_TOLERANCE
        guess, rounding = _preconditioner(stiffness), ROUNDINGS * eps * jnp.linalg.norm(decode(a))
        found = descend(energy, guess, start[1:-1], tolerance, rounding, max_iterations)
    zs = jnp.vstack([a, found.value, b])
    squares = squared_steps(jax.lax.stop_gradient(zs))
    uneven = MOST_UNEVEN if data is None else MOST_UNEVEN_WITH_TOLLS
    is_even = squares.max() <= uneven**2 * squares.min()
    is_even |= is_rounding(squares.max() ** 0.5, space, a)
    if data is not None:  # Steps that pay a toll are shorter.
        zs = evenly(zs, safe_sqrt(squared_chords(decode, zs)), steps)
    return found._replace(value=zs).require(is_even, Failure.COARSE)


def squared_chords(decode: Decoder, zs: Float[Array, "steps m"]) -> Array:
    return jnp.sum(jnp.diff(jax.vmap(decode)(zs), axis=0) ** 2, axis=1)


def is_rounding(step: Array, space: Space, z: Array) -> Array:
    """Whether a decoded step at z is too short to have a direction, as between two equal angles."""
    point, pull = jax.vjp(space.plain, z := jax.lax.stop_gradient(z))
    signs = typed_like(jax.random.rademacher(jax.random.key(0), point.shape), point)
    size = jnp.linalg.norm(point) + jnp.linalg.norm(z * pull(signs)[0])
    return step <= ROUNDINGS * jnp.finfo(z.dtype).eps * jax.lax.stop_gradient(size)


def checked_steps(steps: int) -> int:
    if operator.index(steps) < 3:
        raise ValueError(f"steps counts the two ends, so it must be at least 3, not {steps}")
    return operator.index(steps)


def _expansion(decode: Decoder, stiffness: Stiffness, line: Array, inner: Array) -> Expansion:
    def expand_one(z: Array, neighbours: Array) -> tuple[Array, ...]:
        return pulled_back(decode, lambda point: jnp.sum(point[None] - neighbours, axis=0), z)

    zs = jnp.vstack([line[0], inner, line[-1]])
    path, stretches = jax.vmap(decode)(zs), jnp.diff(zs - line, axis=0)
    neighbours = jnp.stack([path[:-2], path[2:]], axis=1)
    _, frames, gradient, hessians = jax.vmap(expand_one)(inner, neighbours)
    before = jnp.concatenate([jnp.zeros_like(frames[:1]), frames[:-1]])
    value = jnp.sum(jnp.diff(path, axis=0) ** 2) / 2 + stiffness.energy(stretches)
    size = jnp.linalg.norm(path * frames.any(axis=(0, 1))[None])
    gradient -= jnp.diff(stretches, axis=0) @ stiffness.matrix[0]
    couplings = (-frames @ before.mT - stiffness.matrix).at[0].set(0)
    metrics = 2 * (frames @ frames.mT + stiffness.matrix)
    return Expansion(value, size, gradient, metrics, couplings, hessians + 2 * stiffness.matrix)


def _preconditioner(stiffness: Stiffness) -> Callable[[Array], Array]:
    """The inverse Hessian for a constant metric. Two sums undo the second difference."""
    across = stiffness.preconditioner()

    def precondition(forces: Array) -> Array:
        slopes = jnp.cumsum(jnp.pad(across(forces), [(1, 0), (0, 0)]), axis=0)
        return jnp.cumsum(slopes.mean(axis=0, keepdims=True) - slopes, axis=0)[:-1]

    return precondition


def path_length(points: Float[Array, "steps D"]) -> Float[Array, ""]:
    """An arc that turns by φ is longer than its chord by φ² / 24."""
    norms, turns = chords_and_turns(points)
    return jnp.sum(norms * (1 + turns / 24))


def chords_and_turns(points: Float[Array, "steps D"]) -> tuple[Array, Array]:
    """The length of each step, and the square of the angle by which the path turns along it."""
    chords = jnp.diff(points, axis=0)
    norms = safe_sqrt(jnp.sum(chords**2, axis=1))
    headings = safe_divide(chords, norms[:, None])
    turns = jnp.pad(jnp.sum(jnp.diff(headings, axis=0) ** 2, axis=1), 1, mode="edge")
    return norms, (turns[1:] + turns[:-1]) / 2
