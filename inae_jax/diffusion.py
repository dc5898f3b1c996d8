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
from inae_jax.graph.layout import neighbour_sums, spread

Operator = Callable[[Array], Array]

COLUMN_BLOCK = 64
# The iteration watches a scaled residual, which rounding also makes drift from the true one. So
# it aims a little low, and starts again from the true residual if that was not enough.
AIM = 0.7
MAX_STARTS = 5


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
    order, rank, tiers = graph._layout
    edge_weights = tau * graph.weights.astype(h.dtype)
    weights = spread(tiers, edge_weights)
    diagonal = 1 + neighbour_sums(tiers, weights, jnp.ones((graph.nodes, 1), h.dtype))

    def system(x: Array) -> Array:
        return diagonal * x - neighbour_sums(tiers, weights, x)

    def solve(system: Operator, right_side: Array) -> tuple[Array, Array]:
        # Scaling the matrix to a unit diagonal is Jacobi's preconditioner at no cost per step.
        scale = jax.lax.rsqrt(diagonal)
        scaled = spread(tiers, edge_weights * scale[rank[graph.pairs], 0].prod(axis=1))

        def improve(residual: Array, reduction: Array, budget: Array) -> tuple[Array, Array]:
            change, used = _conjugate_gradients(
                lambda x: x - neighbour_sums(tiers, scaled, x), scale * residual, reduction, budget
            )
            return scale * change, used

        solve_block = partial(_solve_block, system, improve, tolerance, max_iterations)
        return _by_column_blocks(solve_block, right_side)

    value, residuals = jax.lax.custom_linear_solve(
        system, h.reshape(len(h), -1)[order], solve, symmetric=True, has_aux=True
    )
    residual = jax.lax.stop_gradient(
        jnp.where(jnp.isnan(residuals).any(), jnp.nan, residuals.max())
    )
    return Solved(value[rank].reshape(h.shape), residual, (residual <= tolerance) & (tau >= 0))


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
    system: Operator, improve: Callable, tolerance: Array, max_iterations: Array, right_side: Array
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
        x, residual, squares, iterations, starts = carry
        reduction = jnp.where(squares > goal, AIM**2 * _ratio(goal, squares), 1)
        change, used = improve(residual, reduction, max_iterations - iterations)
        x += change
        residual = b - system(x)
        return x, residual, _dots(residual, residual), iterations + used, starts + 1

    # Diffusion leaves a constant as it is, so the mean is a free first guess.
    mean = jnp.broadcast_to(b.mean(axis=0, keepdims=True), b.shape)
    first = mean, b - mean, _dots(b - mean, b - mean), 0, 0
    x, _, squares, _, _ = jax.lax.while_loop(unfinished, start, first)
    return x * scale, jnp.sqrt(_ratio(squares, size))


def _conjugate_gradients(
    system: Operator, b: Array, reduction: Array, max_iterations: Array
) -> tuple[Array, Array]:
    """Until each column's squared residual has fallen by its factor of `reduction`."""
    goal = reduction * _dots(b, b)

    def unfinished(carry: tuple) -> Array:
        *_, squares, iteration = carry
        return (squares > goal).any() & (iteration < max_iterations)

    def iterate(carry: tuple) -> tuple:
        x, residual, direction, squares, iteration = carry
        image = system(direction)
        # A finished column rests, since going on would underflow.
        active = squares > goal
        step = jnp.where(active, _ratio(squares, _dots(direction, image)), 0)
        x, residual = x + step * direction, residual - step * image
        new_squares = _dots(residual, residual)
        direction = residual + jnp.where(active, _ratio(new_squares, squares), 0) * direction
        return x, residual, direction, new_squares, iteration + 1

    x, *_, iterations = jax.lax.while_loop(unfinished, iterate, (0 * b, b, b, _dots(b, b), 0))
    return x, jnp.asarray(iterations)
