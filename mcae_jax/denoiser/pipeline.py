"""A fitted denoiser, in the model's units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcae_jax.denoiser.axes import Axes
from mcae_jax.denoiser.prepare import gaps
from mcae_jax.denoiser.prepare.jumps import find_jumps
from mcae_jax.denoiser.stages.linear import Linear
from mcae_jax.denoiser.stages.manifold.stage import OnManifold
from mcae_jax.denoiser.stages.stage import Stage


@dataclass(frozen=True)
class Pipeline:
    """`stages` always has the linear one, which fills gaps, and the manifold, which embeds.

    Attributes:
        weights: of the stages in a denoised row, by their keys.
        limits: the lowest and the highest clean row.
        clipped: whether noisy values were cut off at the limits.
        jump_deviations: from where each column's cells are jumps; infinite if they never are.
        responses: how much each column's estimate follows its own cell.
        refills: how often a row's gaps are filled again from its denoised self.
        unlearnt: a cell's squared error beyond what its response accounts for.
    """

    stages: list[Stage]
    weights: dict[str, float]
    limits: np.ndarray
    clipped: bool
    jump_deviations: np.ndarray
    responses: np.ndarray
    refills: int = 5
    unlearnt: float = 0.0

    @property
    def embedding(self) -> OnManifold:
        return next(stage for stage in self.stages if isinstance(stage, OnManifold))

    @property
    def axes(self) -> Axes:
        return next(stage.axes for stage in self.stages if isinstance(stage, Linear))

    def jumps(self, rows: np.ndarray) -> np.ndarray:
        return find_jumps(self.axes, rows, self.jump_deviations)

    def without_jumps(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self.jumps(rows), np.nan, rows)

    def drawn(self, known: np.ndarray) -> np.ndarray:
        """With a noisy value in every gap and clipped cell, as the stages saw them in the fit."""
        random, sides = np.random.default_rng(0), gaps.clipped_sides(known, self.limits)
        if self.clipped:
            known = gaps.unclip(known, sides, self.clean(self.complete(known), False), random)
        return gaps.draw_fill(self.axes, known, random)

    def complete(self, known: np.ndarray) -> np.ndarray:
        """The rows with a likely value in every gap and clipped cell."""
        missing, sides = np.isnan(known), gaps.clipped_sides(known, self.limits) * self.clipped
        rows = gaps.fill(self.axes, known)
        unsure = (missing | (sides != 0)).any(axis=1)
        for _ in range(self.refills if unsure.any() else 0):
            clean = self.clean(rows[unsure], refined=False)  # Refining is too slow to repeat.
            restored = gaps.unclip(known[unsure], sides[unsure], clean)
            rows[unsure] = np.where(missing[unsure], clean, restored)
        return rows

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
