"""Noise with heavy tails, which are drawn in as in Huber's robust regression."""

from dataclasses import dataclass

import jax
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import norm, t

from mcae_jax.noise.axes import Axes
from mcae_jax.noise.family import ITERATIONS, Family, Sample

# Huber's limit, in deviations. Gaussian noise keeps 99% of its efficiency under it.
HUBER = 2.0
# The degrees of freedom of the t distribution that is compared with the Gaussian.
FREEDOM = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HeavyTailed(Family):
    key, by_cell, winsorises, jump_deviations = "heavy_tailed", False, True, 15
    bias, error_range = 0.45, (0.5, 1.08)

    def __str__(self) -> str:
        return "heavy-tailed"

    def log_likelihood_ratio(self, sample: Sample) -> float:
        """Of Student's t, at its best scale."""

        def cost(scale: float) -> float:
            return -float(t.logpdf(sample.scores, FREEDOM, scale=scale).mean())

        best = minimize_scalar(cost, bounds=(0, 1), options={"xatol": 0.01})
        return float(norm.entropy() - best.fun)

    def evened(self, axes: Axes, rows: np.ndarray) -> np.ndarray:
        """Huber's pseudo-observations: each cell is drawn in to where Gaussian noise would end."""
        reach, even = HUBER * np.sqrt((1 - axes.responses).clip(0.01)), rows
        for _ in range(ITERATIONS):
            clean = axes.shrink(even)
            even = clean + (rows - clean).clip(-reach, reach)
        return even

    def tail_cells(self, axes: Axes, rows: np.ndarray, deviations: float) -> np.ndarray:
        return np.abs(rows - self.evened(axes, rows)) > deviations - HUBER
