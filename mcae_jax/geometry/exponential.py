"""Stepping along paths: the exponential map, its inverse, and parallel transport.

J is the decoder's Jacobian, G = JᵀJ, and K is the stiffness on idle directions. The geodesic
equation is written in decoded chords, so its solution does not depend on the chart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg
from jaxtyping import Bool, Float

from mcae_jax.arrays.devices import replicated
from mcae_jax.arrays.vectors import safe_divide, safe_sqrt
from mcae_jax.geometry.closed import Space, periods_of, space_of, whole_periods
from mcae_jax.geometry.derivatives import Decoder, chart_of_pair, chart_over, tangents
from mcae_jax.geometry.exact import Frame, frame_of
from mcae_jax.geometry.geodesics import checked_steps, path_length, shortest_path
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.stiffness import Stiffness, metric_blocks, stiffness_for, times
from mcae_jax.solvers.broyden import Map, root
from mcae_jax.solvers.newton import ROUNDINGS
from mcae_jax.solvers.solution import Failure, Solution, from_finite, replaced

# A path of fewer roundings than this is taken as straight, if its velocity changes by under this
# share on the way.
SHORTEST, STRAIGHT = 4096, 0.04
# Among kinks, tangents are averaged over this share of the path's length to either side.
REACH = 1 / 12
# Idle directions are sought at pairs of latent points around the start, with this deviation.
PAIRS, NEARBY = 8, 1.0
# The relative residual of a solve with G + K, which only preconditions.
ROUGHLY = 1e-3
# The shares of its own length by which a step, and a whole path, may miss.
STEP_MISS, END_MISS = 1e-3, 2e-2
# Steps that turn by more than this on average, in radians, cut across the bends.
MOST_TURN = 0.5
# A velocity that is this much longer than the shortest path belongs to another geodesic.
MOST_DETOUR = 1.1
# Among kinks the geodesic's first step is a poor guess, so the target moves out along it in stages.
STAGES = 4
# A step is too long if less than this share of the vector, or of its chord's square, is tangent.
LEAST_TANGENT = 0.5
# They take any singular value above 0.05 to 1.
NEWTON_SCHULZ_STEPS = 12


class Step(NamedTuple):
    """A move of the latent point, and the move of the output that goes with it."""

    move: Array
    chord: Array


class Manifold(NamedTuple):
    """As seen from a path's start. `rounding` is the length of a decoded point's error."""

    decode: Decoder
    is_smooth: bool
    stiffness: Stiffness
    rounding: Array

    def tangent(self, z: Array, move: Array) -> Step:
        return Step(move, jax.jvp(self.decode, (z,), (move,))[1])

    def length(self, step: Step) -> Array:
        return safe_sqrt(self._square(step))

    def with_speed(self, z: Array, move: Array, speed: Array) -> Array:
        """The multiple of `move` whose tangent has this length, without the stiffness."""
        return move * safe_divide(speed, safe_sqrt(jnp.sum(self.tangent(z, move).chord ** 2)))

    def momentum(self, z: Array, step: Step) -> Array:
        """Jᵀ chord + K move: a step's part in the tangent space at z, as a covector."""
        return jax.vjp(self.decode, z)[1](step.chord)[0] + times(self.stiffness.matrix, step.move)

    def arc(self, last: Step, step: Step, is_first: Array) -> tuple[Array, Array]:
        """The length of the arc over a step, and the square of the angle by which it turns."""
        length, before = self.length(step), self.length(last)
        swing = jax.tree.map(
            lambda x, y: safe_divide(x, length) - safe_divide(y, before), step, last
        )
        # The first chord follows a tangent, and turns from that by half the angle.
        turn = jnp.where(is_first, 4, 1) * self._square(swing)
        return length * (1 + turn / 24 + 3 * turn**2 / 640), turn

    def equation(self, z: Array, last: Step, count: int) -> Callable[..., Array]:
        """`imbalance(step, arc, pace)` for the step after `last`, on a path of `count` steps.

        It is zero if both steps have parallel momenta at z, and the arc is as long as the pace.
        """
        exact = partial(self.momentum, z)
        momentum = exact if self.is_smooth else self._across_kinks(z, REACH * count * last.move)
        before = momentum(last)

        def imbalance(step: Step, arc: Array, pace: Array) -> Array:
            after = momentum(step)
            gain = safe_divide(after @ last.move, before @ last.move)
            return after - safe_divide(pace, arc) * gain * before

        return imbalance

    def inverse_at(self, z: Array) -> Map:
        """Nearly the product with (G + K)⁻¹. For a large m, G is never formed."""
        blocks = metric_blocks(self.decode, z)
        rough = Stiffness(self.stiffness.matrix, blocks).preconditioner()
        if len(blocks) == 1:
            return rough

        def product(move: Array) -> Array:
            return self.momentum(z, self.tangent(z, move))

        return lambda covector: cg(product, covector, tol=ROUGHLY, maxiter=z.size, M=rough)[0]

    def is_short(self, z: Array, move: Array) -> Bool[Array, ""]:
        """Whether the chords along a move would be noise, and the tangents show it straight."""
        first, last = (self.tangent(at, move) for at in (z, z + move))
        length, swing = self.length(first), jnp.linalg.norm(last.chord - first.chord)
        return (length <= SHORTEST * self.rounding) & (swing <= STRAIGHT * length)

    def _square(self, step: Step) -> Array:
        return step.chord @ step.chord + 2 * self.stiffness.energy(step.move)

    def _across_kinks(self, z: Array, reach: Array) -> Callable[[Step], Array]:
        """`momentum` by central differences. Those of single facets would make the path jump."""
        metric = self.stiffness.metric + self.stiffness.matrix
        widths = safe_divide(safe_sqrt(reach @ times(metric, reach)), safe_sqrt(_diagonal(metric)))
        ahead, behind = (jax.vmap(self.decode)(z[None] + jnp.diag(w)) for w in (widths, -widths))
        frame = safe_divide(ahead - behind, 2 * widths[:, None])
        return lambda step: frame @ step.chord + times(self.stiffness.matrix, step.move)


