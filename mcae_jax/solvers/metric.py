"""The metric G = JᵀJ and its inverse."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.arrays.devices import by_platform

# Accelerators round float32 products by default, and G squares the condition number of J.
matmul = partial(jnp.matmul, precision="highest")

# Lower floors overflow the gradient of a constant decoder; higher ones bias small outputs.
RIDGE_FLOOR = 1e-16
# Rows that are eliminated one at a time, before one product takes them out of the next ones.
PANEL_ROWS = 32


def ridged_metric(tangents: Float[Array, "m D"]) -> Float[Array, "m m"]:
    metric = matmul(tangents, tangents.T)
    return metric + ridge(metric)


def ridge(metric: Float[Array, "m m"], at_least: float = 0) -> Float[Array, "m m"]:
    """Just enough of the identity for G to stay positive definite after rounding.

    `at_least` is a share of G's mean eigenvalue.
    """
    magnitude = jnp.abs(jax.lax.stop_gradient(metric))
    # Rounding errors grow with the norm of G, which is m times its diagonal for repeated axes.
    mean, eps = jnp.diagonal(magnitude).mean(), jnp.finfo(metric.dtype).eps
    size = jnp.maximum(eps * (6 * mean + 2 * magnitude.sum(axis=1).max()), at_least * mean)
    size += RIDGE_FLOOR
    return size * jnp.eye(len(metric), dtype=metric.dtype)


def whitener(metric: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """W with W G Wᵀ = I: the inverse of G's Cholesky factor.

    The CPU gets no LAPACK routine. JAX's batched ones wait on the thread pool that runs them, so
    two at once, from two devices or two terms, can hang a small machine for good.
    """
    return by_platform(metric, cpu=_whiten_by_elimination, accelerator=_whiten_by_cholesky)


def invert_lower(factor: Float[Array, "m m"]) -> Float[Array, "m m"]:
    # Under vmap on a mesh, JAX 0.10.0 needs the identity to be mapped as the factor is.
    identity = 0 * jax.lax.stop_gradient(factor) + jnp.eye(len(factor), dtype=factor.dtype)
    return jax.lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


def _whiten_by_cholesky(metric: Float[Array, "m m"]) -> Float[Array, "m m"]:
    return invert_lower(jax.lax.linalg.cholesky(metric, symmetrize_input=False))


def _whiten_by_elimination(metric: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """Takes [G I] to [Lᵀ W]. Building on finished blocks of W fails for collapsed charts."""
    size = len(metric)
    augmented = jnp.hstack([metric, jnp.eye(size, dtype=metric.dtype)])
    done: list[Array] = []
    for start in range(0, size, PANEL_ROWS):
        stop = min(start + PANEL_ROWS, size)
        columns = slice(start, size + stop)  # The others are zero.
        panel = augmented[start:stop, columns]
        if done:
            above = jnp.vstack(done)
            panel -= matmul(above[:, start:stop].T, above[:, columns])
        done.append(jnp.pad(_eliminate(panel), [(0, 0), (start, size - stop)]))
    return jnp.vstack(done)[:, size:]


def _eliminate(panel: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    def add_row(index: int, done: Array) -> Array:
        row = panel[index] - matmul(done[:, index], done)
        return done.at[index].set(row * jax.lax.rsqrt(row[index]))

    return jax.lax.fori_loop(0, len(panel), add_row, jnp.zeros_like(panel), unroll=len(panel) <= 2)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def invert(metric: Float[Array, "m m"], iterations: int | None) -> Float[Array, "m m"]:
    """G⁻¹, directly or by Newton-Schulz (Eq. 16), which needs about log₂ cond(G) + 5 iterations."""
    if iterations is None:
        root = whitener(metric)
        return matmul(root.T, root)
    start = jnp.eye(len(metric), dtype=metric.dtype) / jnp.abs(metric).sum(axis=1).max()
    return jax.lax.fori_loop(
        0, iterations, lambda _, x: 2 * x - matmul(matmul(x, metric), x), start
    )


@invert.defjvp
def _differentiate_inverse(
    iterations: int | None, primals: tuple[Array], changes: tuple[Array]
) -> tuple[Array, Array]:
    # Differentiating the equation, not the loop, keeps memory independent of the iterations.
    inverse = invert(primals[0], iterations)
    return inverse, -matmul(matmul(inverse, changes[0]), inverse)
