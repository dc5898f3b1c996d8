"""Curvature estimates whose gradients need no backward pass through the Jacobian.

Both are 2 ‖N f''[u, v]‖² for independent probes u and v of covariance G⁻¹. The value is computed
with gradients stopped. The gradient comes from a surrogate that is linear in J u, J v and
f''[u, v] − J a; docs/curvature.md derives it.
"""

from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from mcae_jax.geometry.derivatives import Decoder, mixed_derivatives, second_derivative
from mcae_jax.geometry.differences import Steps, forward_differences, mixed_differences
from mcae_jax.geometry.encoder_frame import EncoderSpace

# A slow neighbourhood, such as a saturated one, may lengthen a step by this much at most.
MOST_STRETCH = 4


class TangentSpace(Protocol):
    """At one point, without the directions that the decoder hardly uses. It has no gradient."""

    def probes(self, key: Array) -> Array:
        """Two independent latent directions of covariance G⁻¹."""

    def push(self, directions: Array) -> Array:
        """J times each of two."""

    def lift(self, covectors: Array) -> Array:
        """J G⁻¹ times each of two."""

    def coordinates(self, vector: Array) -> Array:
        """Roughly those of `split`, for less."""

    def split(self, vector: Array) -> tuple[Array, Array]:
        """The normal part n and the coordinates a in vector = n + J a."""


def by_derivatives(
    decode: Decoder, z: Float[Array, " m"], key: Array, space: TangentSpace
) -> Float[Array, ""]:
    """For a smooth decoder."""
    u, v = space.probes(key)
    bend, pull_back = jax.vjp(lambda u, v: second_derivative(decode, z, u, v), u, v)
    normal, tangential = space.split(stop_gradient(bend))
    # As J changes, a probe must move by −G⁻¹ Jᵀ dJ u to keep its covariance at G⁻¹.
    drifts = space.lift(stop_gradient(jnp.stack(pull_back(normal))))
    *slopes, residual = mixed_derivatives(decode, z, u, v, -tangential)
    return _with_gradient(normal, drifts, slopes, residual)


def by_encoder(
    decode: Decoder, z: Float[Array, " m"], key: Array, space: EncoderSpace, steps: Steps | None
) -> Float[Array, ""]:
    """The two others in fewer passes, which are all of this estimator's cost.

    The probes are corrected afterwards, since everything is linear in each. The residual serves as
    the normal part, and u drifts for both probes, which on average drift alike.
    """
    probes, first_gain, mixed = space.probes(key), jnp.ones(()), mixed_derivatives
    if steps:
        first_gain = space.stretches(space.forward(probes[0])[None])[0, 0]
        first_gain /= jnp.maximum(steps.overreach(first_gain * probes).max(), 1)
        mixed = partial(forward_differences, step=2 * steps.scale)
    u, v = first_gain * probes

    def bend_and_slopes(u: Array) -> tuple[Array, Array]:
        *slopes, bend = mixed(decode, z, u, v)
        return bend, jnp.stack(slopes)

    bend, pull_back, fixed = jax.vjp(bend_and_slopes, u, has_aux=True)
    bend, fixed = stop_gradient((bend, fixed))
    stretches = space.stretches(fixed)
    if steps:  # A first gain can be near zero by chance, and its differences are then rounding.
        stretches = stretches.clip(-MOST_STRETCH, MOST_STRETCH)
    gain = first_gain * stretches.mean()
    slope, _, residual = mixed(decode, z, u, v, -gain * space.inward(bend))
    normal = stop_gradient(residual)
    to_probe = 2 * stop_gradient(pull_back(normal)[0])
    to_length = jnp.sum(to_probe * u) + jnp.sum(normal * (normal - bend))
    drifts = _along_slopes(gain * space.outward(to_probe)[None], fixed[:1], to_length)
    # No normal part is longer than the whole.
    whole, part = jnp.sum(bend**2), jnp.sum(normal**2)
    weight = stretches.prod() ** 2 * jnp.where(part > whole, whole / part, 1)
    return weight * _with_gradient(normal, drifts, [slope], residual)


def by_differences(
    decode: Decoder, z: Float[Array, " m"], key: Array, space: TangentSpace, steps: Steps
) -> Float[Array, ""]:
    """For any decoder, from its values `steps.scale` apart along each direction of the manifold.

    `space` is that of one facet. It only aims the steps: their lengths and every gradient come from
    the values, which see how the kinks move.
    """
    probes, scale = space.probes(key), steps.scale
    lengths = _squares(space.push(probes))
    probes /= jnp.maximum(steps.overreach(probes), 1)

    def differences(probes: Array, offset: Array) -> tuple[Array, Array]:
        *slopes, bend = mixed_differences(decode, z, probes[0], probes[1], offset, scale)
        return bend, jnp.stack(slopes)

    def shortfalls(slopes: Array) -> Array:
        return lengths / jnp.maximum(_squares(slopes), lengths / MOST_STRETCH**2 + _tiny(slopes))

    # A first look shows how to space the four points evenly on the manifold, whatever the chart.
    bend, slopes = stop_gradient(differences(probes, jnp.zeros_like(z)))
    stretches = jnp.sqrt(shortfalls(slopes))
    probes, offset = stretches * probes, -stretches.prod() * space.coordinates(bend)

    (bend, slopes), pull_back = jax.vjp(differences, probes, offset)
    normal, fixed = space.split(stop_gradient(bend))[0], stop_gradient(slopes)
    # The value is divided by their squared lengths.
    to_slopes = jnp.sum(normal**2) * fixed / (_squares(fixed) + _tiny(fixed))
    to_probes, to_offset = stop_gradient(pull_back((normal, -to_slopes)))
    # The facet's tangents are not the chords, and the difference would reward a rescaled chart.
    to_lengths = jnp.sum(to_probes * probes, axis=1) + jnp.sum(to_offset * offset)
    drifts = _along_slopes(space.lift(to_probes), fixed, to_lengths[:, None]) + to_slopes
    by_chords = shortfalls(fixed).prod() * _with_gradient(normal, drifts, slopes, bend)
    # Chords are shorter than their arcs. This takes that bias out of a circle, to order scale².
    turning = 2 * scale**2 / jnp.maximum(lengths.mean(), 1)
    return jnp.log1p(turning * by_chords) / turning


def _along_slopes(drifts: Array, slopes: Array, products: Array) -> Array:
    """With these products with the slopes, at which rescaling the chart changes nothing."""
    missing = products - jnp.sum(drifts * slopes, axis=1, keepdims=True)
    return drifts + missing * slopes / (_squares(slopes) + _tiny(slopes))


def _with_gradient(normal: Array, drifts: Array, slopes: Any, residual: Array) -> Array:
    moved = sum(drift * slope for drift, slope in zip(drifts, slopes, strict=True))
    surrogate = 4 * jnp.sum(normal * residual - moved)
    return 2 * jnp.sum(normal**2) + (surrogate - stop_gradient(surrogate))


def _squares(rows: Array) -> Array:
    return jnp.sum(rows**2, axis=1, keepdims=True)


def _tiny(like: Array) -> float:
    """Beside the squared length of a unit probe."""
    return float(jnp.finfo(like.dtype).eps)
