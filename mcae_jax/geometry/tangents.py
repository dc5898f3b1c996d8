"""The tangent space at a point: from the Jacobian J, from products with it, or from an encoder."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from mcae_jax.arrays.devices import typed_like, varying_with
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.solvers.metric import matmul, ridge, whitener

# Beyond it the Jacobian takes longer than the solves do; docs/measurements/speed.md has the times.
MOST_DENSE_DIMENSIONS = 128
# A variational autoencoder's idle units move the output under this share as far as the others.
WEAK = 1 / 16
# The filter of weak directions is the 2³ = 8th power of G (G + ridge)⁻¹.
SQUARINGS = 3
# The projection goes on in rounds of a third of the iterations, while a round still takes this
# share off what is left. A flat manifold in a bent chart would otherwise pass for a curved one.
PROGRESS, MOST_ROUNDS = 0.03, 9

Product = Callable[[Array], Array]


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


class Solve(NamedTuple):
    """The state of conjugate gradients for G a = b. `pushed` is J a."""

    solution: Array
    pushed: Array
    residual: Array
    direction: Array


class MatrixFreeSpace(NamedTuple):
    """A `TangentSpace` whose cost and memory do not grow with m.

    Each answer is a solve of G a = b by conjugate gradients. Those reach the strong directions
    first, so a solve that is cut short leaves out the weakest.

    Attributes:
        point: f(z).
        forward, backward: the products with J and with Jᵀ.
        cutoff: the relative residual at which a solve stops, which keeps it out of idle directions.
        iterations: those of a solve. The projection may take up to three times as many.
    """

    point: Float[Array, " D"]
    forward: Product
    backward: Product
    cutoff: float
    iterations: int

    def probes(self, key: Array) -> Float[Array, "2 m"]:
        """For white ξ, G⁻¹ Jᵀ ξ has covariance G⁻¹."""
        noises = jax.random.rademacher(key, (2, self.point.size), self.point.dtype)
        covectors = jax.vmap(lambda xi: self.backward(typed_like(xi, self.point)))(noises)
        return jax.vmap(self._solve)(covectors).solution

    def push(self, directions: Float[Array, "2 m"]) -> Float[Array, "2 D"]:
        return jax.vmap(self.forward)(directions)

    def lift(self, covectors: Float[Array, "2 m"]) -> Float[Array, "2 D"]:
        return jax.vmap(self._solve)(covectors).pushed

    def coordinates(self, vector: Float[Array, " D"]) -> Float[Array, " m"]:
        return self._solve(self.backward(vector), -(-self.iterations // 2)).solution

    def split(self, vector: Float[Array, " D"]) -> tuple[Float[Array, " D"], Float[Array, " m"]]:
        size, start = self._start(self.backward(vector))
        enough, steps = self.cutoff**4 * jnp.sum(start.residual**2), -(-self.iterations // 3)

        def left(solve: Solve) -> Array:
            return jnp.sum((vector - size * solve.pushed) ** 2)

        def one_round(state: tuple[Array, Array, Solve]) -> tuple[Array, Array, Solve]:
            rounds, _, solve = state
            return rounds + 1, left(solve), self._advanced(solve, enough, steps)

        def gains(state: tuple[Array, Array, Solve]) -> Array:
            rounds, before, solve = state
            return anywhere(left(solve) < (1 - PROGRESS) * before) & (rounds < MOST_ROUNDS)

        first = jnp.array(0), left(start) + jnp.inf, start
        *_, solve = jax.lax.while_loop(gains, one_round, first)
        return vector - size * solve.pushed, size * solve.solution

    def _solve(self, covector: Array, steps: int | None = None) -> Solve:
        size, start = self._start(covector)
        enough = self.cutoff**2 * jnp.sum(start.residual**2)
        solve = self._advanced(start, enough, steps or self.iterations)
        return Solve(*(size * part for part in solve))

    def _start(self, covector: Array) -> tuple[Array, Solve]:
        """The covector's size, and its solve at size 1, whose squares stay within float32."""
        covector = varying_with(covector, self.point)
        size = jnp.abs(covector).max()
        unit = _over(covector, size)
        return size, Solve(0 * unit, 0 * size * self.point, unit, unit)

    def _advanced(self, solve: Solve, enough: Array, steps: int) -> Solve:
        def improve(_: int, solve: Solve) -> Solve:
            pushed, square = self.forward(solve.direction), jnp.sum(solve.residual**2)
            step = jnp.where(square > enough, _over(square, jnp.sum(pushed**2)), 0)
            residual = solve.residual - self.backward(step * pushed)
            momentum = jnp.where(step > 0, _over(jnp.sum(residual**2), square), 0)
            return Solve(
                solve.solution + step * solve.direction,
                solve.pushed + step * pushed,
                residual,
                residual + momentum * solve.direction,
            )

        # The count is fixed, so that an accelerator need not wait for the host's decision.
        return jax.lax.fori_loop(0, steps, improve, solve)


@jax.custom_batching.custom_vmap
def anywhere(condition: Array) -> Array:
    """At any of the mapped points. A loop on an explicit mesh cannot stop for each by itself."""
    return condition.any()


anywhere.def_vmap(lambda size, is_mapped, condition: (anywhere(condition), False))


def _over(numerator: Array, denominator: Array) -> Array:
    return numerator / jnp.where(denominator > 0, denominator, jnp.inf)


class EncoderSpace(NamedTuple):
    """Products with the encoder's Jacobian E, which stand in for those with J⁺.

    Each is followed by a line search in the output, so an encoder that is no inverse of the decoder
    gives a weak penalty and never a wild one.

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
