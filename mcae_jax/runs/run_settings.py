"""The config of `mcae train`."""

from typing import Any, Literal, Self

import flax.linen as nn
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from mcae_jax.core.config.schema import Section, Seed, Units
from mcae_jax.core.data.data_settings import DataSettings
from mcae_jax.core.limits import (
    MOST_LATENT_DIMENSIONS,
    MOST_LAYERS,
    MOST_STEPS,
    MOST_UNITS,
    check_limit,
)
from mcae_jax.core.maths.precision import Dtype
from mcae_jax.core.training.train_settings import TrainSettings
from mcae_jax.geometry.estimate import ITERATIONS, Estimator, Inverse, Method
from mcae_jax.losses.mixup import MIXUP_ETA
from mcae_jax.networks.convolutional import ConvDecoder, ConvEncoder, check_image_shape
from mcae_jax.networks.dense import MLP, Activation, Autoencoder, Output, narrowed
from mcae_jax.objective.loss import EVERY


class ModelSettings(Section):
    latent_dim: int = Field(gt=0, le=MOST_LATENT_DIMENSIONS)
    network: Literal["dense", "convolutional"] = "dense"
    hidden: tuple[Units, ...] = Field(default=(512, 512), max_length=MOST_LAYERS)
    width: float = Field(default=1.0, gt=0, le=100)
    activation: Activation = "elu"
    output: Output = "linear"
    centred: bool = False

    @model_validator(mode="after")
    def _width_keeps_the_limit(self) -> Self:
        units = narrowed(max(self.hidden, default=1), self.width)
        check_limit("hidden times width gives a layer of {} units", units, MOST_UNITS)
        return self

    def build(self, shape: tuple[int, ...], variational: bool = False) -> Autoencoder:
        """A variational encoder also gives a log variance for each latent dimension."""
        codes = self.latent_dim * (1 + variational)
        encoder: nn.Module
        decoder: nn.Module
        if self.network == "dense":
            hidden = tuple(narrowed(units, self.width) for units in self.hidden)
            encoder = MLP(hidden, (codes,), self.activation)
            decoder = MLP(hidden[::-1], shape, self.activation, self.output)
        else:
            check_image_shape(shape)
            encoder = ConvEncoder(codes, self.width, self.activation)
            decoder = ConvDecoder(shape[-1], self.width, self.activation, self.output)
        restores = self.centred and self.output == "linear"
        return Autoencoder(encoder, decoder, shape, self.latent_dim, self.centred, restores)


class TrainedModel(ModelSettings):
    dtype: Dtype = "float32"


class CurvatureSettings(Section):
    alpha: NonNegativeFloat | Literal["auto"] = "auto"
    noise: NonNegativeFloat | Literal["auto"] = 0.0
    points: PositiveInt | None = None
    every: int = Field(default=1, gt=0, le=MOST_STEPS)
    eta: NonNegativeFloat = MIXUP_ETA
    scale: NonNegativeFloat | None = None
    method: Literal[Method, "encoder"] = "fast"
    inverse: Inverse = "direct"
    iterations: PositiveInt = ITERATIONS

    @model_validator(mode="before")
    @classmethod
    def _auto_brings_its_recipe(cls, given: Any) -> Any:
        """A given α is one for the paper's Eq. 6, on the rows as they are and at every step."""
        is_auto = isinstance(given, dict) and given.get("alpha", "auto") == "auto"
        return {"noise": "auto", "every": EVERY} | given if is_auto else given

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.method == "encoder":
            Estimator("fast", self.inverse, self.iterations, self.scale, encode=lambda x: x)
        else:
            Estimator(self.method, self.inverse, self.iterations, self.scale)
        return self


class RunSettings(Section):
    data: DataSettings
    model: TrainedModel
    curvature: CurvatureSettings = CurvatureSettings()
    train: TrainSettings = TrainSettings()
    compare: bool = False
    seed: Seed = 0