def around(space: Space, z: Float[Array, " m"], heading: Float[Array, "... m"]) -> Manifold:
    """The stiffness is that of z, so that a path's end moves smoothly with its velocity.

    A direction is held only if it is idle nearby too, as it is not at the pole of a chart.
    """
    offsets = NEARBY * np.random.default_rng(0).normal(size=(PAIRS, z.size))
    nearby = z[None] + jnp.asarray(np.vstack([0 * offsets[0], offsets, -offsets]), z.dtype)
    metrics = jax.vmap(partial(metric_blocks, space.decode))(nearby)
    size = jnp.sum(space.decode(z) ** 2) + z**2 @ _diagonal(metrics[0])
    rounding = jnp.finfo(z.dtype).eps * jnp.sqrt(jax.lax.stop_gradient(size))
    return Manifold(space.decode, space.is_smooth, stiffness_for(metrics, None, heading), rounding)


def _diagonal(blocks: Array) -> Array:
    return jnp.diagonal(blocks, axis1=1, axis2=2).ravel()


def exp_map(decode: Decoder, z: Any, velocity: Any, *, steps: int = 33) -> Any:
    """The latent point where the geodesic that leaves `z` with `velocity` is after unit time.

    The path is ‖J velocity‖ long on the manifold. Each step solves Jᵀ (c′ − μ c) = 0 for the next
    decoded chord c′, given the last one c, with the μ that keeps the speed. That takes no second
    derivatives, so it follows a ReLU decoder's kinks. The error falls as 1 / steps². Directions
    that the decoder hardly uses keep nearly their own velocity, as in `geodesic`.

    The result is shaped as `z`. It and its gradients are NaN if the path leaves the part of the
    manifold that the decoder covers, or winds too much for `steps`.

    Args:
        decode: maps one latent point to an array or a pytree of arrays.
        z: the starting point, an array of any shape or a pytree of them.
        velocity: the initial velocity in latent coordinates, shaped as `z`.
        steps: the number of points on the path, ends included.

    Examples:
        >>> circle = lambda z: jnp.concatenate([jnp.cos(z**2), jnp.sin(z**2)])
        >>> round(float(exp_map(circle, jnp.array([1.0]), jnp.array([1.5]))[0]), 3)
        2.0
    """
    flat, z, velocity, restore = chart_of_pair(decode, z, velocity, "z and velocity")
    return restore(_end(flat, z, velocity, steps=checked_steps(steps)).explained("exp_map").value)


