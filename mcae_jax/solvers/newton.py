"""Newton's method for a sum of squares over a chain of latent points.

Each point is coupled to its neighbours alone, so the Hessian is block tridiagonal. A projection is
a chain of one.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.solvers.metric import invert, ridge
from mcae_jax.solvers.solution import Failure, Solution, from_finite

ITERATIONS = 60
# A decoded point carries the rounding of several layers.
ROUNDINGS = 16
# The share of a step that is tried after it failed.
BACKTRACK = 0.25


class Expansion(NamedTuple):
    """Half a sum of squared residuals, to second order.

    Attributes:
        size: the norm of the decoded values that depend on z, which sets the residuals' rounding.
        metrics, couplings: Gauss-Newton's blocks, on the diagonal and with the point before.
        hessians: the true blocks on the diagonal.
    """

    value: Float[Array, ""]
    size: Float[Array, ""]
    gradient: Float[Array, "n m"]
    metrics: Float[Array, "n m m"]
    couplings: Float[Array, "n m m"]
    hessians: Float[Array, "n m m"]


class _Iterate(NamedTuple):
    zs: Array
    expansion: Expansion
    step: Array
    is_convex: Array


def minimise(
    objective: Callable[[Array], Array],
    expand: Callable[[Array], Expansion],
    start: Float[Array, "n m"],
    max_iterations: int | None,
) -> Solution:
    """A local minimum, differentiated through ∇objective = 0."""
    eps = jnp.finfo(start.dtype).eps
    limit = ITERATIONS if max_iterations is None else max_iterations

    @jax.jit
    def visit(zs: Array) -> _Iterate:
        expansion = jax.lax.stop_gradient(expand(zs))
        return _Iterate(zs, expansion, *_solve(expansion, -expansion.gradient))

    def is_stationary(at: _Iterate) -> Array:
        """Near enough that one more Newton step reaches the rounding."""
        value, size, gradient = at.expansion[:3]
        flat = -jnp.vdot(gradient, at.step) <= 2 * eps * value + (ROUNDINGS * eps * size) ** 2
        return flat | jnp.all(jnp.abs(at.step) <= ROUNDINGS * eps * (1 + jnp.abs(at.zs)))

    def goes_on(state: tuple[_Iterate, Array, Array]) -> Array:
        at, share, count = state
        is_sound = jnp.isfinite(at.step).all() & (share > eps)
        return (count < 0) | (is_sound & ~is_stationary(at) & (count < limit))

    def improve(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        at, share, count = state
        is_first = count < 0
        share = jnp.where(is_first, 1, jnp.minimum(share, _longest_share(at)))
        tried = visit(at.zs + share * at.step)
        is_better = is_first | (_change(at, tried) < 0)
        # Where the objective is concave, Gauss-Newton's steps are too short.
        is_convex = tried.is_convex | is_first
        longer = jnp.where(is_convex, jnp.minimum(2 * share / BACKTRACK, 1), 2 * share)
        kept = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), tried, at)
        return kept, jnp.where(is_better, longer, BACKTRACK * share), count + 1

    # The first iteration has no step, so it only visits the start, and `visit` is compiled once.
    start = jax.lax.stop_gradient(start)
    unseen = jax.tree.map(jnp.zeros_like, visit(start))
    first = unseen._replace(zs=unseen.zs + start)
    whole = jnp.ones_like(first.expansion.value)
    last, _, count = jax.lax.while_loop(goes_on, improve, (first, whole, whole.astype(int) - 2))
    outcome = (
        from_finite(last.expansion.value)
        .require(is_stationary(last) | (count < limit), Failure.ITERATIONS)
        .require(is_stationary(last) & last.is_convex, Failure.NO_MINIMUM)
    )
    found = jnp.where(outcome.converged, last.zs + last.step, last.zs)

    def solve_linear(hessian: Callable[[Array], Array], right_side: Array) -> Array:
        there = jax.lax.stop_gradient(expand(found))

        def refined(hessian: Callable[[Array], Array], b: Array) -> Array:
            # The blocks square the chart's condition number, which the product itself does not.
            rough, is_convex = _solve(there, b)
            return rough + is_convex * _solve(there, b - hessian(rough))[0]

        return jax.lax.custom_linear_solve(hessian, right_side, refined, symmetric=True)

    root = jax.lax.custom_root(jax.grad(objective), found, lambda _, z: z, solve_linear)
    return outcome._replace(value=root)


def _longest_share(at: _Iterate) -> Array:
    """No minimum changes the residuals by more than twice their length."""
    before = jnp.roll(at.step, 1, axis=0)
    pulled = _times(at.expansion.metrics, at.step) + 2 * _times(at.expansion.couplings, before)
    return jnp.sqrt(8 * at.expansion.value / jnp.abs(jnp.vdot(at.step, pulled)))


def _change(old: _Iterate, new: _Iterate) -> Array:
    """Near a minimum the values differ by rounding alone, but the slopes keep their digits."""
    value, size, gradient = old.expansion[:3]
    change = new.expansion.value - value
    by_slopes = jnp.vdot(gradient + new.expansion.gradient, new.zs - old.zs) / 2
    rounding = ROUNDINGS * jnp.finfo(value.dtype).eps * (size * jnp.sqrt(value) + value)
    return jnp.where(jnp.abs(change) < rounding, by_slopes, change)


def _solve(expansion: Expansion, right_side: Array) -> tuple[Array, Array]:
    """By the Hessian or, unless that is positive definite, Gauss-Newton's matrix; and which."""
    # In units that give each axis length 1, so that the ridge spares a stretched chart.
    lengths = jnp.diagonal(expansion.metrics, axis1=1, axis2=2)
    unit = jax.lax.rsqrt(jnp.where(lengths > 0, lengths, 1))
    metrics, hessians = (
        blocks * unit[:, :, None] * unit[:, None]
        for blocks in (expansion.metrics, expansion.hessians)
    )
    couplings = expansion.couplings * unit[:, :, None] * jnp.roll(unit, 1, axis=0)[:, None]
    # A ridge would bias the slow modes of a long chain, so only unused axes get one here.
    hessians += jax.vmap(jnp.diag)(~hessians.any(axis=2) & (lengths == 0))
    newton, gauss_newton = jax.vmap(_solve_chain, (0, None, None))(
        jnp.stack([hessians, metrics + jax.vmap(ridge)(metrics)]), couplings, right_side * unit
    )
    is_convex = jnp.isfinite(newton).all()
    return jnp.where(is_convex, newton, gauss_newton) * unit, is_convex


