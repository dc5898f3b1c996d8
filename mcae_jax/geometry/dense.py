"""The tangent space at a point, from the whole Jacobian."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.geometry.metric import matmul, ridge, whitener

# Beyond it the Jacobian takes longer than the solves do; docs/benchmarks.md has the times.
MOST_DENSE_DIMENSIONS = 128
# A variational autoencoder's idle units move the output under this share as far as the others.
WEAK = 1 / 16
# The filter of weak directions is the 2³ = 8th power of G (G + ridge)⁻¹.
SQUARINGS = 3


class DenseSpace(NamedTuple):
    """A `TangentSpace` whose cost and memory grow with m.

    Attributes:
        frame: Jᵀ.
        root: W with Wᵀ W = G⁻¹ along the directions that the decoder uses, and 0 along the others.
        used_inverse: Wᵀ W.
        inverse: G⁻¹ along weak directions too, whose bending must not pass for curvature.
    """

    frame: Float[Array, "m D"]
    root: Float[Array, "m m"]
    used_inverse: Float[Array, "m m"]
    inverse: Float[Array, "m m"]

    def probes(self, key: Array) -> Float[Array, "2 m"]:
        return matmul(jax.random.rademacher(key, (2, len(self.root)), self.root.dtype), self.root)

    def push(self, directions: Float[Array, "2 m"]) -> Float[Array, "2 D"]:
        return matmul(directions, self.frame)

    def lift(self, covectors: Float[Array, "2 m"]) -> Float[Array, "2 D"]:
        return self.push(matmul(covectors, self.used_inverse))

    def coordinates(self, vector: Float[Array, " D"]) -> Float[Array, " m"]:
        return matmul(matmul(self.frame, vector), self.used_inverse)

    def split(self, vector: Float[Array, " D"]) -> tuple[Float[Array, " D"], Float[Array, " m"]]:
        pulled = matmul(self.frame, vector)
        normal = vector - matmul(matmul(pulled, self.inverse), self.frame)
        # Rounding leaves ε cond(G) of the tangential part behind, which would punish the chart.
        normal -= matmul(matmul(matmul(self.frame, normal), self.inverse), self.frame)
        return normal, matmul(pulled, self.used_inverse)


def dense_space(frame: Float[Array, "m D"], cutoff: float) -> DenseSpace:
    """Directions that move the output less than `cutoff` times as far as the average fade out."""
    metric, power = matmul(frame, frame.T), 2**SQUARINGS
    identity = jnp.eye(len(frame), dtype=frame.dtype)
    damping = ridge(metric, at_least=cutoff**2 / power)
    ridged_root = whitener(metric + damping)
    # Along a direction in which G is λ, this is t = ridge / (λ + ridge).
    shortfall = damping[0, 0] * matmul(ridged_root, ridged_root.T)
    square = matmul(shortfall, shortfall)
    fading = identity - 2 * shortfall + square
    for _ in range(SQUARINGS - 1):
        fading = matmul(fading, fading)
    # (1 − t)⁸ (1 + 8.5 t) falls steeply near the cutoff, and above it undoes the ridge's bias.
    root = matmul(matmul(fading, identity + (power + 0.5) * shortfall), ridged_root)
    inverse = matmul(ridged_root.T, matmul(identity + shortfall + square, ridged_root))
    return DenseSpace(frame, root, matmul(root.T, root), inverse)
