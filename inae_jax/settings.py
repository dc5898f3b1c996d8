"""The settings of a stack of layers: the `model` section of a config, and `InAE`'s arguments."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from inae_jax.graph.neighbours import Weights
from mcae_jax.arrays.devices import Dtype
from mcae_jax.errors import MOST_COPIES, MOST_LAYERS
from mcae_jax.settings import Section, Seed, Units, validated

Method = Literal["inae", "ae", "dae", "cae", "rbm"]
Form = Literal["solve", "penalty"]
GraphKind = Literal["principal", "knn", "adaptive"]
Schedule = Literal["constant", "cosine"]
Corruption = Literal["masking", "gaussian"]
Reconstruction = Literal["auto", "squared", "cross_entropy"]

DEFAULT_ALPHA = {"solve": 2.0, "penalty": 0.3}
WHITENED_ALPHA = 4.0
DEFAULT_K = {"principal": 5, "knn": 5, "adaptive": 30}
MIN_STEPS_PER_ROUND, MIN_WHITENED_STEPS = 700, 400
EPOCHS_PER_ROUND = 10
TUNED = {"ae": "rounds", "rbm": "rounds", "dae": "noise", "cae": "contraction", "inae": "alpha"}


class StackSettings(Section):
    method: Method = "inae"
    hidden: tuple[Units, ...] = Field(default=(256,), min_length=1, max_length=MOST_LAYERS)
    inner: Units | None = 256
    components: Units | None = 100
    alpha: NonNegativeFloat | None = None
    tau: NonNegativeFloat = 30.0
    rounds: NonNegativeInt = 3
    form: Form = "solve"
    keep_variance: bool = True
    graph: GraphKind = "principal"
    k: PositiveInt | None = None
    weights: Weights = "gaussian"
    sigma: PositiveFloat | Literal["median"] | None = None
    rebuild_graph: bool = False
    corruption: Corruption = "masking"
    noise: NonNegativeFloat = 0.4
    copies: PositiveInt | None = Field(default=None, le=MOST_COPIES)
    average_copies: bool = True
    reconstruction: Reconstruction = "auto"
    contraction: NonNegativeFloat = 0.1
    steps_per_round: PositiveInt | None = None
    batch_size: PositiveInt = 100
    learning_rate: PositiveFloat = 6e-3
    schedule: Schedule = "cosine"
    dtype: Dtype = "float32"

    @model_validator(mode="after")
    def _masking_leaves_something(self) -> Self:
        if self.corruption == "masking" and self.noise >= 1:
            raise ValueError(f"noise is the share of inputs masked, so below 1, not {self.noise}")
        return self

    @model_validator(mode="after")
    def _sigma_is_a_gaussians(self) -> Self:
        if self.sigma is not None and self.weights != "gaussian":
            raise ValueError(f"sigma goes with Gaussian weights, not with {self.weights} ones")
        return self

    def structure(self) -> Self:
        """The settings that decide what is compiled; the others are left at their defaults."""
        kept = "method", "form", "corruption", "copies", "average_copies", "reconstruction", "dtype"
        return type(self)(**self.model_dump(include=set(kept)))

    def inner_width(self) -> int | None:
        """The baselines are the paper's, with one layer."""
        return self.inner if self.method == "inae" else None

    def whitens(self) -> bool:
        return self.components is not None and self.form == "solve" and self.keep_variance

    def diffusion_weight(self) -> float:
        usual = WHITENED_ALPHA if self.whitens() else DEFAULT_ALPHA[self.form]
        return usual if self.alpha is None else self.alpha

    def neighbours(self, rows: int) -> int:
        return self.k or min(DEFAULT_K[self.graph], rows - 1)

    def round_steps(self, rows: int) -> int:
        least = MIN_WHITENED_STEPS if self.whitens() else MIN_STEPS_PER_ROUND
        return self.steps_per_round or max(least, EPOCHS_PER_ROUND * rows // self.batch_size)


class ModelConfig(Section):
    """What a saved model and a training run have in common."""

    model: StackSettings = StackSettings()
    seed: Seed = 0


def settings_of(
    method: str, model: StackSettings, coefficient: float | None, options: dict[str, Any]
) -> StackSettings:
    changes = options | {"method": method, TUNED[method]: coefficient}
    return validated(StackSettings, model.model_dump() | changes)
