"""A network on all the principal axes, which learns for each row how to shrink them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcae_jax.core.arrays.blocks import in_blocks
from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.denoiser.layers import correction, init_correction
from mcae_jax.denoiser.linear import Axes
from mcae_jax.denoiser.risk import recorrupted, stein_score
from mcae_jax.denoiser.study import Study
from mcae_jax.denoiser.training import Schedule, Task, Trainer, fold_data

STEPS = 2400
# As a share of the linear model's error. It comes to about 0.01 dB.
TOLERANCE = 2e-3
# From this many rows on, less weight decay is needed.
MANY_ROWS = 8000
# Gates learn faster than shifts and overfit sooner, so they are slowed down.
GATE_RATE = 0.3


class WholeRow(NamedTuple):
    """One network per fold, each on that fold's axes. Together they are an ensemble."""

    params: list[Any]
    axes: list[Axes]

    def clean_held_out(self, fold: int, rows: np.ndarray) -> np.ndarray:
        axes = self.axes[fold]
        clean = partial(_clean_precisely, self.params[fold], axes.bare())
        return axes.rows(in_blocks(clean, axes.coefficients(rows)))

    def clean(self, rows: np.ndarray) -> np.ndarray:
        return np.mean([self.clean_held_out(fold, rows) for fold in range(len(self.axes))], axis=0)

    def local_dimension(self, rows: np.ndarray) -> int:
        """Enough for three rows in four: in how many directions the first network follows them.

        A denoiser's Jacobian is near 1 along the manifold and near 0 across it.
        """
        jacobians = in_blocks(
            partial(_jacobians, self.params[0], self.axes[0].bare()),
            self.axes[0].coefficients(rows),
            16,
        )
        responses = np.linalg.eigvalsh(jacobians + jacobians.swapaxes(1, 2)) / 2
        return int(np.quantile(np.sum(responses > 0.5, axis=1), 0.75))


def fit_whole_row(trainer: Trainer, study: Study) -> WholeRow:
    size, tasks = len(study.axes.gains), []
    for fold, (axes, held) in enumerate(zip(study.fold_axes, study.held_out, strict=True)):
        params = init_correction(size, 128 if size <= 64 else 256, 2 * size, trainer.seed ^ fold)
        data = fold_data(axes, study.rows[~held], study.rows[held], noisy=True)
        tasks.append(Task(params, data, int(np.sum(~held))))
    schedule = Schedule(128, 2e-3, 0.6 if len(study.rows) < MANY_ROWS else 0.1, 200)
    tolerance = TOLERANCE * len(study.rows) * study.axes.gains.sum()
    best = trainer.train(_Objective(), tasks, schedule, STEPS, tolerance=tolerance)
    return WholeRow(best.params, study.fold_axes)


def _clean_coefficients(params: Any, axes: Axes, coefficients: Array) -> Array:
    used, spread = axes.variances > 0, jnp.sqrt(jnp.maximum(axes.variances, 1))
    # Axes that are mostly noise enter faintly, or the network would know a row by its noise.
    emphasis = jnp.maximum(axes.gains, 0.05) * spread
    emphasis *= used / jnp.sqrt(jnp.mean(emphasis**2, where=used))
    standard = coefficients / spread
    shift, gate = jnp.split(correction(params, standard * emphasis), 2, axis=-1)
    return (coefficients * axes.gains + shift + GATE_RATE * gate * standard) * used


@jax.jit
def _clean_precisely(params: Any, axes: Axes, coefficients: Array) -> Array:
    with jax.default_matmul_precision("highest"):
        return _clean_coefficients(params, axes, coefficients)


_jacobians = jax.jit(jax.vmap(jax.jacfwd(_clean_coefficients, argnums=2), (None, None, 0)))


@dataclass(frozen=True)
class _Objective:
    def loss(self, params: Any, batch: Array, data: dict, key: Array) -> Array:
        fed, target = recorrupted(batch, data["level"], key)
        return reconstruction_loss(_clean_coefficients(params, data["axes"], fed), target)

    def score(self, params: Any, data: dict) -> Array:
        return stein_score(partial(_clean_coefficients, params, data["axes"]), data)
