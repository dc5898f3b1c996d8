"""Preconditioned L-BFGS, for decoders with kinks or with too many coordinates for Newton's method.

An iteration takes one gradient. There is no inner line search, whose longest run every problem
under `vmap` would wait for: a step that fails still updates the curvature, and the next is shorter.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.sparse.linalg import cg

from mcae_jax.solvers.newton import BACKTRACK
from mcae_jax.solvers.solution import Failure, Solution, from_finite

Map = Callable[[Array], Array]

ITERATIONS, MEMORY = 500, 8
# The gradient does not vanish at a kink, so the search ends when this many values in a row agree.
WINDOW = 5
# Among kinks the last digits come slowly, and say nothing of the manifold's shape.
KINKED_TOLERANCE = 1e-4
# For the solve behind a gradient: the relative residual that it aims for, and the one that fails.
SOLVED, UNSOLVED = 1e-4, 1e-2


class _Search(NamedTuple):
    """`moves` and `changes`, of the point and of the gradient, hold the newest pair first."""

    z: Array
    value: Array
    gradient: Array
    moves: Array
    changes: Array
    share: Array
    recent: Array
    iteration: Array


def descend(
    objective: Map,
    precondition: Map,
    start: Array,
    tolerance: float,
    rounding: Array,
    max_iterations: int | None,
) -> Solution:
    """A local minimum, differentiated through ∇objective = 0.

    Args:
        objective: half a sum of squared residuals.
        precondition: multiplies by a positive definite guess of the inverse Hessian.
        tolerance: the relative change of the objective that counts as none.
        rounding: the length of the residuals' rounding error.
    """
    limit = ITERATIONS if max_iterations is None else max_iterations

    def is_settled(at: _Search) -> Array:
        return jnp.ptp(at.recent) <= tolerance * at.value + rounding**2

    def goes_on(at: _Search) -> Array:
        is_sound = (at.iteration == 0) | (jnp.isfinite(at.value) & (at.share > 0))
        return is_sound & ~is_settled(at) & (at.iteration <= limit)

    def improve(at: _Search) -> _Search:
        move = -at.share * _times_inverse_hessian(at, precondition)
        value, gradient = jax.lax.stop_gradient(jax.value_and_grad(objective)(at.z + move))
        change, is_better = gradient - at.gradient, value <= at.value
        # A pair from far up a wall says nothing of the curvature here.
        is_usable = (jnp.vdot(move, change) > 0) & (value <= 2 * at.value)
        # Where the objective is concave, the steps are too short.
        longer = jnp.where(is_usable, jnp.minimum(at.share / BACKTRACK, 1), 2 * at.share)
        return _Search(
            jnp.where(is_better, at.z + move, at.z),
            jnp.where(is_better, value, at.value),
            jnp.where(is_better, gradient, at.gradient),
            jnp.where(is_usable, _pushed(move, at.moves), at.moves),
            jnp.where(is_usable, _pushed(change, at.changes), at.changes),
            jnp.where(is_better, longer, BACKTRACK * at.share),
            _pushed(value, at.recent),
            at.iteration + 1,
        )

    # The first iteration has no gradient, so it only visits the start.
    z = jax.lax.stop_gradient(start)
    none, one = jnp.zeros_like(z, shape=(MEMORY, *z.shape)), jnp.ones_like(z, shape=())
    unseen = jnp.full(WINDOW, jnp.inf) * one
    first = _Search(z, unseen[0], 0 * z, none, none, one / 2, unseen, (0 * one).astype(int))
    last = jax.lax.stop_gradient(jax.lax.while_loop(goes_on, improve, first))

    def solve(hessian: Map, b: Array) -> Array:
        x = cg(hessian, b, tol=SOLVED, maxiter=ITERATIONS, M=precondition)[0]
        left = b - hessian(x)
        missed, whole = (jnp.vdot(each, precondition(each)) for each in (left, b))
        return jnp.where(b.any(), jnp.where(missed <= UNSOLVED**2 * whole, x, jnp.nan), 0)

    solve_linear = partial(jax.lax.custom_linear_solve, solve=solve, symmetric=True)
    found = jax.lax.custom_root(jax.grad(objective), last.z, lambda _, z: z, solve_linear)
    return from_finite(last.value).then(
        Solution(found).require(is_settled(last), Failure.ITERATIONS)
    )


def _pushed(newest: Array, older: Array) -> Array:
    return jnp.concatenate([newest[None], older[:-1]])


def _times_inverse_hessian(at: _Search, precondition: Map) -> Array:
    """The gradient, by the two-loop recursion (Nocedal and Wright, algorithm 7.4)."""
    curvatures = jax.vmap(jnp.vdot)(at.moves, at.changes)
    pairs = at.moves, at.changes, jnp.where(curvatures > 0, curvatures, jnp.inf)

    def take_out(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, Array]:
        move, change, curvature = pair
        weight = jnp.vdot(move, vector) / curvature
        return vector - weight * change, weight

    def put_back(vector: Array, pair: tuple[Array, ...]) -> tuple[Array, None]:
        move, change, curvature, weight = pair
        return vector + (weight - jnp.vdot(change, vector) / curvature) * move, None

    rest, weights = jax.lax.scan(take_out, at.gradient, pairs)
    guessed = jnp.vdot(at.changes[0], precondition(at.changes[0]))
    scaled = jnp.where(curvatures[0] > 0, curvatures[0] / guessed, 1) * precondition(rest)
    return jax.lax.stop_gradient(jax.lax.scan(put_back, scaled, (*pairs, weights), reverse=True)[0])
