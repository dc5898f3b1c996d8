"""What an objective does to a batch of standard rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mcae_jax.core.maths.sharding import rows_like


class Subspace(NamedTuple):
    """Where the signal lies. Columns that are not `noisy` pass through."""

    unit: Any
    axes: Any
    gains: Any
    noisy: Any

    def __call__(self, rows: Any) -> Any:
        projected = (rows / self.unit[None] @ self.axes * self.gains[None]) @ self.axes.T
        return rows + self.noisy[None] * (projected * self.unit[None] - rows)


class Chart(NamedTuple):
    """Points of a smooth manifold through the rows, as coordinates along `axes`, and their codes.

    Attributes:
        pull: the weight of the encoder's distance from the codes, over the rows' variance.
        share: of a batch's rows, how many make way for such points.
        scatter: a square root of the covariance with which held-out rows miss the manifold.
    """

    axes: Any
    points: Any
    codes: Any
    pull: Any
    share: Any = None
    scatter: Any = None

    def mixed_with(self, rows: Array, key: Array) -> tuple[Array, Array]:
        """The batch with its virtual rows, and fresh scatter for its inputs."""
        # One draw serves all, and the product with `scatter` makes it nearly Gaussian.
        draws = jax.random.uniform(key, (len(rows), 2 + 2 * len(self.scatter)), rows.dtype)
        ids = (draws[:, 1] * len(self.points)).astype(int).clip(max=len(self.points) - 1)
        points, draws = rows_like(self.points[ids], rows), rows_like(draws, rows)
        own, fresh = (12**0.5 * (x - 0.5) @ self.scatter for x in jnp.split(draws[:, 2:], 2, 1))
        virtual = (points + own) @ self.axes.T
        return jnp.where(draws[:, :1] < self.share, virtual, rows), fresh @ self.axes.T

    def codes_of(self, rows: Array) -> Array:
        """Those of the nearest points."""
        nearness = 2 * rows @ self.axes @ self.points.T - jnp.sum(self.points**2, axis=1)[None]
        # A product, because explicit meshes cannot look up a table by sharded indices.
        return jax.nn.one_hot(nearness.argmax(axis=1), len(self.codes)) @ self.codes
