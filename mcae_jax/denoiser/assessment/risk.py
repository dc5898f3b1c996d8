"""The error against clean rows, estimated from noisy ones."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize

from mcae_jax.denoiser.assessment.folds import Folds

# Recorruption: with fresh unit noise e, a network is fed y + a e and aims at y − e / a. The two
# noises are independent, so on average that is aiming at the clean row (Pang et al. 2021).
RECORRUPTION = 0.5
# In units of the noise: short against a denoiser's bends, long against float32's rounding.
PROBE_LENGTH = 0.1
# Few rows are probed several times, so that the probes add little to the rows' own scatter.
PROBED_CELLS = 200_000
MOST_PROBES = 32
# A lighter weight is not worth running its method for.
LEAST_WEIGHT = 0.01

# Cleans rows with what the fold of the given number has learnt.
FoldDenoiser = Callable[[int, np.ndarray], np.ndarray]


@cache
def normals() -> np.ndarray:
    """Steps cut their noise from these. Drawing it anew would be a fifth of a step's cost."""
    return np.random.default_rng(0).standard_normal(2**21, np.float32)


def recorrupted(rows: Array, level: Array, normals: Array, key: Array) -> tuple[Array, Array]:
    """An input and a target. `level` is 1 on the axes that hold noise, and 0 on the others."""
    start = jax.random.randint(key, (), 0, len(normals) - rows.size)
    fresh = level * jax.lax.dynamic_slice_in_dim(normals, start, rows.size).reshape(rows.shape)
    return rows + RECORRUPTION * fresh, rows - fresh / RECORRUPTION


def stein_score(clean: Callable[[Array], Array], data: dict) -> Array:
    """Stein's unbiased estimate of the held-out rows' summed error, up to a constant."""
    rows, weights = data["held"]
    probes = data["level"] * jax.random.rademacher(jax.random.key(0), rows.shape, rows.dtype)
    cleaned, change = jax.jvp(clean, (rows,), (probes,))
    return weights @ jnp.sum((cleaned - rows) ** 2 + 2 * probes * change, axis=1)


class Risk(NamedTuple):
    """What a method does to held-out rows. All parts are linear in the method.

    `responses` is how much a cell's estimate follows the cell, as the mean of each column.
    """

    residuals: np.ndarray
    divergences: np.ndarray
    responses: np.ndarray

    @property
    def by_row(self) -> np.ndarray:
        """Each row's squared error, plus its number of measured cells."""
        return np.sum(self.residuals**2, axis=1) + 2 * self.divergences

    @property
    def mean(self) -> float:
        return float(self.by_row.mean())


class Improvement(NamedTuple):
    """The mean decrease of a row's squared error."""

    mean: float
    standard_error: float

    @property
    def is_clear(self) -> bool:
        return self.mean > self.standard_error


class SteinScorer:
    """Scores every method on the same held-out rows with the same probes."""

    def __init__(
        self, rows: np.ndarray, measured: np.ndarray, folds: Folds, limits: np.ndarray, noisy: bool
    ) -> None:
        self.rows, self.measured, self.folds, self.limits = rows, measured, folds, limits
        count = noisy * min(-(-PROBED_CELLS // rows.size), MOST_PROBES)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (count, *rows.shape))
        self.probes = signs * measured

    def risk(self, clean: FoldDenoiser) -> Risk:
        residuals, divergences = np.zeros(self.rows.shape), np.zeros(len(self.rows))
        responses = np.zeros(self.rows.shape[1])
        for number in np.unique(self.folds.fold):
            held = self.folds.fold == number
            rows, probes = self.rows[held], self.probes[:, held]
            inputs = np.concatenate([rows[None], rows + PROBE_LENGTH * probes])
            outputs = clean(number, np.concatenate(inputs)).clip(*self.limits).reshape(inputs.shape)
            residuals[held] = (outputs[0] - rows) * self.measured[held]
            changes = np.sum((outputs[1:] - outputs[0]) * probes, axis=0)
            changes /= PROBE_LENGTH * max(len(probes), 1)
            divergences[held], responses = changes.sum(axis=1), responses + changes.sum(axis=0)
        return Risk(residuals, divergences, responses / self.measured.sum(axis=0).clip(1))

    def improvement(self, better: Risk, worse: Risk) -> Improvement:
        """Neighbouring rows may be alike, so the spread between blocks counts if it is larger."""
        gains = worse.by_row - better.by_row
        by_block = np.bincount(self.folds.block, gains - gains.mean())
        blocks = len(np.unique(self.folds.block))
        between = np.sqrt(np.sum(by_block**2) * blocks / max(blocks - 1, 1)) / len(gains)
        within = gains.std(ddof=1) / np.sqrt(len(gains))
        return Improvement(float(gains.mean()), float(max(between, within)))

    def error(self, risk: Risk, hidden: float = 0) -> float:
        """A row's mean error. It is rough, since a small fault in the noise level swamps it.

        `hidden` is the signal per row that was taken for noise. A denoiser's error is at least
        about its divergence, which is far steadier.
        """
        noise = self.measured.sum(axis=1).mean() if len(self.probes) else 0
        return float(max(risk.mean - noise + hidden, risk.divergences.mean(), 1e-6))


def best_blend(risks: list[Risk]) -> tuple[np.ndarray, Risk]:
    """The weights, none negative and summing to 1, with the lowest risk."""
    residuals = np.stack([risk.residuals for risk in risks])
    divergences = np.stack([risk.divergences for risk in risks])
    responses = np.stack([risk.responses for risk in risks])
    flat, count = residuals.reshape(len(risks), -1), divergences.shape[1]
    gram, linear = flat @ flat.T / count, 2 * divergences.mean(axis=1)
    found = minimize(
        lambda weights: (weights @ gram @ weights + linear @ weights, 2 * gram @ weights + linear),
        np.eye(len(risks))[np.argmin(np.diag(gram) + linear)],
        jac=True,
        bounds=[(0, 1)] * len(risks),
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
    )
    weights = np.where(found.x > LEAST_WEIGHT, found.x, 0)
    weights /= weights.sum()
    return weights, Risk(
        np.tensordot(weights, residuals, 1), weights @ divergences, weights @ responses
    )
