"""What every stage offers, the linear one that is the fallback, and their blend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from mcae_jax.denoiser.inference.risk import Risk, best_blend
from mcae_jax.denoiser.models.cross_validation import CrossValidation, FoldDenoiser
from mcae_jax.denoiser.models.training import Trainer
from mcae_jax.noise.axes import Axes

Structure = Literal["noise", "linear", "unsure", "curved", "clean"]

# In dB. A smaller gain is not worth leaving the linear model for.
SMALLEST_GAIN = 0.05
# The t statistics of a sure and a possible gain. The blend was chosen on the same rows.
T_SURE, T_POSSIBLE = 2.5, 0.5
# A lower ratio of signal to noise counts as none.
LEAST_SNR = 0.02


@dataclass(frozen=True)
class Stage(ABC):
    """A fitted denoiser. Its fields are what is saved, so they hold all that `predict` uses.

    Attributes:
        key: its name in a saved model.
        title: its name in the summary and on the progress bar.
        refines: whether it corrects the estimate of the stage before it.
        stands_alone: whether it is used by itself, unless a blend is clearly better.
    """

    key: ClassVar[str]
    title: ClassVar[str]
    refines: ClassVar[bool] = False
    stands_alone: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, data: CrossValidation, earlier: "Fits", trainer: Trainer) -> "StageFit | None":
        """Learns on each fold. None if the stage does not suit these rows."""

    @abstractmethod
    def predict(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """Complete rows, denoised. `estimate` is the stage before's, if this one refines it."""


@dataclass(frozen=True)
class StageFit:
    """What a stage reports from the folds.

    Attributes:
        finish: makes the stage for new rows. It is called only for a stage that is needed.
        local_dimension: in how many directions the stage follows rows of the first fold.
    """

    predict_held_out: FoldDenoiser
    risk: Risk
    finish: Callable[[], Stage]
    local_dimension: Callable[[np.ndarray], int] | None = None


Fits = Mapping[type[Stage], StageFit]


@dataclass(frozen=True)
class Linear(Stage):
    key, title = "linear", "linear shrinkage"

    axes: Axes

    @classmethod
    def fit(cls, data: CrossValidation, earlier: Fits, trainer: Trainer) -> StageFit:
        def predict_held_out(fold: int, rows: np.ndarray) -> np.ndarray:
            return data.fold_axes[fold].shrink(rows)

        return StageFit(predict_held_out, data.risk(predict_held_out), lambda: cls(data.axes))

    def predict(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        return self.axes.shrink(rows)


class Blend(NamedTuple):
    weights: dict[type[Stage], float]
    risk: Risk
    structure: Structure

    @property
    def is_linear(self) -> bool:
        return self.structure in ("linear", "noise")


def choose_blend(data: CrossValidation, risks: Mapping[type[Stage], Risk]) -> Blend:
    """The first stage, which is the linear one, unless the held-out rows support more."""
    (first, linear), *_ = risks.items()
    shares, blended = best_blend(list(risks.values()))
    weights = dict(zip(risks, shares.tolist(), strict=True))
    for kind, risk in risks.items():
        as_good = risk.mean < linear.mean and not data.improvement(blended, risk).is_clear
        # Clean rows would be best left as they are, but are asked to go to the manifold.
        if kind.stands_alone and (as_good or not data.settings.noisy):
            weights, blended = {kind: 1.0}, risk
    blend = Blend(weights, blended, _structure(data, blended, linear))
    return blend._replace(weights={first: 1.0}, risk=linear) if blend.is_linear else blend


def _structure(data: CrossValidation, ours: Risk, linear: Risk) -> Structure:
    if not data.settings.noisy:
        return "clean"
    improvement, standard_error = data.improvement(ours, linear)
    # The floor keeps a tiny improvement from looking large where there is almost no signal.
    gains = 10 * np.log10(1 + max(improvement, 0) / max(data.error(ours), 1)) > SMALLEST_GAIN
    if gains and improvement > T_SURE * standard_error:
        return "curved"
    if np.sum(data.axes.gains * data.axes.variances) < LEAST_SNR * data.rows.shape[1]:
        return "noise"
    return "unsure" if gains and improvement > T_POSSIBLE * standard_error else "linear"
