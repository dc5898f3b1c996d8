"""One implicit-Euler step of diffusion on a graph."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from inae_jax.graph.graph import Graph
from inae_jax.graph.tiers import neighbour_sums, spread

Operator = Callable[[Array], Array]

COLUMN_BLOCK = 64
# Rounding makes the recurrence's residual drift from the true one; a restart removes the drift.
MAX_STARTS = 3


class Solved(NamedTuple):
    """The result of `diffuse`.

    Attributes:
        value: the diffused features.
        residual: the largest of the columns' ‖h − (I + τL) value‖ / ‖h‖, computed afresh.
        converged: whether that is within the tolerance. It is false for NaN and for negative τ.
    """

    value: Float[Array, "nodes features"]
    residual: Float[Array, ""]
    converged: Bool[Array, ""]


def diffuse(
    graph: Graph,
    h: ArrayLike,
    tau: ArrayLike,
    *,
    tolerance: float | None = None,
    max_iterations: int = 1000,
) -> Solved:
    """Solves (I + τL) value = h for every column: the InAE paper's Eq. 7, with τ = δt γ.

    It runs Jacobi-preconditioned conjugate gradients with a step size per column. Gradients in
    `h`, `tau` and `graph.weights` come from a second solve of the same system. Nothing is raised
    when a solve fails, so check `converged`.

    Args:
        graph: gives the Laplacian L = D − S.
        h: one row per node, shape (nodes, features) or (nodes,).
        tau: the step's length, not negative. Divide by `graph.degrees.mean()` to make it mean
            the same on every graph.
        tolerance: the relative residual to reach: by default 1e-5, or 1e-10 in float64.
        max_iterations: where to give up.

    >>> pair = Graph.from_scipy([[0, 1], [1, 0]])
    >>> diffuse(pair, jnp.array([[3.0], [0.0]]), 1.0).value.round(4).tolist()
    [[2.0], [1.0]]
    """
    h = node_features(graph, h)
    if jnp.ndim(tau) != 0 or (isinstance(tau, int | float) and not tau >= 0):
        raise ValueError(f"tau must be one number, not negative, but it is {tau}")
    if tolerance is None:
        tolerance = 1e-10 if h.dtype == jnp.float64 else 1e-5
    return _diffuse(graph, h, jnp.asarray(tau, h.dtype), tolerance, operator.index(max_iterations))


def node_features(graph: Graph, h: ArrayLike) -> Array:
    h = jnp.asarray(h)
    if h.shape[:1] != (graph.nodes,) or h.size == 0:
        raise ValueError(
            f"h must have one row for each of {graph.nodes} nodes, not shape {h.shape}"
        )
    return h.astype(jnp.promote_types(h.dtype, jnp.float32))


@jax.jit
def _diffuse(graph: Graph, h: Array, tau: Array, tolerance: Array, max_iterations: Array) -> Solved:
    weights = spread(graph._tiers, tau * graph.weights.astype(h.dtype))
    diagonal = 1 + neighbour_sums(graph._tiers, weights, jnp.ones((graph.nodes, 1), h.dtype))

    def system(x: Array) -> Array:
        return diagonal * x - neighbour_sums(graph._tiers, weights, x)

    def solve(system: Operator, right_side: Array) -> tuple[Array, Array]:
        solve_block = partial(_solve_block, system, diagonal, tolerance, max_iterations)
        return _by_column_blocks(solve_block, right_side)

    value, residuals = jax.lax.custom_linear_solve(
        system, h.reshape(len(h), -1), solve, symmetric=True, has_aux=True
    )
    residual = jax.lax.stop_gradient(
        jnp.where(jnp.isnan(residuals).any(), jnp.nan, residuals.max())
    )
    return Solved(value.reshape(h.shape), residual, (residual <= tolerance) & (tau >= 0))


def _by_column_blocks(solve: Callable, right_side: Array) -> tuple[Array, Array]:
    """A narrow block's vectors stay in the cache, and memory does not grow with the columns."""
    nodes, columns = right_side.shape
    count = -(-columns // COLUMN_BLOCK)
    width = -(-columns // count)
    padded = jnp.pad(right_side, ((0, 0), (0, count * width - columns)))
    values, residuals = jax.lax.map(solve, padded.reshape(nodes, count, width).swapaxes(0, 1))
    return values.swapaxes(0, 1).reshape(nodes, -1)[:, :columns], residuals.ravel()[:columns]


def _dots(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=0, keepdims=True)


def _ratio(numerator: Array, denominator: Array) -> Array:
    return numerator / jnp.where(denominator == 0, 1, denominator)


def _solve_block(
    system: Operator, diagonal: Array, tolerance: Array, max_iterations: Array, right_side: Array
) -> tuple[Array, Array]:
    """The solution and each column's true relative residual."""
    # At unit size no square underflows, however small an incoming gradient is.
    scale = jnp.abs(right_side).max(axis=0, keepdims=True)
    b = _ratio(right_side, scale)
    size = _dots(b, b)
    goal = tolerance**2 * size

    def unfinished(carry: tuple) -> Array:
        _, _, squares, iterations, starts = carry
        return (squares > goal).any() & (iterations < max_iterations) & (starts < MAX_STARTS)

    def start(carry: tuple) -> tuple:
        x, residual, _, iterations, starts = carry
        change, used = _conjugate_gradients(
            system, diagonal, residual, 0.8 * goal, max_iterations - iterations
        )
        x += change
        residual = b - system(x)
        return x, residual, _dots(residual, residual), iterations + used, starts + 1

    x, _, squares, _, _ = jax.lax.while_loop(unfinished, start, (0 * b, b, size, 0, 0))
    return x * scale, jnp.sqrt(_ratio(squares, size))


def _conjugate_gradients(
    system: Operator, diagonal: Array, b: Array, goal: Array, max_iterations: Array
) -> tuple[Array, Array]:
    inverse = 1 / diagonal

    def unfinished(carry: tuple) -> Array:
        *_, squares, iteration = carry
        return (squares > goal).any() & (iteration < max_iterations)

    def iterate(carry: tuple) -> tuple:
        x, residual, direction, energy, squares, iteration = carry
        image = system(direction)
        # A finished column rests, so its result does not depend on its neighbours in the block.
        step = jnp.where(squares > goal, _ratio(energy, _dots(direction, image)), 0)
        x, residual = x + step * direction, residual - step * image
        new_energy = _dots(residual, inverse * residual)
        direction = inverse * residual + _ratio(new_energy, energy) * direction
        return x, residual, direction, new_energy, _dots(residual, residual), iteration + 1

    first = 0 * b, b, inverse * b, _dots(b, inverse * b), _dots(b, b), 0
    x, *_, iterations = jax.lax.while_loop(unfinished, iterate, first)
    return x, iterations
