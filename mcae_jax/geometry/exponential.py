"""The exponential map of a decoder's manifold, and its inverse."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.sharding import on_mesh_of
from mcae_jax.geometry.broyden import root
from mcae_jax.geometry.closed import periods_of, space_of, whole_periods
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.geodesics import checked_steps, path_length, shortest_path
from mcae_jax.geometry.latents import chart_of_pair
from mcae_jax.geometry.newton import ROUNDINGS
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.solution import Failure, Solution, from_finite, replaced
from mcae_jax.geometry.steps import Manifold, Step, around

# The shares of its own length by which a step, and a whole path, may miss.
STEP_MISS, END_MISS = 1e-3, 2e-2
# Steps that turn by more than this on average, in radians, cut across the bends.
MOST_TURN = 0.5
# A velocity that is this much longer than the shortest path belongs to another geodesic.
MOST_DETOUR = 1.1
# Among kinks the geodesic's first step is a poor guess, so the target moves out along it in stages.
STAGES = 4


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
    with jax.default_matmul_precision("highest"), on_mesh_of(z):
        return _shoot(around(space_of(decode, z), z, velocity), z, velocity, steps).or_nan()


@reused
def _velocity(decode: Decoder, a: Array, b: Array, period: Array | None, *, steps: int) -> Solution:
    with jax.default_matmul_precision("highest"), on_mesh_of(a):
        space, ends = space_of(decode, a, period), jax.lax.stop_gradient((a, b))
        path = jax.lax.stop_gradient(shortest_path(space, *ends, steps))
        zs, distance = path.value, path_length(jax.vmap(space.decode)(path.value))
        b += whole_periods(zs[-1] - b, period)
        manifold = around(space, a, zs[1] - a)
        stretch = 2 * (steps - 1) * manifold.springs.energy(jnp.diff(zs, axis=0))
        # In the metric with the springs. It only sets tolerances, and has no slope at zero.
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
        move, are_found = jax.lax.scan(
            aim_at, guess, (steps - 1) * jnp.arange(1, stages + 1) // stages
        )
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
