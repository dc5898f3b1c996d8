"""The tangent space at a point, from products with J and Jᵀ alone."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.sharding import typed_like, varying_with

Product = Callable[[Array], Array]

# The projection goes on in rounds of a third of the iterations, while a round still takes this
# share off what is left. A flat manifold in a bent chart would otherwise pass for a curved one.
PROGRESS, MOST_ROUNDS = 0.03, 9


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
