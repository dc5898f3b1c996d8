"""What the manifold is trained and scored by."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mcae_jax.core.maths.objective import compose, reconstruction_loss
from mcae_jax.denoiser.assessment.risk import recorrupted, stein_score
from mcae_jax.denoiser.stages.manifold.autoencoder import Manifold
from mcae_jax.losses.curvature import curvature_loss
from mcae_jax.losses.lazy import lazy_penalty

# The penalty is most of a step's cost, and steers as well at every fourth step.
PENALTY_EVERY = 4


@dataclass(frozen=True)
class MinimumCurvature:
    """Eq. 6 of the paper, with a pull to a chart. `data["start"]` is the untrained manifold."""

    points: int

    def loss(self, params: Any, batch: tuple[Array, Array], data: dict, key: Array) -> Array:
        manifold: Manifold = data["start"]._replace(params=params)
        (rows, chart), (noise_key, key) = batch, jax.random.split(key)
        level = data["level"] * data["recorrupt"]
        fed, target = recorrupted(rows, level, data["normals"], noise_key)
        zs = manifold.encode(fed)
        squared_radius = jnp.sum(manifold.axes.variances * manifold.axes.gains)

        def with_flat_slots(z: Array) -> Array:
            # Unused coordinates become a flat factor, which has full rank and adds no curvature.
            return jnp.append(manifold.decode(z), z * (1 - manifold.active) * manifold.scale)

        def strays(key: Array) -> Array:
            return reconstruction_loss(zs * manifold.scale, chart)

        def bends(key: Array) -> Array:
            penalty = partial(curvature_loss, with_flat_slots, zs, key, points=self.points)
            never_at_zero = jnp.where(data["alpha"] > 0, data["step"], 1)
            return lazy_penalty(penalty, never_at_zero, every=PENALTY_EVERY)

        loss = compose(
            {
                "fit": (1.0, lambda key: reconstruction_loss(manifold.decode(zs), target)),
                "chart": (data["guide"], strays),
                "bend": (data["alpha"] * squared_radius, bends),
            }
        )
        return loss(key)[0] / manifold.scale**2

    def score(self, params: Any, data: dict) -> Array:
        manifold = data["start"]._replace(params=params)
        return stein_score(lambda rows: manifold.decode(manifold.encode(rows)), data)
