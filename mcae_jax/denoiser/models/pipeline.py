"""The fitted stages together, in the model's units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcae_jax.denoiser.models.linear import Linear
from mcae_jax.denoiser.models.manifold.stage import OnManifold
from mcae_jax.denoiser.models.stage import Stage
from mcae_jax.noise.axes import Axes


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
