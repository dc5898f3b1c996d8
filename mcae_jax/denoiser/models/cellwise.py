"""One small network, shared by all cells, that corrects each from the columns most like its own.

It finds what a convolution would in an image or a spectrum, without being told the layout, and
learns from every cell where the other stages learn from every row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcae_jax.arrays.rows import in_blocks
from mcae_jax.denoiser.models.cross_validation import CrossValidation, FoldDenoiser
from mcae_jax.denoiser.models.stage import Fits, Stage, StageFit
from mcae_jax.denoiser.models.training import (
    RECORRUPTION,
    FoldProblem,
    Hyperparameters,
    Trainer,
    padded,
    repeated,
)
from mcae_jax.losses.terms import reconstruction_loss
from mcae_jax.networks.dense import correction, init_correction

# The nearest columns in order, cut into rings.
RING_ENDS = (2, 4, 8, 16)
COLUMNS_AT_ONCE = 1024
MEAN_SIZE_OF_NOISE = 0.8  # √(2 / π)
# About five for each of the network's weights.
FEWEST_CELLS = 10_000
# Two folds' examples just fill 2²⁰ padded rows.
CELLS_PER_FOLD = 2**19
# Of a row, each with fresh noise.
MOST_COPIES = 8
SCORED_CELLS = 2**17
# Their features stay in the processor's cache.
ROWS_AT_ONCE = 16
# Enough that the call itself costs little.
CELLS_PER_CALL = 2**15
WIDTH = 32
STEPS = 8000
HYPERPARAMETERS = Hyperparameters(
    batch_size=1024, learning_rate=7e-3, weight_decay=0.05, report_every=600
)
# Per cell, in units of the noise's variance. It comes to about 0.01 dB.
TOLERANCE = 3e-4


class Neighbours(NamedTuple):
    """Each column's nearest ones, and how to bring its values to a common scale."""

    columns: np.ndarray
    correlations: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    spread: np.ndarray


def find_neighbours(rows: np.ndarray, limits: np.ndarray) -> Neighbours:
    mean, spread = rows.mean(axis=0), rows.std(axis=0).clip(0.5)
    standard = ((rows - mean) / spread).astype(np.float32)
    neighbours, correlations = [], []
    for start in range(0, len(mean), COLUMNS_AT_ONCE):
        block = standard[:, start : start + COLUMNS_AT_ONCE].T @ standard / len(rows)
        np.fill_diagonal(block[:, start:], 0)
        neighbours.append(np.argsort(-np.abs(block), axis=1)[:, : RING_ENDS[-1]])
        correlations.append(np.take_along_axis(block, neighbours[-1], axis=1))
    # Bounded columns share a scale, on which it shows how near a value is to a bound.
    if np.isfinite(limits).all():
        origin, scale = limits.mean(axis=0), (limits[1] - limits[0]) / 3
    else:
        origin, scale = mean, spread
    parts = np.concatenate(correlations), origin, scale, spread
    floats = (part.astype(np.float32) for part in parts)
    return Neighbours(np.concatenate(neighbours).astype(np.int32), *floats)


@partial(jax.jit, static_argnums=1)
def describe_cells(
    alike: Neighbours, ring_ends: tuple[int, ...], rows: Array, estimate: Array
) -> Array:
    """Shape (features, columns, rows), from the rows and a first estimate of the clean ones."""
    residual, value = (rows - estimate).T, ((estimate - alike.origin) / alike.scale).T
    features = [residual, value]
    for start, end in pairwise((0, *ring_ends)):
        ring, signs = alike.columns.T[start:end], jnp.sign(alike.correlations.T[start:end, :, None])
        near, step = signs * residual[ring], signs * value[ring] - value
        parts = near, step, near / (1 + step**2), jnp.abs(step), jnp.abs(near) - MEAN_SIZE_OF_NOISE
        features += [part.sum(axis=0) / (end - start) ** 0.5 for part in parts]
    strengths = jnp.abs(alike.correlations)
    for constant in jnp.log(alike.spread), strengths[:, 0], strengths[:, -1]:
        features.append(jnp.broadcast_to(constant[:, None], residual.shape))
    return jnp.stack(features)


