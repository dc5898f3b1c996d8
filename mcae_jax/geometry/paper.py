"""The MCAE paper's own curvature estimate, Eq. 7."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.geometry.derivatives import Decoder, tangents
from mcae_jax.geometry.metric import RIDGE_FLOOR, matmul, ridged_metric

Solver = Callable[[Float[Array, "m m"], Float[Array, " m"]], Float[Array, " m"]]


def paper_estimate(
    decode: Decoder, z: Float[Array, " m"], key: Array, solve: Solver
) -> Float[Array, ""]:
    """∂(P w)[v] · ∂(P w)[G⁻¹ v] for Gaussian v and w, where P = J G⁻¹ Jᵀ."""
    frame = tangents(decode, z)
    v_key, w_key = jax.random.split(key)
    v = jax.random.normal(v_key, z.shape, frame.dtype)
    w = jax.random.normal(w_key, frame.shape[1:], frame.dtype)
    # P does not depend on the size of J, and at unit size its derivatives cannot overflow.
    size = jax.lax.stop_gradient(jnp.sqrt(jnp.sum(frame**2) / z.size + RIDGE_FLOOR))

    def project(z: Array) -> Array:
        unit = tangents(decode, z) / size
        return matmul(solve(ridged_metric(unit), matmul(unit, w)), unit)

    raised = solve(ridged_metric(frame), v)
    _, along_v = jax.jvp(project, (z,), (v.astype(z.dtype),))
    _, along_raised = jax.jvp(project, (z,), (raised.astype(z.dtype),))
    return jnp.sum(along_v * along_raised)
