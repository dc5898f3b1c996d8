"""What the manifold is trained and scored by."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.denoiser.models.manifold.autoencoder import Manifold
from mcae_jax.denoiser.models.training import held_out_error
from mcae_jax.losses.lazy import when
from mcae_jax.objective.loss import CORRUPTION, Objective


@dataclass(frozen=True)
class MinimumCurvature:
    """The objective, with a pull to a chart. `data["start"]` is the untrained manifold."""

    points: int

    def loss(self, params: Any, batch: tuple[Array, Array], data: dict, key: Array) -> Array:
        manifold: Manifold = data["start"]._replace(params=params)
        rows, chart = batch
        squared_radius = jnp.sum(manifold.axes.variances * manifold.axes.gains)

        def with_flat_slots(z: Array) -> Array:
            # Unused coordinates become a flat factor, which has full rank and adds no curvature.
            return jnp.append(manifold.decode(z), z * (1 - manifold.active) * manifold.scale)

        def strays() -> Array:
            return reconstruction_loss(manifold.encode(rows) * manifold.scale, chart)

        objective = Objective(
            corruption=CORRUPTION * data["level"] * data["corrupt"],
            weight=data["alpha"] * squared_radius,
            variance=manifold.axes.variances.sum(),
            points=self.points,
        )
        loss, _ = objective(
            manifold.encode, manifold.decode, rows, key, step=data["step"], measured=with_flat_slots
        )
        return (loss + when(data["guide"] > 0, strays)) / manifold.scale**2

    def score(self, params: Any, data: dict) -> Array:
        manifold = data["start"]._replace(params=params)
        return held_out_error(lambda row: manifold.decode(manifold.encode(row)), data)
