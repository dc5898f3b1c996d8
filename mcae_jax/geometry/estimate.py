"""The choice between curvature estimators."""

from typing import Literal

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.precision import full_precision_by_default
from mcae_jax.core.maths.sharding import on_mesh_of
from mcae_jax.geometry.derivatives import Decoder, flattened, latent_point
from mcae_jax.geometry.fast import fast_estimate
from mcae_jax.geometry.paper import paper_estimate

Method = Literal["fast", "paper"]
Inverse = Literal["direct", "newton_schulz"]

# Enough for any ridged float32 metric, whose condition number is below 2²³.
NEWTON_SCHULZ_ITERATIONS = 30


def estimate_curvature(
    decode: Decoder,
    z: ArrayLike,
    key: Array,
    *,
    method: Method = "fast",
    inverse: Inverse = "direct",
    iterations: int = NEWTON_SCHULZ_ITERATIONS,
) -> Float[Array, ""]:
    """One unbiased draw of `extrinsic_curvature(decode, z)`.

    Args:
        decode: maps one latent point of shape (m,) to an array of any shape, or a pytree of them.
        z: one latent point.
        key: the source of the random probes.
        method: "fast" is never negative and is exact for m = 1. Its value and first derivatives
            are unbiased; its higher derivatives are not. "paper" is the MCAE paper's Eq. 7.
        inverse: how "paper" inverts the metric, directly or by Newton-Schulz (Eq. 16).
        iterations: the number of Newton-Schulz iterations.

    >>> import jax, jax.numpy as jnp
    >>> circle = lambda z: 2 * jnp.concatenate([jnp.cos(z), jnp.sin(z)])
    >>> round(float(estimate_curvature(circle, jnp.array([0.3]), jax.random.key(0))), 4)
    0.5
    """
    if method not in ("fast", "paper"):
        raise ValueError(f"method must be 'fast' or 'paper', not {method!r}")
    if inverse not in ("direct", "newton_schulz"):
        raise ValueError(f"inverse must be 'direct' or 'newton_schulz', not {inverse!r}")
    if iterations < 1:
        raise ValueError(f"iterations must be at least 1, not {iterations}")
    if inverse == "direct" and iterations != NEWTON_SCHULZ_ITERATIONS:
        raise ValueError("iterations would be ignored without inverse='newton_schulz'")
    if method == "fast" and inverse != "direct":
        raise ValueError("the fast estimator inverts nothing; Newton-Schulz needs method='paper'")
    z = latent_point(z)
    with full_precision_by_default(), on_mesh_of(z):
        if method == "fast":
            return fast_estimate(flattened(decode), z, key)
        steps = None if inverse == "direct" else iterations
        return paper_estimate(flattened(decode), z, key, steps)
