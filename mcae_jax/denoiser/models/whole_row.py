"""A network on all the principal axes, which learns for each row how to shrink them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcae_jax.arrays.rows import in_blocks
from mcae_jax.denoiser.models.cross_validation import CrossValidation
from mcae_jax.denoiser.models.stage import Fits, Stage, StageFit
from mcae_jax.denoiser.models.training import (
    RECORRUPTION,
    FoldProblem,
    Hyperparameters,
    Trainer,
    fold_data,
    held_out_error,
)
from mcae_jax.losses.self_supervised import recorruption_loss
from mcae_jax.networks.dense import correction, init_correction
from mcae_jax.noise.axes import LARGE_SAMPLE, Axes

STEPS = 2400
# As a share of the linear model's error. It comes to about 0.01 dB.
TOLERANCE = 2e-3


class Gating(NamedTuple):
    # Gates learn faster than shifts and overfit sooner, so they are slowed down.
    rate: float = 0.3
    # Axes that are mostly noise enter faintly, or the network would know a row by its noise.
    least_emphasis: float = 0.05


@dataclass(frozen=True)
class WholeRow(Stage):
    """One network per fold, each on that fold's axes. Together they are an ensemble."""

    key, title = "whole_row", "whole-row network"

    params: list[Any]
    axes: list[Axes]
    gating: Gating

    @classmethod
    def fit(cls, data: CrossValidation, earlier: Fits, trainer: Trainer) -> StageFit | None:
        if not data.settings.noisy:
            return None
        size, problems = len(data.axes.gains), []
        for fold, (axes, held) in enumerate(zip(data.fold_axes, data.held_out, strict=True)):
            width = 128 if size <= 64 else 256
            params = init_correction(size, width, 2 * size, trainer.seed_for(fold))
            arrays = fold_data(axes, data.rows[~held], data.rows[held], noisy=True)
            problems.append(FoldProblem(params, arrays, int(np.sum(~held))))
        hyperparameters = Hyperparameters(
            batch_size=64,
            learning_rate=2e-3,
            weight_decay=0.6 if len(data.rows) < 2 * LARGE_SAMPLE else 0.1,
            report_every=200,
        )
        tolerance = TOLERANCE * len(data.rows) * data.axes.gains.sum()
        best, _ = trainer.train(_Objective(), problems, hyperparameters, STEPS, tolerance=tolerance)
        stage = cls(best, data.fold_axes, Gating())
        risk = data.risk(stage.predict_fold)
        return StageFit(stage.predict_fold, risk, lambda: stage, stage.local_dimension)

    def predict(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        return np.mean([self.predict_fold(fold, rows) for fold in range(len(self.axes))], axis=0)

    def predict_fold(self, fold: int, rows: np.ndarray) -> np.ndarray:
        axes = self.axes[fold]
        on_device = jax.device_put((self.params[fold], axes.bare(), self.gating))
        return axes.rows(in_blocks(partial(_clean_precisely, *on_device), axes.coefficients(rows)))

    def local_dimension(self, rows: np.ndarray) -> int:
        """Enough for three rows in four: in how many directions the first network follows them.

        A denoiser's Jacobian is near 1 along the manifold and near 0 across it.
        """
        differentiate = partial(_jacobians, self.params[0], self.axes[0].bare(), self.gating)
        jacobians = in_blocks(differentiate, self.axes[0].coefficients(rows), 16)
        responses = np.linalg.eigvalsh(jacobians + jacobians.swapaxes(1, 2)) / 2
        return int(np.quantile(np.sum(responses > 0.5, axis=1), 0.75))


def _clean_coefficients(params: Any, axes: Axes, gating: Gating, coefficients: Array) -> Array:
    used, spread = axes.variances > 0, jnp.sqrt(jnp.maximum(axes.variances, 1))
    emphasis = jnp.maximum(axes.gains, gating.least_emphasis) * spread
    emphasis *= used / jnp.sqrt(jnp.mean(emphasis**2, where=used))
    standard = coefficients / spread
    shift, gate = jnp.split(correction(params, standard * emphasis), 2, axis=-1)
    return (coefficients * axes.gains + shift + gating.rate * gate * standard) * used


@jax.jit
def _clean_precisely(params: Any, axes: Axes, gating: Gating, coefficients: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return _clean_coefficients(params, axes, gating, coefficients)


_jacobians = jax.jit(jax.vmap(jax.jacfwd(_clean_coefficients, argnums=3), (None, None, None, 0)))


@dataclass(frozen=True)
class _Objective:
    def loss(self, params: Any, batch: Array, data: dict, key: Array) -> Array:
        clean, level = partial(_clean_coefficients, params, data["axes"], Gating()), data["level"]
        return recorruption_loss(clean, jnp.asarray, batch, key, noise=level, strength=RECORRUPTION)

    def score(self, params: Any, data: dict) -> Array:
        return held_out_error(partial(_clean_coefficients, params, data["axes"], Gating()), data)
