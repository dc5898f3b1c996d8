"""Derivatives from a decoder's values, which see its kinks, and the steps to take them at."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.geometry.derivatives import Decoder, given

# Of the data's spread. It spans the facets of a trained network, and biases a circle by under 1%.
SHARE_OF_SPREAD = 0.25
# A bend as large as the data stays this many times above the rounding of the values.
# More would widen the steps in bfloat16 until they bias a circle more than the rounding does.
ROUNDINGS = 4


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
