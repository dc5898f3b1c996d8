"""What every stage offers. docs/developing.md has the recipe for a new one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mcae_jax.denoiser.assessment.cross_validation import CrossValidation
from mcae_jax.denoiser.assessment.risk import FoldDenoiser, Risk
from mcae_jax.denoiser.stages.training import Trainer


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
    def fit(
        cls, data: CrossValidation, earlier: Sequence["StageFit"], trainer: Trainer
    ) -> "StageFit | None":
        """Learns on each fold. None if the stage does not suit these rows."""

    @abstractmethod
    def predict(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        """Complete rows, denoised. `estimate` is the stage before's, if this one refines it."""


@dataclass(frozen=True)
class StageFit:
    """What a stage reports from the folds.

    Attributes:
        finish: makes the stage for new rows. It is called only for a stage that is needed.
        risk_without_curvature: for a stage that has the penalty.
        local_dimension: in how many directions the stage follows rows of the first fold.
    """

    predict_held_out: FoldDenoiser
    risk: Risk
    finish: Callable[[], Stage]
    risk_without_curvature: Risk | None = None
    local_dimension: Callable[[np.ndarray], int] | None = None