def _solve_chain(diagonal: Array, couplings: Array, right_side: Array) -> Array:
    """Block elimination, which gives NaN unless the matrix is positive definite."""

    def eliminate(before: tuple[Array, Array], own: tuple[Array, ...]) -> tuple[tuple, tuple]:
        (inverse, solved), (block, coupling, side) = before, own
        inverse = invert(block - coupling @ inverse @ coupling.T, None)
        done = inverse, _times(inverse, side - _times(coupling, solved))
        return done, done

    def substitute(pull: Array, own: tuple[Array, ...]) -> tuple[Array, Array]:
        inverse, solved, coupling = own
        solved -= _times(inverse, pull)
        return _times(coupling.T, solved), solved

    if len(diagonal) == 1:
        return _times(invert(diagonal[0], None), right_side[0])[None]
    nothing = jnp.zeros_like(diagonal[0]), jnp.zeros_like(right_side[0])
    _, done = jax.lax.scan(eliminate, nothing, (diagonal, couplings, right_side))
    return jax.lax.scan(substitute, nothing[1], (*done, couplings), reverse=True)[1]


def _times(blocks: Array, vectors: Array) -> Array:
    # For blocks this small, a product that fuses is faster than a matrix routine.
    return jnp.sum(blocks * vectors[..., None, :], axis=-1)
