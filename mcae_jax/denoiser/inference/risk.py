"""Stein's unbiased estimate of the error against clean values (SURE), and the folds for it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from sklearn.model_selection import GroupKFold

from mcae_jax.denoiser.inference.contract import Model, Operator
from mcae_jax.errors import InputError

FOLDS = 4
# Several blocks per fold, so that rows sorted by class still leave each class in every fold.
BLOCKS = 20
# In units of the noise: short against a denoiser's bends, long against float32's rounding.
PROBE_LENGTH = 0.1
# Few cells are probed several times, so that the probes add little to the rows' own scatter.
PROBED_CELLS, MOST_PROBES = 200_000, 16
# A lighter weight is not worth running its model for.
LEAST_WEIGHT = 0.01


class Folds(NamedTuple):
    """For each row, its block and the fold that holds it out."""

    block: np.ndarray
    fold: np.ndarray

    def held_out(self) -> list[np.ndarray]:
        return [self.fold == number for number in np.unique(self.fold)]


def make_folds(count: int, groups: np.ndarray | None) -> Folds:
    if groups is None:
        block = np.arange(count) * min(BLOCKS, count) // count
        return Folds(block, block % FOLDS)
    names, block = np.unique(groups, return_inverse=True)
    if count - np.bincount(block).max() < 2:
        raise InputError("groups must leave at least two rows outside the largest group")
    fold = np.zeros(count, int)
    splits = GroupKFold(min(FOLDS, len(names))).split(fold, groups=block)
    for number, (_, held) in enumerate(splits):
        fold[held] = number
    return Folds(block, fold)


def jacobian_products(
    denoise: Operator, values: np.ndarray, probes: np.ndarray, length: float = PROBE_LENGTH
) -> tuple[np.ndarray, np.ndarray]:
    """The estimate, and by finite differences its Jacobian times each of a stack of probes."""
    outputs = denoise(np.concatenate([values[None], values + length * probes]))
    return outputs[0], (outputs[1:] - outputs[0]) / length


def signs(count: int, shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Hutchinson's probes."""
    return np.random.default_rng(seed).choice(np.array([-1, 1], np.float32), (count, *shape))


def probe_count(cells: int) -> int:
    return min(-(-PROBED_CELLS // max(cells, 1)), MOST_PROBES)


class Risk(NamedTuple):
    """What a denoiser does to the `seen` cells. The other parts are linear in the denoiser.

    Attributes:
        residuals: the estimates less the noisy values.
        divergences, column_sums: the diagonal of its Jacobian, summed by row and by column.
    """

    residuals: np.ndarray
    divergences: np.ndarray
    column_sums: np.ndarray
    seen: np.ndarray

    @classmethod
    def of(
        cls, denoise: Operator, values: np.ndarray, seen: np.ndarray, probes: np.ndarray
    ) -> Self:
        """`denoise` takes a stack of versions of the complete `values`."""
        clean, products = jacobian_products(denoise, values, probes := probes * seen)
        diagonal = np.sum(products * probes, axis=0) / max(len(probes), 1)
        return cls((clean - values) * seen, diagonal.sum(axis=1), diagonal.sum(axis=0), seen)

    @classmethod
    def joined(cls, parts: Sequence["Risk"]) -> Self:
        """Of all their rows, in turn."""
        residuals, divergences, sums, seen = zip(*parts, strict=True)
        return cls(np.vstack(residuals), np.hstack(divergences), np.sum(sums, 0), np.vstack(seen))

    @property
    def responses(self) -> np.ndarray:
        return self.column_sums / self.seen.sum(axis=0).clip(1)

    @property
    def by_row(self) -> np.ndarray:
        """Each row's squared error, plus its number of seen cells."""
        return np.sum(self.residuals**2, axis=1) + 2 * self.divergences

    @property
    def mean(self) -> float:
        return float(self.by_row.mean())


def risk_on(pairs: Sequence[tuple[Model, np.ndarray]]) -> Risk:
    """Of each model on its values, which may have gaps. Rows with no seen cell are left out."""
    count, parts = probe_count(sum(known.size for _, known in pairs)), []
    for seed, (model, known) in enumerate(pairs):
        values, seen, _ = model.sample(known)
        everywhere, probes = np.ones_like(seen), signs(count, seen.shape, seed)
        parts.append(Risk.of(partial(model.denoise, seen=everywhere), values, seen, probes))
    residuals, divergences, sums, seen = Risk.joined(parts)
    some = seen.any(axis=1)
    return Risk(residuals[some], divergences[some], sums, seen[some])


def best_blend(risks: Sequence[Risk]) -> tuple[np.ndarray, Risk]:
    """The weights, none negative and summing to 1, with the lowest risk."""
    residuals, divergences, sums, _ = map(np.stack, zip(*risks, strict=True))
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
    blended = np.tensordot(weights, residuals, 1)
    return weights, Risk(blended, weights @ divergences, weights @ sums, risks[0].seen)
