"""The tangent space at a point, from the encoder's Jacobian E, which is close to J⁺.

Every product with E is followed by a line search in the output, so an encoder that is no inverse of
the decoder gives a weak penalty and never a wild one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from mcae_jax.core.maths.sharding import typed_like
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.matrix_free import Product


class EncoderSpace(NamedTuple):
    """A `TangentSpace` with no solve.

    Attributes:
        forward: the product with J.
        inward, outward: the products with E and with Eᵀ.
        noises: two vectors ξ of random signs in the output, for which E ξ has covariance G⁻¹.
    """

    forward: Product
    inward: Product
    outward: Product
    noises: Float[Array, "2 D"]

    def probes(self, key: Array) -> Float[Array, "2 m"]:
        return jax.vmap(self.inward)(self.noises)

    def push(self, directions: Float[Array, "2 m"]) -> Float[Array, "2 D"]:
        return jax.vmap(self.forward)(directions)

    def stretches(self, pushed: Float[Array, "2 D"]) -> Float[Array, "2 1"]:
        return _nearest_multiple(pushed, self.noises)

    def lift(self, covectors: Float[Array, "2 m"]) -> Float[Array, "2 D"]:
        return jax.vmap(self.outward)(covectors)

    def coordinates(self, vector: Float[Array, " D"]) -> Float[Array, " m"]:
        return self.split(vector)[1]

    def split(self, vector: Float[Array, " D"]) -> tuple[Float[Array, " D"], Float[Array, " m"]]:
        tangent = self.forward(coordinates := self.inward(vector))
        share = _nearest_multiple(tangent, vector)
        return vector - share * tangent, share * coordinates


def encoder_space(encode: Decoder, forward: Product, point: Array, key: Array) -> EncoderSpace:
    """`encode` is flat, and needs only reverse mode."""
    code, pull = jax.vjp(encode, point := stop_gradient(point))
    push = jax.linear_transpose(lambda covector: pull(covector)[0], code)
    return EncoderSpace(
        forward,
        lambda vector: stop_gradient(push(typed_like(vector, point))[0]),
        lambda covector: stop_gradient(pull(typed_like(covector, code))[0]),
        jax.random.rademacher(key, (2, point.size), point.dtype),
    )


def _nearest_multiple(vectors: Array, targets: Array) -> Array:
    squares = jnp.sum(vectors**2, axis=-1, keepdims=True)
    return jnp.sum(vectors * targets, axis=-1, keepdims=True) / jnp.where(squares > 0, squares, 1)
