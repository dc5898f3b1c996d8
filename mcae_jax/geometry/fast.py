"""An unbiased curvature estimate whose gradient needs no backward pass through the Jacobian."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from mcae_jax.core.maths.sharding import varying_with
from mcae_jax.geometry.derivatives import Decoder, mixed_derivatives, second_derivative, tangents
from mcae_jax.geometry.metric import matmul, ridged_metric, whitener

# One ridged solve leaves tangential bending behind, which would punish the chart.
PROJECTION_PASSES = 3


def fast_estimate(decode: Decoder, z: Float[Array, " m"], key: Array) -> Float[Array, ""]:
    """2 ‖N f''[u, v]‖² for independent probes u and v of covariance G⁻¹.

    The value is computed with gradients stopped. The gradient comes from a surrogate that is
    linear in J u, J v and f''[u, v] − J a; docs/curvature.md derives it.
    """
    frame = stop_gradient(tangents(decode, z))
    z = varying_with(z, frame, key)
    root = whitener(ridged_metric(frame))
    u, v = matmul(jax.random.rademacher(key, (2, z.size), root.dtype), root)

    bend, pull_back = jax.vjp(lambda u, v: second_derivative(decode, z, u, v), u, v)
    normal, tangential = _split(stop_gradient(bend), frame, root)

    # As J changes, a probe must move by −G⁻¹ Jᵀ dJ u to keep its covariance at G⁻¹.
    sensitivities = stop_gradient(jnp.stack(pull_back(normal)))
    drifts = matmul(_raise_index(sensitivities, root), frame)

    along_u, along_v, residual = mixed_derivatives(decode, z, u, v, -tangential)
    surrogate = 4 * jnp.sum(normal * residual - drifts[0] * along_u - drifts[1] * along_v)
    return 2 * jnp.sum(normal**2) + (surrogate - stop_gradient(surrogate))


def _raise_index(covectors: Array, root: Float[Array, "m m"]) -> Array:
    """Times G⁻¹, in two steps, which keeps more digits than G⁻¹ itself would."""
    return matmul(matmul(covectors, root.T), root)


def _split(
    vector: Float[Array, " D"], frame: Float[Array, "m D"], root: Float[Array, "m m"]
) -> tuple[Float[Array, " D"], Float[Array, " m"]]:
    """The normal part n and the coordinates a in vector = n + J a."""
    coordinates = jnp.zeros(len(frame), frame.dtype)
    for _ in range(PROJECTION_PASSES):
        correction = _raise_index(matmul(frame, vector), root)
        coordinates += correction
        vector -= matmul(correction, frame)
    return vector, coordinates
