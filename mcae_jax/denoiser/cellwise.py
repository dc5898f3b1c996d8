"""One small network, shared by all cells, that corrects each from the columns most like its own.

It finds what a convolution would in an image or a spectrum, without being told the layout, and
learns from every cell where the other stages learn from every row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mcae_jax.core.arrays.blocks import in_blocks
from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.denoiser.layers import correction, init_correction
from mcae_jax.denoiser.likeness import RING_ENDS, Likeness, describe_cells, find_likeness
from mcae_jax.denoiser.risk import RECORRUPTION, Trial
from mcae_jax.denoiser.study import Study
from mcae_jax.denoiser.training import Schedule, Task, Trainer, padded, repeated
from mcae_jax.denoiser.whole_row import WholeRow

FEWEST_CELLS = 10_000
CELLS_PER_FOLD = 340_000
MOST_COPIES = 8
SCORED_CELLS = 2**17
ROWS_AT_ONCE = 32
WIDTH = 32
STEPS = 4000
# Per cell, in units of the noise's variance. It comes to about 0.01 dB.
TOLERANCE = 3e-4


class Cellwise(NamedTuple):
    """One network per fold. Together they are an ensemble."""

    params: list[Any]
    likeness: Likeness

    def correct(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        def correct_block(rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
            cells = describe_cells(self.likeness, rows, estimate)
            return estimate + np.mean([_changes(params, cells) for params in self.params], axis=0)

        return _in_pairs(correct_block, rows, estimate)


def has_enough_cells(rows: np.ndarray) -> bool:
    return rows.shape[1] > RING_ENDS[-1] and rows.size >= FEWEST_CELLS


def fit_cellwise(trainer: Trainer, study: Study, first: WholeRow) -> tuple[Cellwise, Trial]:
    """Learns what `first` gets wrong on rows that it has not seen."""
    # Neighbours found on the held-out rows too would be those whose noise happens to agree.
    alike = [find_likeness(study.rows[~held], study.limits) for held in study.held_out]
    cells = [_examples(study, first, fold, likeness) for fold, likeness in enumerate(alike)]
    tasks = []
    for fold, held in enumerate(cells):
        train = np.concatenate(cells[:fold] + cells[fold + 1 :])
        params = init_correction(held.shape[1] - 1, WIDTH, 1, trainer.seed ^ fold)
        data = {"train": padded(train), "held": repeated(held, SCORED_CELLS)}
        tasks.append(Task(params, data, len(train)))
    schedule, tolerance = Schedule(1024, 7e-3, 0.05, 400), TOLERANCE * sum(map(len, cells))
    members = trainer.train(_Objective(), tasks, schedule, STEPS, tolerance=tolerance).params

    def clean_held_out(fold: int, rows: np.ndarray) -> np.ndarray:
        own = Cellwise([members[fold]], alike[fold])
        return own.correct(rows, first.clean_held_out(fold, rows))

    likeness = find_likeness(study.rows, study.limits)
    return Cellwise(members, likeness), study.jury.trial(clean_held_out)


def _examples(study: Study, first: WholeRow, fold: int, likeness: Likeness) -> np.ndarray:
    """Recorrupted held-out cells, each as its features and then the correction to aim at."""
    random = np.random.default_rng([study.settings.seed, fold])
    held = random.permutation(np.flatnonzero(study.held_out[fold]))
    ids = np.resize(held, min(CELLS_PER_FOLD // study.rows.shape[1], MOST_COPIES * len(held)))
    fresh = random.normal(size=(len(ids), study.rows.shape[1]))
    fed = study.rows[ids] + RECORRUPTION * fresh
    estimate = first.clean_held_out(fold, fed)
    features = _in_pairs(partial(describe_cells, likeness), fed, estimate)
    target = study.rows[ids] - fresh / RECORRUPTION - estimate
    return np.dstack([features, target.astype(np.float32)])[study.measured[ids]]


def _in_pairs(function: Callable[..., Any], rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    both = np.stack([rows, estimate], axis=1, dtype=np.float32)
    return in_blocks(lambda block: function(block[:, 0], block[:, 1]), both, ROWS_AT_ONCE)


@jax.jit
def _changes(params: Any, cells: Array) -> Array:
    return correction(params, cells.reshape(-1, cells.shape[-1])).reshape(cells.shape[:-1])


@dataclass(frozen=True)
class _Objective:
    def loss(self, params: Any, batch: Array, data: dict, key: Array) -> Array:
        return reconstruction_loss(correction(params, batch[:, :-1]), batch[:, -1:])

    def score(self, params: Any, data: dict) -> Array:
        cells, weights = data["held"]
        change = correction(params, cells[:, :-1])[:, 0]
        return weights @ (change * (change - 2 * cells[:, -1]))
