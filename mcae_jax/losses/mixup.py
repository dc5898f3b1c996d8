"""Points between and just beyond pairs of latent points."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from mcae_jax.core.maths.sharding import replicated

MIXUP_ETA = 0.2


class Pairs(NamedTuple):
    first: Int[Array, " points"]
    second: Int[Array, " points"]
    share: Float[Array, "points 1"]

    @property
    def nearer(self) -> Int[Array, " points"]:
        return jnp.where(self.share[:, 0] >= 0.5, self.first, self.second)

    def mix(self, rows: Float[Array, "batch m"]) -> Float[Array, "points m"]:
        rows = replicated(rows)
        return self.share * rows[self.first] + (1 - self.share) * rows[self.second]


def draw_pairs(zs: Float[Array, "batch m"], key: Array, eta: float, points: int | None) -> Pairs:
    """For δ z₁ + (1 − δ) z₂ with δ uniform on [−η, 1 + η], pairing the batch with a permutation."""
    if points is not None and points < 1:
        raise ValueError(f"points must be at least 1, or None for the whole batch, not {points}")
    first_key, second_key, share_key = jax.random.split(key, 3)
    first = jax.random.permutation(first_key, len(zs))[:points]
    second = jax.random.permutation(second_key, len(zs))[:points]
    share = jax.random.uniform(share_key, (len(first), 1), zs.dtype, -eta, 1 + eta)
    return Pairs(first, second, share)
