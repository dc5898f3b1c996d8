"""The model of independent rows: the fitted stages in turn, under one family of noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcae_jax.arrays.rows import by_rows
from mcae_jax.denoiser.inference.contract import Completed, RowPrecision, fill
from mcae_jax.denoiser.inference.outliers import JUMP_DEVIATIONS, clipped_sides, find_jumps, unclip
from mcae_jax.denoiser.inference.risk import MOST_PROBES, jacobian_products, signs
from mcae_jax.denoiser.models.cellwise import Cellwise
from mcae_jax.denoiser.models.manifold import OnManifold
from mcae_jax.denoiser.models.stage import Linear, Stage
from mcae_jax.denoiser.models.whole_row import WholeRow
from mcae_jax.noise.axes import Axes
from mcae_jax.noise.family import Family, at_levels

STAGES: list[type[Stage]] = [Linear, WholeRow, Cellwise, OnManifold]
# How often a row's gaps are filled again from its denoised self.
REFILLS = 5
# An error bar wants the response over the noise's own reach, not at one point.
SECANT_LENGTH = 0.5
# The weight of a cell's own probes, against the mean response of its column.
OWN_WEIGHT = 0.7


@dataclass(frozen=True)
class Pipeline:
    """`stages` always has the linear one, which fills gaps, and the manifold, which embeds.

    Attributes:
        weights: of the stages in a denoised row, by their keys.
        limits: the lowest and the highest clean row.
        clipped: whether noisy values were cut off at the limits.
        jump_deviations: from where each column's cells are jumps; infinite if they never are.
        responses: how much each column's estimate follows its own cell.
        excess_mse: a cell's squared error beyond what its response accounts for.
    """

    stages: list[Stage]
    weights: dict[str, float]
    limits: np.ndarray
    clipped: bool
    jump_deviations: np.ndarray
    responses: np.ndarray
    excess_mse: float

    @property
    def embedding(self) -> OnManifold:
        return next(stage for stage in self.stages if isinstance(stage, OnManifold))

    @property
    def axes(self) -> Axes:
        return next(stage.axes for stage in self.stages if isinstance(stage, Linear))

    def clean(self, rows: np.ndarray, refined: bool = True) -> np.ndarray:
        """Complete rows, denoised."""
        total, estimate = np.zeros(rows.shape), rows
        keys = needed_keys([type(stage) for stage in self.stages], self.weights)
        for stage in (stage for stage in self.stages if stage.key in keys):
            if refined or not stage.refines:
                estimate = stage.predict(rows, estimate)
            if weight := self.weights.get(stage.key):
                total += weight * estimate.clip(*self.limits)
        return total


def needed_keys(kinds: Sequence[type[Stage]], weights: dict[str, float]) -> set[str]:
    """Of the stages that have a weight, and of those that they refine."""
    keys, refined = set(), False
    for kind in reversed(kinds):
        if needed := refined or bool(weights.get(kind.key)):
            keys.add(kind.key)
        refined = needed and kind.refines
    return keys


@dataclass(frozen=True)
class RowModel:
    """A `Model`. With `tails_are_noise`, the user has said that far cells are no events."""

    pipeline: Pipeline
    kind: Family
    tails_are_noise: bool

    @property
    def precision(self) -> RowPrecision:
        return RowPrecision(self.pipeline.axes)

    @property
    def responses(self) -> np.ndarray:
        return self.pipeline.responses

    @property
    def excess_mse(self) -> float:
        return self.pipeline.excess_mse + self.kind.bias * float(self.responses.mean())

    def outliers(self, known: np.ndarray) -> np.ndarray:
        return find_jumps(self.pipeline.axes, known, self.pipeline.jump_deviations)

    def complete(self, known: np.ndarray) -> Completed:
        axes, outliers = self.pipeline.axes, self.outliers(known)
        known = np.where(outliers, np.nan, known)
        rows, seen = self._refilled(known), ~np.isnan(known)
        if not self.tails_are_noise:
            outliers |= self.kind.tail_cells(axes, fill(axes, known), JUMP_DEVIATIONS) & seen
        return Completed(self.kind.evened(axes, rows), seen, outliers)

    def sample(self, known: np.ndarray) -> Completed:
        axes, outliers, random = self.pipeline.axes, self.outliers(known), np.random.default_rng(0)
        known = np.where(outliers, np.nan, known)
        if self.pipeline.clipped:
            clean = self.pipeline.clean(self._refilled(known), refined=False)
            known = unclip(known, clipped_sides(known, self.pipeline.limits), clean, random)
        rows = self.kind.as_usual(axes, fill(axes, known, random), random)
        return Completed(rows, ~np.isnan(known), outliers)

    def denoise(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        # A stack's versions are probes of the first, which must not raise their own level.
        levels = self.row_levels(values.reshape(-1, *seen.shape)[0], seen)
        corrections = by_rows(self.pipeline.clean)(values) - values
        return values + at_levels(self.pipeline.axes, corrections, levels)

    def row_levels(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return self.kind.row_levels(self.pipeline.axes, values, seen)

    def cell_responses(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """A few probes tell a row's total well, and how much noise reaches each cell."""
        probes = signs(MOST_PROBES, values[:1].shape)
        _, products = jacobian_products(
            lambda stack: self.denoise(stack, seen), values, probes, SECANT_LENGTH
        )
        reached, totals = np.mean(products**2, axis=0), np.mean(products @ probes.mT, axis=0)
        typical = reached.sum(axis=1, keepdims=True)
        own = reached / typical.clip(1e-12) * np.maximum(totals, typical)
        return (OWN_WEIGHT * own + (1 - OWN_WEIGHT) * self.responses.clip(0, 1)).clip(0, 1)

    def _refilled(self, known: np.ndarray) -> np.ndarray:
        """The rows with a likely value in every gap and clipped cell."""
        pipeline, missing = self.pipeline, np.isnan(known)
        rows = fill(pipeline.axes, known)
        sides = clipped_sides(known, pipeline.limits) * pipeline.clipped
        unsure = (missing | (sides != 0)).any(axis=1)
        for _ in range(REFILLS * unsure.any()):
            clean = pipeline.clean(rows[unsure], refined=False)  # Refining is too slow to repeat.
            restored = unclip(known[unsure], sides[unsure], clean)
            rows[unsure] = np.where(missing[unsure], clean, restored)
        return rows
