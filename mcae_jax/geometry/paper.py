"""The MCAE paper's own curvature estimate, Eq. 7."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.geometry.derivatives import Decoder, tangents
from mcae_jax.geometry.metric import RIDGE_FLOOR, invert, matmul, ridged_metric


def paper_estimate(
    decode: Decoder, z: Float[Array, " m"], key: Array, iterations: int | None
) -> Float[Array, ""]:
    """∂(P w)[v] · ∂(P w)[G⁻¹ v] for Gaussian v and w, where P = J G⁻¹ Jᵀ."""
    frame = tangents(decode, z)
    v_key, w_key = jax.random.split(key)
    v = jax.random.normal(v_key, z.shape, frame.dtype)
    w = jax.random.normal(w_key, frame.shape[1:], frame.dtype)
    # P does not depend on the size of J, and at unit size its derivatives cannot overflow.
    size = jax.lax.stop_gradient(jnp.sqrt(jnp.sum(frame**2) / z.size + RIDGE_FLOOR))

    def solve(metric: Array, vector: Array) -> Array:
        return matmul(invert(metric, iterations), vector)

    def project(z: Array) -> Array:
        unit = tangents(decode, z) / size
        return matmul(solve(ridged_metric(unit), matmul(unit, w)), unit)

    # Mapping over both directions shares the projection's own Jacobian, forward and backward.
    directions = jnp.stack([v, solve(ridged_metric(frame), v)]).astype(z.dtype)
    along = jax.vmap(lambda direction: jax.jvp(project, (z,), (direction,))[1])(directions)
    return jnp.sum(along[0] * along[1])
