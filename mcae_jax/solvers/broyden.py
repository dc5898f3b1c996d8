"""Broyden's second method, for equations whose Jacobian is near a positive definite matrix.

It needs neither derivatives nor a factorisation, so it serves among kinks and for a large m.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

Map = Callable[[Array], Array]
# It gives the residual at a point, and whether that point would do as the root.
Equation = Callable[[Array], tuple[Array, Array]]

# The search ends after PATIENCE iterations without a new best point.
ITERATIONS, PATIENCE = 60, 12
# Among kinks, a search that only goes downhill stalls. The residual may rise by this factor.
MOST_RISE = 2
# The relative residual at which the solve behind a derivative has failed.
UNSOLVED = 1e-2


class _Point(NamedTuple):
    x: Array
    residual: Array
    preconditioned: Array
    size: Array
    will_do: Array


class _Search(NamedTuple):
    """The inverse Jacobian is the preconditioner plus `columns`ᵀ `rows`."""

    at: _Point
    best: _Point
    columns: Array
    rows: Array
    share: Array
    iteration: Array
    last_gain: Array

    def solved(self, residual: Array, preconditioned: Array) -> Array:
        return preconditioned + (self.rows @ residual) @ self.columns


def root(
    equation: Equation, precondition: Map, start: Float[Array, " m"], enough: Array
) -> tuple[Float[Array, " m"], Float[Array, ""]]:
    """The best point, and the size √(r · precondition(r)) of its residual r, or inf if it won't do.

    The search ends at the size `enough`. The point is differentiated through its equation, and a
    derivative whose solve fails is NaN.
    """

    def solve(product: Map, b: Array) -> Array:
        scale = jnp.abs(b).max()  # A cotangent's squares may leave float32's range.
        b /= jnp.where(scale > 0, scale, 1)
        whole, aim = jnp.sqrt(b @ precondition(b)), jnp.finfo(b.dtype).eps ** (2 / 3)
        best = _search(lambda x: (product(x) - b, whole >= 0), precondition, 0 * b, aim * whole)
        return scale * jnp.where(best.size <= UNSOLVED * whole, best.x, jnp.nan)

    def solve_linear(product: Map, b: Array) -> Array:
        return jax.lax.custom_linear_solve(product, b, solve, solve)

    def find(_: Map, start: Array) -> tuple[Array, Array]:
        best = _search(traced_once, precondition, start, enough)
        return best.x, jnp.where(best.will_do, best.size, jnp.inf)

    traced_once = jax.jit(equation)
    return jax.lax.custom_root(lambda x: traced_once(x)[0], start, find, solve_linear, has_aux=True)


def _search(equation: Equation, precondition: Map, start: Array, enough: Array) -> _Point:
    def goes_on(search: _Search) -> Bool[Array, ""]:
        is_left = (search.best.size > enough) & jnp.isfinite(search.best.size)
        has_time = search.iteration < jnp.minimum(ITERATIONS, search.last_gain + PATIENCE)
        return (search.iteration == 0) | (is_left & has_time)

    def improve(search: _Search) -> _Search:
        at, best, count = search.at, search.best, search.iteration
        move = -search.share * search.solved(at.residual, at.preconditioned)
        left, will_do = equation(at.x + move)
        pulled = precondition(left)
        tried = _Point(at.x + move, left, pulled, jnp.sqrt(jnp.abs(left @ pulled)), will_do)
        change, pulled = tried.residual - at.residual, tried.preconditioned - at.preconditioned
        square = change @ pulled
        is_usable = (count > 0) & (square > 0) & jnp.isfinite(square)
        is_taken, is_best = tried.size < MOST_RISE * best.size, tried.size < best.size
        return _Search(
            _choose(is_taken, tried, at),
            _choose(is_best, tried, best),
            search.columns.at[count].set(
                _choose(is_usable, move - search.solved(change, pulled), 0)
            ),
            search.rows.at[count].set(_choose(is_usable, pulled / square, 0)),
            _choose(is_taken, jnp.minimum(2 * search.share, 1), search.share / 2),
            count + 1,
            _choose(is_best, count, search.last_gain),
        )

    # The first iteration has no residual, so it only visits the start.
    zeros, none = jnp.zeros_like(start), jnp.zeros_like(start, shape=(ITERATIONS, start.size))
    zero, count = zeros[0], zeros[0].astype(int)
    unseen = _Point(start, zeros, zeros, zero + jnp.inf, zero > 0)
    first = _Search(unseen, unseen, none, none, zero + 1, count, count)
    return jax.lax.while_loop(goes_on, improve, first).best


def _choose(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), new, old)
