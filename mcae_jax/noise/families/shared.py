"""Noise that is an autoregressive process, AR(1), along the columns."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from scipy.optimize import minimize_scalar

from mcae_jax.noise.evidence import TAIL_SHARES, tilt
from mcae_jax.noise.family import Family, Sample, array_module

# Whitening must leave less than these shares of the rows' own tilt, and of their differences'.
TILT_LEFT, TILT_OVER_WALK = 0.4, 0.6


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shared(Family):
    """Each column's noise carries on a share of the noise of the column before it."""

    key, by_cell, mixes_columns = "shared", False, True
    bias, error_range = 0.3, (1, 1.08)

    correlation: float

    def __str__(self) -> str:
        return f"shared by neighbouring columns (correlation {self.correlation:.2f})"

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        """With the correlation that makes the floor of the spectrum flattest."""
        rows = sample.given[:, sample.places]
        best = minimize_scalar(
            lambda correlation: tilt(cls(correlation).stabilise(rows)),
            bounds=(-0.5, 0.95),
            options={"xatol": 0.005},
        )
        return cls(float(best.x))

    def log_likelihood_ratio(self, sample: Sample) -> float:
        """That of an AR(1) process, if whitening leaves a flat tail of eigenvalues.

        Principal axes absorb much of this noise, so their residuals would understate it. A random
        walk along the columns has nearly the same finest half, and is signal.
        """
        rows = sample.given[:, sample.places]
        own, steps = self.stabilise(rows), np.diff(rows, axis=1)
        is_flat = tilt(own) < TILT_LEFT * tilt(rows) and any(
            tilt(own, share) < TILT_OVER_WALK * tilt(steps, share) for share in TAIL_SHARES
        )
        return -np.log(1 - self.correlation**2) / 2 if is_flat and sample.usable.all() else 0

    def stabilise(self, rows: Any) -> Any:
        """What is new in each cell."""
        new = (rows[..., 1:] - self.correlation * rows[..., :-1]) / (1 - self.correlation**2) ** 0.5
        return array_module(rows).concatenate([rows[..., :1], new], axis=-1)

    def transposed(self, stable: np.ndarray) -> np.ndarray:
        rows = stable / np.where(np.arange(stable.shape[1]), np.sqrt(1 - self.correlation**2), 1)
        return rows - self.correlation * np.pad(rows[:, 1:], [(0, 0), (0, 1)])

    def restore(self, stable: Any) -> Any:
        xp, weight, lag = array_module(stable), self.correlation, 1
        rows = xp.concatenate([stable[..., :1], stable[..., 1:] * (1 - weight**2) ** 0.5], axis=-1)
        while lag < rows.shape[-1]:  # The recursion, by doubling.
            carried = rows[..., lag:] + weight * rows[..., :-lag]
            rows, weight, lag = xp.concatenate([rows[..., :lag], carried], -1), weight**2, 2 * lag
        return rows

    def limits(self, bounds: np.ndarray) -> np.ndarray:
        return np.array([[-np.inf], [np.inf]]) * np.ones_like(bounds)
