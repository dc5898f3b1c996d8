"""The MCAE paper's own curvature estimate, Eq. 7."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.sharding import typed_like, varying_with
from mcae_jax.geometry.derivatives import Decoder, tangents
from mcae_jax.geometry.metric import RIDGE_FLOOR, invert, matmul, ridged_metric


def paper_estimate(
    decode: Decoder, z: Float[Array, " m"], key: Array, iterations: int | None
) -> Float[Array, ""]:
    """∂(P w)[v] · ∂(P w)[G⁻¹ v] for Gaussian v and w, where P = J G⁻¹ Jᵀ."""
    frame = tangents(decode, z)
    z = varying_with(z, frame, key)
    v_key, w_key = jax.random.split(key)
    v = jax.random.normal(v_key, z.shape, frame.dtype)
    w = jax.random.normal(w_key, frame.shape[1:], frame.dtype)
    # P does not depend on the size of J, and at unit size its derivatives cannot overflow.
    size = jax.lax.stop_gradient(jnp.sqrt(jnp.sum(frame**2) / z.size + RIDGE_FLOOR))

    def project(z: Array) -> tuple[Array, Array]:
        at_z = tangents(decode, z)
        unit, inverse = at_z / size, invert(ridged_metric(at_z) / size**2, iterations)
        return matmul(matmul(inverse, matmul(unit, w)), unit), inverse

    # Linearising once shares the Jacobian at z among its three uses, forward and backward.
    _, slope, inverse = jax.linearize(project, z, has_aux=True)
    raised = matmul(inverse, v) / size**2
    return jnp.sum(slope(typed_like(v, z)) * slope(typed_like(raised, z)))