@dataclass(frozen=True)
class Cellwise(Stage):
    """A network learns from one half of the folds for the other. Two are an ensemble."""

    key, title, refines = "cellwise", "cellwise network", True

    params: list[Any]
    neighbours: Neighbours
    ring_ends: tuple[int, ...] = RING_ENDS

    @classmethod
    def fit(cls, data: CrossValidation, earlier: Fits, trainer: Trainer) -> StageFit | None:
        """Learns what the stage before gets wrong on rows that it has not seen."""
        enough = data.rows.shape[1] > RING_ENDS[-1] and data.rows.size >= FEWEST_CELLS
        if not (enough and data.settings.noisy):
            return None
        first, problems = list(earlier.values())[-1].predict_held_out, []
        # Neighbours found on the held-out rows too would be those whose noise happens to agree.
        alike = [find_neighbours(data.rows[~held], data.limits) for held in data.held_out]
        folds = np.arange(len(alike))
        second = folds >= len(folds) // 2
        cells = [
            np.concatenate([_examples(data, first, fold, alike[fold]) for fold in folds[half]])
            for half in (~second, second)
        ]
        judged = np.unique(second[: len(data.scored)]).astype(int)
        for half in judged:
            held, train = cells[half], cells[1 - half]
            params = init_correction(held.shape[1] - 1, WIDTH, 1, trainer.seed_for(half))
            arrays = {"train": padded(train), "held": repeated(held, SCORED_CELLS)}
            problems.append(FoldProblem(params, arrays, len(train)))
        tolerance = TOLERANCE * sum(len(cells[half]) for half in judged)
        best, _ = trainer.train(_Objective(), problems, HYPERPARAMETERS, STEPS, tolerance=tolerance)

        def predict_held_out(fold: int, rows: np.ndarray) -> np.ndarray:
            return cls([best[int(second[fold])]], alike[fold]).predict(rows, first(fold, rows))

        def finish() -> Stage:
            return cls(best, find_neighbours(data.rows, data.limits))

        return StageFit(predict_held_out, data.risk(predict_held_out), finish)

    def predict(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        params, alike = jax.device_put((self.params, self.neighbours))
        return _in_pairs(partial(_corrected, params, alike, self.ring_ends), rows, estimate)


def _examples(
    data: CrossValidation, first: FoldDenoiser, fold: int, alike: Neighbours
) -> np.ndarray:
    """Recorrupted held-out cells, each as its features and then the correction to aim at."""
    random = np.random.default_rng([data.settings.seed, fold])
    held = random.permutation(np.flatnonzero(data.held_out[fold]))
    ids = np.resize(held, min(CELLS_PER_FOLD // data.rows.shape[1], MOST_COPIES * len(held)))
    fresh = random.normal(size=(len(ids), data.rows.shape[1]))
    fed = data.rows[ids] + RECORRUPTION * fresh
    estimate = first(fold, fed)
    describe = partial(describe_cells, alike, RING_ENDS)
    features = _in_pairs(lambda *pair: np.asarray(describe(*pair)).T, fed, estimate)
    target = data.rows[ids] - fresh / RECORRUPTION - estimate
    return np.dstack([features, target.astype(np.float32)])[data.measured[ids]]


def _in_pairs(function: Callable[..., Any], rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    both = np.stack([rows, estimate], axis=1, dtype=np.float32)
    size = ROWS_AT_ONCE * -(-CELLS_PER_CALL // (ROWS_AT_ONCE * rows.shape[1]))
    return in_blocks(lambda block: function(block[:, 0], block[:, 1]), both, size)


@partial(jax.jit, static_argnums=2)
def _corrected(
    ensemble: list[Any], alike: Neighbours, ring_ends: tuple[int, ...], rows: Array, estimate: Array
) -> Array:
    def change(pair: tuple[Array, Array]) -> Array:
        cells = describe_cells(alike, ring_ends, *pair).reshape(-1, pair[0].size)
        changes = sum(correction(params, cells, by_column=True) for params in ensemble)
        return jnp.reshape(changes, (-1, ROWS_AT_ONCE)).T / len(ensemble)

    shape = -1, ROWS_AT_ONCE, rows.shape[1]
    changes = jax.lax.map(change, (rows.reshape(shape), estimate.reshape(shape)))
    return estimate + changes.reshape(rows.shape)


@dataclass(frozen=True)
class _Objective:
    def loss(self, params: Any, batch: Array, data: dict, key: Array) -> Array:
        return reconstruction_loss(correction(params, batch[:, :-1]), batch[:, -1:])

    def score(self, params: Any, data: dict) -> Array:
        cells, count = data["held"]
        change = correction(params, cells[:, :-1])[:, 0]
        return count * jnp.mean(change * (change - 2 * cells[:, -1]))
