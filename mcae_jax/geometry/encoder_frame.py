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
    """Products that stand in for those with J⁺.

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

    def stretches(self, pushed: Float[Array, "k D"]) -> Float[Array, "k 1"]:
        """The factors that correct the first k probes, from their images."""
        squares = jnp.sum(pushed**2, axis=1, keepdims=True)
        products = jnp.sum(pushed * self.noises[: len(pushed)], axis=1, keepdims=True)
        return products / jnp.where(squares > 0, squares, 1)


def encoder_space(encode: Decoder, forward: Product, point: Array, key: Array) -> EncoderSpace:
    """`encode` is flat, and needs only reverse mode."""
    code, pull = jax.vjp(encode, point := stop_gradient(point))
    push = jax.linear_transpose(lambda covector: pull(covector)[0], code)
    return EncoderSpace(
        forward,
        lambda vector: stop_gradient(push(typed_like(vector, point))[0]),
        lambda covector: stop_gradient(pull(typed_like(covector, code))[0]),
        _random_signs(key, point),
    )


def _random_signs(key: Array, like: Float[Array, " D"]) -> Float[Array, "2 D"]:
    """`rademacher` would draw 32 bits for each, which is a twentieth of a step on a CPU."""
    words = jax.random.bits(key, (2, 1, -(-like.size // 32)), jnp.uint32)
    bits = (words >> jnp.arange(32, dtype=jnp.uint32)[None, :, None]) & 1
    return 2 * bits.reshape(2, -1)[:, : like.size].astype(like.dtype) - 1
