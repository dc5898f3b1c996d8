"""Where in the latent space there is data, from the codes of the training rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from mcae_jax.geometry.closed import rolled_up
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.latents import chart_over

MOST_CODES, NEIGHBOURS = 1024, 8
# An outlier's kernel would cover everything, so none is wider than this many of its neighbours'.
WIDEST = 3


class Support(NamedTuple):
    """A sample of the codes c, each with a kernel as wide as its neighbourhood.

    The remoteness u(z) = −log Σ exp(−2 ‖z − c‖² / r²), where r is the distance from c to its
    furthest neighbour, is about the same wherever there are codes, however dense they are.

    Attributes:
        codes: without their mean, `centre`.
        links: for each code its neighbours, and last the nearest of the codes before it. The last
            column is a spanning tree, which joins clusters.
        levels: each code's remoteness from the others.
    """

    centre: Float[Array, " m"]
    codes: Float[Array, "n m"]
    links: Int[Array, "n k+1"]
    squared_radii: Float[Array, " n"]
    levels: Float[Array, " n"]
    period: Float[Array, " m"] | None

    @property
    def spread(self) -> Float[Array, " m"]:
        deviations = self.codes.std(axis=0)
        return jnp.maximum(deviations, jnp.finfo(deviations.dtype).eps ** 0.5 * deviations.max())

    @property
    def is_sound(self) -> Array:
        """It is not if a code is NaN, or if all are equal."""
        return jnp.isfinite(self.levels).all() & (self.squared_radii > 0).all()

    def squared_distances(self, zs: Float[Array, "points m"]) -> Float[Array, "points n"]:
        places = (rolled_up(each, self.period) for each in (zs - self.centre[None], self.codes))
        return squared_distances(*places)

    def excess(self, zs: Float[Array, "points m"], level: Array) -> Float[Array, " points"]:
        """How far the remoteness is above `level`."""
        return jax.nn.relu(_remoteness(self.squared_distances(zs), self.squared_radii) - level)

    def decoded(self, decode: Decoder, chosen: Any = slice(None)) -> Float[Array, "chosen D"]:
        return jax.vmap(lambda code: decode(code + self.centre))(self.codes[chosen])


def codes_of(decode: Decoder, support: Any, z: Float[Array, " m"], point: Any) -> Array:
    """A sample. `point` is the user's form of `z`, which each row of `support` must have."""
    wanted = jax.tree.map(jnp.shape, point)
    advice = f"support must hold at least two latent points of shape {wanted} as rows"
    try:
        _, codes, restore = chart_over(decode, support)
    except ValueError:
        raise ValueError(advice) from None
    given = jax.tree.map(jnp.shape, restore(codes[0]))
    if given != wanted or codes.shape[1:] != z.shape or len(codes) < 2:
        raise ValueError(f"{advice}, not {len(codes)} of shape {given}")
    sample = codes[np.random.default_rng(0).permutation(len(codes))[:MOST_CODES]]
    return jax.lax.stop_gradient(sample).astype(z.dtype)


@jax.jit
def support_of(codes: Float[Array, "n m"], period: Array | None = None) -> Support:
    # The barrier keeps XLA from folding the whole search into a constant, which is slow.
    codes, period = jax.lax.optimization_barrier(codes), jax.lax.stop_gradient(period)
    centre = codes.mean(axis=0)
    codes = codes - centre[None]
    places = rolled_up(codes, period)
    squares, order = squared_distances(places, places), jnp.arange(len(codes))
    earlier = jnp.where(order[None] < order[:, None], squares, jnp.inf).argmin(axis=1)
    # A code's copies are no more its neighbours than it is itself.
    rounding = 16 * jnp.finfo(codes.dtype).eps * jnp.sum(places**2, axis=1, keepdims=True)
    squares = jnp.where(squares <= rounding, jnp.inf, squares)
    nearest = jax.lax.top_k(-squares, min(NEIGHBOURS, len(codes) - 1))[1]
    near = jnp.take_along_axis(squares, nearest, axis=1)
    radii = jnp.max(near, axis=1, where=jnp.isfinite(near), initial=0)
    radii = jnp.minimum(radii, WIDEST**2 * jnp.median(radii[nearest], axis=1))
    links = jnp.column_stack([nearest, earlier])
    return Support(centre, codes, links, radii, _remoteness(squares, radii), period)


def squared_distances(zs: Array, codes: Array) -> Array:
    return jnp.sum(zs**2, axis=1)[:, None] + jnp.sum(codes**2, axis=1)[None] - 2 * zs @ codes.T


def _remoteness(squares: Array, squared_radii: Array) -> Array:
    return -jax.nn.logsumexp(squares * (-2 / squared_radii)[None], axis=1)
