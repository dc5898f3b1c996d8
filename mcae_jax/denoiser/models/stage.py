"""What every stage offers. docs/developing.md has the recipe for a new one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mcae_jax.denoiser.inference.risk import Risk
from mcae_jax.denoiser.models.cross_validation import CrossValidation, FoldDenoiser
from mcae_jax.denoiser.models.training import Trainer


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
