"""A run of `mcae train`: its config, and the trained model in its folder."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from mcae_jax.arrays.devices import Dtype
from mcae_jax.errors import MOST_LATENT_DIMENSIONS, MOST_LAYERS, MOST_STEPS, MOST_UNITS, check_limit
from mcae_jax.geometry.estimate import ITERATIONS, Estimator, Inverse, Method
from mcae_jax.losses.curvature import MIXUP_ETA
from mcae_jax.networks.convolutional import ConvDecoder, ConvEncoder, check_image_shape
from mcae_jax.networks.dense import MLP, Activation, Autoencoder, Output, narrowed
from mcae_jax.objective.loss import EVERY
from mcae_jax.settings import DataSettings, Section, Seed, Units, validated
from mcae_jax.storage.checkpoints import Folder
from mcae_jax.storage.run_folder import describing
from mcae_jax.training.saving import restore_state
from mcae_jax.training.settings import TrainSettings
from mcae_jax.training.state import TrainState, init_state

KIND = "MCAE run"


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


class Model(NamedTuple):
    """Pure functions of one sample and of one latent point."""

    encode: Callable[[Array], Array]
    decode: Callable[[Array], Array]


def initial_state(settings: RunSettings, network: Autoencoder, centre: ArrayLike = 0) -> TrainState:
    optimizer = settings.train.optimizer(rows=1)  # Its state does not depend on their number.
    return seeded_state(network, optimizer, jax.random.key(settings.seed), centre)


@partial(jax.jit, static_argnames=("network", "optimizer"))
def seeded_state(
    network: Autoencoder, optimizer: optax.GradientTransformation, key: Array, centre: ArrayLike
) -> TrainState:
    init_key, train_key = jax.random.split(key)
    return init_state(network.init(init_key, centre), optimizer, train_key)


def load_run(folder: Folder) -> Model:
    """The `encode` and `decode` that `mcae train` left in `folder`. Use `jax.vmap` for batches."""
    with describing(Path(folder), KIND) as description:
        settings = validated(RunSettings, description["config"])
        network = settings.model.build(tuple(description["sample_shape"]))
    params = restore_state(folder, jax.eval_shape(lambda: initial_state(settings, network))).params

    def encode(x: Array) -> Array:
        # Bytes are pixels, as they are in a data file.
        x = jnp.asarray(x)
        return network.encode(params, x / 255 if x.dtype == jnp.uint8 else x)

    return Model(encode, partial(network.decode, params))