def log_map(decode: Decoder, a: Any, b: Any, *, steps: int = 33, period: Any = None) -> Any:
    """The latent velocity at `a` of the shortest path to `b`: the inverse of `exp_map`.

    It is the first velocity of `geodesic(decode, a, b)`, corrected by shooting until `exp_map`
    takes it to `b`. Its length ‖J velocity‖ is the distance on the manifold. Gradients come from
    the equation exp_map(decode, a, velocity) = b.

    Among kinks, as a ReLU decoder has, no shot may come within 2% of the distance from `b`. The
    result is then the geodesic's own first velocity, whose gradients are NaN.

    The result is shaped as `a`. It and its gradients are NaN if the geodesic does not converge, or
    if shooting fails for a smooth decoder.

    Args:
        decode: maps one latent point to an array or a pytree of arrays.
        a: the starting point, an array of any shape or a pytree of them.
        b: the end point, shaped as `a`.
        steps: the number of points on the path. Give `exp_map` the same.
        period: as in `geodesic`.

    Examples:
        >>> circle = lambda z: jnp.concatenate([jnp.cos(z**2), jnp.sin(z**2)])
        >>> round(float(log_map(circle, jnp.array([1.0]), jnp.array([2.0]))[0]), 3)
        1.5
    """
    flat, a, b, restore = chart_of_pair(decode, a, b, "a and b")
    found = _velocity(flat, a, b, periods_of(period, restore(a)), steps=checked_steps(steps))
    return restore(found.explained("log_map").value)


@reused
def _end(decode: Decoder, z: Array, velocity: Array, *, steps: int) -> Solution:
    return _shoot(around(space_of(decode, z), z, velocity), z, velocity, steps).or_nan()


@reused
def _velocity(decode: Decoder, a: Array, b: Array, period: Array | None, *, steps: int) -> Solution:
    space, ends = space_of(decode, a, period), jax.lax.stop_gradient((a, b))
    path = jax.lax.stop_gradient(shortest_path(space, *ends, steps))
    zs, distance = path.value, path_length(jax.vmap(space.decode)(path.value))
    b += whole_periods(zs[-1] - b, period)
    manifold = around(space, a, zs[1] - a)
    stretch = 2 * (steps - 1) * manifold.stiffness.energy(jnp.diff(zs, axis=0))
    # In the metric with the stiffness. It only sets tolerances, and has no slope at zero.
    length = jnp.sqrt(jax.lax.stop_gradient(distance**2 + stretch))
    is_short, floor = manifold.is_short(a, b - a), steps * manifold.rounding

    def aim_at(move: Array, place: Array) -> tuple[Array, Array]:
        """The velocity per step towards a point of the path, from a guess of it."""
        is_last = place == steps - 1
        target = jnp.where(is_last, b, zs[place])
        passed = zs[jnp.minimum(jnp.arange(steps), place)]

        def misses(velocity: Array) -> tuple[Array, Array]:
            shot = _shoot(manifold, a, velocity, steps)
            miss, is_sound = manifold.tangent(target, shot.value - target), shot.converged
            is_sound &= manifold.length(miss) <= END_MISS * length + ROUNDINGS * floor
            speed = manifold.length(manifold.tangent(a, velocity))
            is_sound &= is_short | (speed <= MOST_DETOUR * length)
            return _transported(manifold, passed, miss), is_sound

        enough = jnp.where(is_last, _aim(a), END_MISS / STAGES) * length + floor
        velocity, size = root(misses, manifold.inverse_at(a), place * move, enough)
        return velocity / place, jnp.isfinite(size)

    stages = 1 if manifold.is_smooth else min(STAGES, steps - 1)
    guess = jnp.where(is_short, (b - a) / (steps - 1), zs[1] - a)
    places = (steps - 1) * jnp.arange(1, stages + 1) // stages
    move, are_found = jax.lax.scan(aim_at, guess, places)
    shot = Solution((steps - 1) * move).require(are_found[-1], Failure.MISSED)
    found = path.unless(is_short).then(shot).or_nan()
    if manifold.is_smooth:
        return found
    # A first step's own derivatives do not see the kinks move.
    own, is_own = manifold.with_speed(a, zs[1] - a, distance), path.converged & ~found.converged
    return found._replace(value=replaced(found.value, own, is_own)).unless(is_own)


