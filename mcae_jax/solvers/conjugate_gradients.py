"""Conjugate gradients for many right-hand sides, each with its own step size."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from mcae_jax.arrays.devices import by_platform
from mcae_jax.arrays.vectors import safe_divide

Operator = Callable[[Array], Array]

# A narrow block's vectors stay in a CPU's cache. An accelerator wants few, large kernels, so its
# blocks are bounded by memory alone: 256 MB for each vector.
CPU_BLOCK_COLUMNS = 64
ACCELERATOR_BLOCK_VALUES = 2**26
# The iteration watches a scaled residual, which rounding also makes drift from the true one. So
# it aims a little low, and starts again from the true residual if that was not enough.
AIM = 0.7
MAX_STARTS = 5


def by_column_blocks(solve: Callable, right_side: Array) -> tuple[Array, Array]:
    """In blocks, so that memory does not grow with the columns."""
    nodes, columns = right_side.shape
    narrow = partial(_in_blocks_of, CPU_BLOCK_COLUMNS, solve)
    if min(columns, wide := ACCELERATOR_BLOCK_VALUES // nodes) <= CPU_BLOCK_COLUMNS:
        return narrow(right_side)
    return by_platform(right_side, cpu=narrow, accelerator=partial(_in_blocks_of, wide, solve))


def _in_blocks_of(most_columns: int, solve: Callable, right_side: Array) -> tuple[Array, Array]:
    nodes, columns = right_side.shape
    count = -(-columns // most_columns)
    width = -(-columns // count)
    padded = jnp.pad(right_side, ((0, 0), (0, count * width - columns)))
    values, residuals = jax.lax.map(solve, padded.reshape(nodes, count, width).swapaxes(0, 1))
    return values.swapaxes(0, 1).reshape(nodes, -1)[:, :columns], residuals.ravel()[:columns]


def _dots(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=0, keepdims=True)


def _counter(b: Array) -> Array:
    """Zero, but under `shard_map` free to differ between the devices, as `b` does."""
    return jnp.zeros_like(b[0, 0], int)


def solve_block(
    system: Operator, improve: Callable, tolerance: Array, max_iterations: Array, right_side: Array
) -> tuple[Array, Array]:
    """The solution and each column's true residual, relative to the column less its mean."""
    # Diffusion leaves a constant as it is, and a large one would make any residual look small.
    mean = right_side.mean(axis=0, keepdims=True)
    # At unit size no square underflows, however small an incoming gradient is.
    scale = jnp.abs(right_side - mean).max(axis=0, keepdims=True)
    b = safe_divide(right_side - mean, scale)
    size = _dots(b, b)
    goal = tolerance**2 * size

    def unfinished(carry: tuple) -> Array:
        _, _, squares, iterations, starts = carry
        return (squares > goal).any() & (iterations < max_iterations) & (starts < MAX_STARTS)

    def start(carry: tuple) -> tuple:
        x, residual, squares, iterations, starts = carry
        reduction = jnp.where(squares > goal, AIM**2 * safe_divide(goal, squares), 1)
        change, used = improve(residual, reduction, max_iterations - iterations)
        x += change
        residual = b - system(x)
        return x, residual, _dots(residual, residual), iterations + used, starts + 1

    left = jnp.broadcast_to(b.mean(axis=0, keepdims=True), b.shape)  # By the mean's rounding.
    first = left, b - left, _dots(b - left, b - left), _counter(b), _counter(b)
    x, _, squares, _, _ = jax.lax.while_loop(unfinished, start, first)
    return mean + x * scale, jnp.sqrt(safe_divide(squares, size))


def conjugate_gradients(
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
        step = jnp.where(active, safe_divide(squares, _dots(direction, image)), 0)
        x, residual = x + step * direction, residual - step * image
        new_squares = _dots(residual, residual)
        direction = residual + jnp.where(active, safe_divide(new_squares, squares), 0) * direction
        return x, residual, direction, new_squares, iteration + 1

    first = 0 * b, b, b, _dots(b, b), _counter(b)
    x, *_, iterations = jax.lax.while_loop(unfinished, iterate, first)
    return x, iterations
