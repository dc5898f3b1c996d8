"""The metric G = JᵀJ and its inverse."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

# Accelerators round float32 products by default, and G squares the condition number of J.
matmul = partial(jnp.matmul, precision="highest")

# Lower floors overflow the gradient of a constant decoder; higher ones bias small outputs.
RIDGE_FLOOR = 1e-16


def ridged_metric(tangents: Float[Array, "m D"]) -> Float[Array, "m m"]:
    """G plus just enough of the identity to stay positive definite after rounding."""
    metric = matmul(tangents, tangents.T)
    magnitude = jnp.abs(jax.lax.stop_gradient(metric))
    # Rounding errors grow with the norm of G, which is m times its diagonal for repeated axes.
    scale = 6 * jnp.diagonal(magnitude).mean() + 2 * magnitude.sum(axis=1).max()
    ridge = jnp.finfo(metric.dtype).eps * scale + RIDGE_FLOOR
    return metric + ridge * jnp.eye(len(metric), dtype=metric.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def newton_schulz_inverse(metric: Float[Array, "m m"], iterations: int) -> Float[Array, "m m"]:
    """Eq. 16, X ← 2X − X G X, which needs about log₂ cond(G) + 5 iterations."""
    start = jnp.eye(len(metric), dtype=metric.dtype) / jnp.abs(metric).sum(axis=1).max()
    return jax.lax.fori_loop(
        0, iterations, lambda _, x: 2 * x - matmul(matmul(x, metric), x), start
    )


@newton_schulz_inverse.defjvp
def _differentiate_inverse(
    iterations: int, primals: tuple[Array], changes: tuple[Array]
) -> tuple[Array, Array]:
    # Differentiating the equation, not the loop, keeps memory independent of the iterations.
    inverse = newton_schulz_inverse(primals[0], iterations)
    return inverse, -matmul(matmul(inverse, changes[0]), inverse)
