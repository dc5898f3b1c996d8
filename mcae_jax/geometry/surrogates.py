"""Curvature estimates whose gradients need no backward pass through the Jacobian.

Each is 2 ‖N f''[u, v]‖² for independent probes u and v of covariance G⁻¹. The value is computed
with gradients stopped. The gradient comes from a surrogate that is linear in J u, J v and
f''[u, v] − J a; docs/curvature.md derives it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from mcae_jax.geometry.derivatives import Decoder, given, mixed_derivatives, second_derivative
from mcae_jax.geometry.tangents import EncoderSpace

# Of the data's spread. It spans the facets of a trained network, and biases a circle by under 1%.
SHARE_OF_SPREAD = 0.25
# A bend as large as the data stays this many times above the rounding of the values.
# More would widen the steps in bfloat16 until they bias a circle more than the rounding does.
ROUNDINGS = 4
# A slow neighbourhood, such as a saturated one, may lengthen a step by this much at most.
MOST_STRETCH = 4


class Steps(NamedTuple):
    """For differences along one direction.

    Attributes:
        scale: a length in the output.
        latent: for each latent axis, a length that gives the Jacobian.
        reach: for each latent axis, twice the step that gives `scale` where the chart is even.
    """

    scale: Array
    latent: Array
    reach: Array

    def overreach(self, probes: Float[Array, "2 m"]) -> Float[Array, "2 1"]:
        """Their steps over `reach`. Where the chart is slow, a facet says nothing of their ends."""
        return self.scale * jnp.sqrt(jnp.mean((probes / self.reach[None]) ** 2, 1, keepdims=True))


def mixed_differences(
    decode: Decoder, z: Array, u: Array, v: Array, w: Array, step: Array
) -> tuple[Array, Array, Array]:
    """`mixed_derivatives`, from the four values at s = ±step and t = ±step."""
    u, v, w = step * u, step * v, step**2 * w
    corners = jnp.stack([z + (w + u + v), z - (w - u + v), z - (w + u - v), z + (w - u - v)])
    both, only_u, only_v, neither = jax.vmap(decode)(corners)
    far, near = (both - only_v) / (4 * step), (only_u - neither) / (4 * step)
    return far + near, ((both - only_u) + (only_v - neither)) / (4 * step), (far - near) / step


def forward_differences(
    decode: Decoder, z: Array, u: Array, v: Array, w: Array | None = None, *, step: Array
) -> tuple[Array, Array, Array]:
    """The same from z as a corner. Another w then changes one value, and XLA shares the others."""
    far = z + step * (u + v if w is None else u + v + step * w)
    here, only_u, only_v, both = map(decode, (z, z + step * u, z + step * v, far))
    along_u, along_v = (only_u - here) / step, (only_v - here) / step
    return along_u, along_v, ((both - only_v) / step - along_u) / step


def central_difference(decode: Decoder, z: Array, steps: Array) -> Callable[[Array], Array]:
    """The product with J, for a decoder that has no forward mode."""

    def forward(direction: Array) -> Array:
        size = jnp.linalg.norm(direction / steps)
        step = direction / jnp.where(size > 0, size, 1)
        ahead, behind = jax.vmap(decode)(jnp.stack([z + step, z - step]))
        return (ahead - behind) * size / 2

    return forward


def choose_steps(
    decode: Decoder, ends: Float[Array, "pairs 2 m"], context: Any, key: Array, epsilon: float
) -> Steps:
    """From the distances within pairs of latent points, each pair with one row of the context.

    Where no pair is apart, the latent points are taken to spread as a standard normal does.
    """
    ends = jax.lax.stop_gradient(ends)
    is_apart = jnp.any(ends[:, 0] != ends[:, 1])
    ends += jnp.where(is_apart, 0, jax.random.normal(key, ends.shape, ends.dtype))
    points = jax.vmap(lambda pair, row: jax.vmap(given(decode, row))(pair))(ends, context)
    points = jax.lax.stop_gradient(points)
    spread = jnp.sqrt(_variances(points).sum())
    spread = jnp.where(spread > 0, spread, 1)
    rounding = epsilon * jnp.sqrt(jnp.sum(points**2, axis=2).mean()) / spread
    share = jnp.clip(jnp.sqrt(ROUNDINGS * rounding), SHARE_OF_SPREAD, 1)
    variances = _variances(ends)
    deviations = jnp.sqrt(jnp.where(variances > 0, variances, variances.mean()))
    # The cube root balances a central difference's rounding against its truncation.
    latent = jnp.clip(rounding, epsilon, 1) ** (1 / 3) * deviations
    return Steps(share * spread / ends.shape[2] ** 0.5, latent, 2 * share * deviations)


def _variances(pairs: Array) -> Array:
    return jnp.mean((pairs[:, 0] - pairs[:, 1]) ** 2, axis=0) / 2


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
