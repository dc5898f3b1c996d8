"""The config of `mcae train`."""

from typing import Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from mcae_jax.core.config import Section, Seed
from mcae_jax.core.data.settings import DataSettings
from mcae_jax.core.networks import Activation, Autoencoder, Output, fully_connected
from mcae_jax.core.training.settings import TrainSettings
from mcae_jax.geometry.estimate import NEWTON_SCHULZ_ITERATIONS, Inverse, Method
from mcae_jax.losses.mixup import MIXUP_ETA


class ModelSettings(Section):
    latent_dim: PositiveInt
    hidden: tuple[PositiveInt, ...] = (512, 512)
    activation: Activation = "elu"
    output: Output = "linear"

    def build(self, shape: tuple[int, ...]) -> Autoencoder:
        return fully_connected(shape, self.latent_dim, self.hidden, self.activation, self.output)


class CurvatureSettings(Section):
    alpha: NonNegativeFloat
    points: PositiveInt | None = None
    eta: NonNegativeFloat = MIXUP_ETA
    method: Method = "fast"
    inverse: Inverse = "direct"
    iterations: PositiveInt = NEWTON_SCHULZ_ITERATIONS

    @model_validator(mode="after")
    def _inverse_needs_paper(self) -> Self:
        if self.method == "fast" and self.inverse != "direct":
            raise ValueError("inverse=newton_schulz needs curvature.method=paper")
        return self


class RunSettings(Section):
    data: DataSettings
    model: ModelSettings
    curvature: CurvatureSettings
    train: TrainSettings = TrainSettings()
    compare: bool = False
    seed: Seed = 0
