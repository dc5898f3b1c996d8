"""How a row's code is moved from the encoder's towards the nearest point of the manifold."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from mcae_jax.geometry.derivatives import Decoder, tangents
from mcae_jax.geometry.metric import invert, ridged_metric
from mcae_jax.geometry.projection import by_newton

# Up to this dimension a neighbour graph gives a better first chart than the principal axes.
LOW_DIMENSION = 4
# The encoder starts near, and Newton's method converges fast from there.
ITERATIONS = 6
STEP_SHARES = 0, 0.25, 1
# A decoded point carries the rounding of several layers.
ROUNDINGS_OF_A_TIE = 100


class Projector(NamedTuple):
    """Models of format 1 take plain Gauss-Newton steps, which stop short of the nearest point."""

    iterations: int
    gauss_newton: bool = False

    @classmethod
    def suited_to(cls, dimension: int, noisy: bool) -> Self:
        """Many noisy coordinates need shrinking instead."""
        return cls(ITERATIONS if dimension <= LOW_DIMENSION or not noisy else 0)

    def __call__(self, decode: Decoder, x: Array, z: Array) -> Array:
        if not self.iterations:
            return z
        if self.gauss_newton:
            return jax.lax.fori_loop(0, self.iterations, lambda _, z: _step(decode, x, z), z)
        # Every coordinate of these charts is in use, so none needs to be held.
        return by_newton(decode, x, jnp.ones_like(x), z, self.iterations)[0]


def _step(decode: Decoder, x: Array, z: Array) -> Array:
    point, frame = decode(z), tangents(decode, z)
    step = invert(ridged_metric(frame), None) @ (frame @ (x - point))
    return z + step * _best_share(lambda t: decode(z + t * step), point, step @ frame, x)


def _best_share(
    path: Callable[[Array], Array], start: Array, velocity: Array, target: Array
) -> Array:
    """The share of a step that brings `path(share)` nearest to `target`.

    A distance is flat at its minimum, so comparing float32 distances there would let rounding
    move the result in its fourth digit. Their slopes keep all the digits.
    """
    shares = jnp.array(STEP_SHARES, target.dtype)
    points, velocities = jax.jvp(jax.vmap(path), (shares[1:],), (jnp.ones_like(shares[1:]),))
    points, velocities = jnp.vstack([start, points]), jnp.vstack([velocity, velocities])
    misses = points - target[None]
    distances, slopes = jnp.sum(misses**2, axis=1), 2 * jnp.sum(misses * velocities, axis=1)
    changes, integrated = distances - distances[0], shares * (slopes + slopes[0]) / 2
    rounding = jnp.finfo(target.dtype).eps * jnp.sum(jnp.abs(misses[0] * points[0]))
    changes = jnp.where(jnp.abs(changes) < ROUNDINGS_OF_A_TIE * rounding, integrated, changes)
    return shares[jnp.argmin(jnp.nan_to_num(changes, nan=jnp.inf))]
