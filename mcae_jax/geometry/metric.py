"""The metric G = JᵀJ and its inverse.

The geometry calls no LAPACK routine. On CPU, JAX's batched ones wait on the thread pool that
runs them, so two at once, from two devices or two terms, can hang a small machine for good.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

# Accelerators round float32 products by default, and G squares the condition number of J.
matmul = partial(jnp.matmul, precision="highest")

# Lower floors overflow the gradient of a constant decoder; higher ones bias small outputs.
RIDGE_FLOOR = 1e-16
LARGEST_ELIMINATION = 16


def ridged_metric(tangents: Float[Array, "m D"]) -> Float[Array, "m m"]:
    """G plus just enough of the identity to stay positive definite after rounding."""
    metric = matmul(tangents, tangents.T)
    magnitude = jnp.abs(jax.lax.stop_gradient(metric))
    # Rounding errors grow with the norm of G, which is m times its diagonal for repeated axes.
    scale = 6 * jnp.diagonal(magnitude).mean() + 2 * magnitude.sum(axis=1).max()
    ridge = jnp.finfo(metric.dtype).eps * scale + RIDGE_FLOOR
    return metric + ridge * jnp.eye(len(metric), dtype=metric.dtype)


def whitener(metric: Float[Array, "m m"]) -> Float[Array, "m m"]:
    """W with W G Wᵀ = I: the inverse of G's Cholesky factor, found block by block."""
    if len(metric) <= LARGEST_ELIMINATION:
        return _eliminate(metric)
    half = len(metric) // 2
    top = whitener(metric[:half, :half])
    coupling = matmul(metric[half:, :half], top.T)
    bottom = whitener(metric[half:, half:] - matmul(coupling, coupling.T))
    corner = -matmul(bottom, matmul(coupling, top))
    return jnp.block([[top, jnp.zeros_like(corner.T)], [corner, bottom]])


def _eliminate(metric: Float[Array, "m m"]) -> Float[Array, "m m"]:
    size = len(metric)
    rows = jnp.arange(size)[:, None]

    def clear_column(index: int, augmented: Array) -> Array:
        scaled = augmented[index] * jax.lax.rsqrt(augmented[index, index])
        below = jnp.where(rows > index, scaled[:size, None], 0)
        return jnp.where(rows == index, scaled[None], augmented - below * scaled[None])

    augmented = jnp.hstack([metric, jnp.eye(size, dtype=metric.dtype)])
    return jax.lax.fori_loop(0, size, clear_column, augmented, unroll=size <= 2)[:, size:]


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
