"""Shrinkage along the principal axes: the Wiener filter, and the fallback."""

from dataclasses import dataclass

import numpy as np

from mcae_jax.denoiser.models.cross_validation import CrossValidation
from mcae_jax.denoiser.models.stage import Fits, Stage, StageFit
from mcae_jax.denoiser.models.training import Trainer
from mcae_jax.noise.axes import Axes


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