def _shoot(manifold: Manifold, z: Array, velocity: Array, steps: int) -> Solution:
    """The path's end."""
    is_short = manifold.is_short(z, velocity)
    first = manifold.tangent(z, jnp.where(is_short, 0, velocity) / (steps - 1))
    pace = manifold.length(first)
    allowed = STEP_MISS * pace + ROUNDINGS * manifold.rounding

    def advance(state: tuple[Array, Step], is_first: Array) -> tuple[tuple, tuple]:
        here, last = state
        point, imbalance = manifold.decode(here), manifold.equation(here, last, steps - 1)

        def tried(move: Array) -> tuple[Step, Array, Array]:
            step = Step(move, manifold.decode(here + move) - point)
            return step, *manifold.arc(last, step, is_first)

        def equation(move: Array) -> tuple[Array, Array]:
            step, arc, _ = tried(move)
            return imbalance(step, arc, pace), jnp.abs(arc - pace) <= allowed

        enough = _aim(z) * pace + manifold.rounding
        move, size = root(equation, manifold.inverse_at(here), last.move, enough)
        step, _, squared_turn = tried(move)
        return (here + move, step), (squared_turn, size <= allowed)

    (end, _), (turns, are_solved) = jax.lax.scan(advance, (z, first), jnp.arange(steps - 1) == 0)
    return (
        from_finite(pace)
        .then(Solution(jnp.where(is_short, z + velocity, end)))
        .require(manifold.rounding <= END_MISS * pace, Failure.ROUNDING)
        .require(~(turns.mean() > MOST_TURN**2), Failure.COARSE)
        .require(are_solved.all() & jnp.isfinite(turns).all(), Failure.OFF_THE_CHART)
        .unless(is_short)
    )


def _transported(manifold: Manifold, zs: Float[Array, "steps m"], miss: Step) -> Array:
    """A tangent at the path's end as a covector at its start, by way of every fourth tangent space.

    On a flat manifold, this is the change of the first momentum that moves the end by `miss`.
    """

    def back(step: Step, z: Array) -> tuple[Step, None]:
        return manifold.tangent(z, manifold.inverse_at(z)(manifold.momentum(z, step))), None

    return manifold.momentum(zs[0], jax.lax.scan(back, miss, zs[2:-1:4], reverse=True)[0])


def _aim(like: Array) -> float:
    """The relative residual at which a search ends."""
    return float(jnp.finfo(like.dtype).eps) ** (2 / 3)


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
    moves = jnp.vstack([vector, jnp.diff(zs[:2], axis=0)])
    manifold = around(space_of(decode, first), first, moves)
    stiffness = manifold.stiffness.root()

    def visit(z: Array) -> tuple[Array, Array, Frame]:
        """√K gives further outputs, so that idle directions have tangents that stay."""
        rows = jnp.hstack([tangents(manifold.decode, z), stiffness])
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
