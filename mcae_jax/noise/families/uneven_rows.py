"""Gaussian noise whose level differs from row to row."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np
from scipy.stats import spearmanr

from mcae_jax.errors import InputError
from mcae_jax.noise.axes import Axes, fit_axes
from mcae_jax.noise.evidence import OVER_LOW, most_noise
from mcae_jax.noise.family import ITERATIONS, Family, Sample, at_levels
from mcae_jax.noise.local import FEW_COLUMNS

# The least log of the median row's deviation over the first decile's, times its reliability.
LEAST_LOG_RATIO = 0.24
# A row's variance of noise is taken to lie within this factor of the usual one.
MOST_UNEVEN = 100
# A row's floor is doubted once detail accounts for one part in this many of it.
DETAIL_DOUBT = 16
# Axes with a smaller Wiener gain hold too much noise to measure detail by.
CLEAR_GAIN = 0.3
# Beyond this rank correlation of floor and detail, no row shows its noise alone.
DETAIL_CORRELATION = 0.45


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnevenRows(Family):
    """A row's energy along the columns of `detail` tells how much of its floor is fine detail."""

    key, by_cell, error_range = "uneven_rows", False, (0.8, 1.08)

    detail: np.ndarray

    def __str__(self) -> str:
        return "at a level that differs from row to row"

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        if sample.usable.sum() <= FEW_COLUMNS:
            raise InputError(f"a row's own level of noise needs more than {FEW_COLUMNS} columns")
        return cls(np.zeros((len(sample.centre), 1)))

    def log_likelihood_ratio(self, sample: Sample) -> float:
        """Of a variance for each row, if the quieter half of the rows differ in it too.

        Fine detail raises the residuals of some rows, but leaves the quiet ones alike.
        """
        sizes = np.abs(sample.scores) / np.median(np.abs(sample.scores), axis=0).clip(1e-300)
        halves = [np.log(np.median(sizes[:, first::2], axis=1) + 1e-12) for first in (0, 1)]
        reliability = max(np.corrcoef(halves)[0, 1], 0)
        quiet, usual = np.quantile(np.median(sizes, axis=1) + 1e-12, [0.1, 0.5])
        if not np.log(usual / quiet) * reliability > LEAST_LOG_RATIO:
            return 0
        return -float(np.log(np.mean(sample.scores**2, axis=1) + 1e-12).mean()) / 2

    def with_row_levels(
        self, rows: np.ndarray, random: np.random.Generator, is_given: bool
    ) -> tuple[Self, np.ndarray, np.ndarray, float]:
        """Where detail hides the floors, dividing by them would feign even noise, so they are 1."""
        kind = plain = replace(self, detail=np.zeros((rows.shape[1], 1)))
        usual, seen = rows, np.ones(rows.shape, bool)
        scale = 1.0 if is_given else max(most_noise(rows), 1e-6) ** 0.5
        for number in range(ITERATIONS + 1):
            axes = fit_axes(usual / scale)
            if number == ITERATIONS // 2:
                kind, hidden = plain._with_detail(axes, rows / scale)
            usual = scale * kind.as_usual(axes, rows / scale, random)
            floors = plain.row_levels(axes, rows / scale, seen)
            if number < ITERATIONS and not is_given:
                sure = kind.row_levels(axes, rows / scale, seen) >= 0.999 * floors
                scale *= floors[sure].mean().clip(0.7, 1.4) ** 0.5 if sure.any() else 0.8
        if rows.shape[1] > len(rows) / 2:  # The axes of few rows absorb their detail.
            count = len(rows) // 3
            middle = rows[:, (rows.shape[1] - count) // 2 :][:, :count]
            hidden = count <= FEW_COLUMNS or bool(
                (self.with_row_levels(middle, random, is_given)[1] == 1).all()
            )
        return kind, np.ones_like(floors) if hidden else floors, usual, scale

    def _with_detail(self, axes: Axes, rows: np.ndarray) -> tuple[Self, bool]:
        """Also whether all rows have detail, so that none shows its noise alone.

        In images, the floor rises with the energy on the weaker axes. With noise alone it does not.
        """
        clear = np.flatnonzero(axes.gains > CLEAR_GAIN)
        if not len(weak := clear[len(clear) // 2 :]):
            return self, False
        unit = replace(self, detail=axes.vectors[:, weak] / np.sqrt(axes.variances[weak]))
        floor, signal = unit._energies(axes, rows, np.ones(rows.shape, bool))
        highest = signal / floor >= np.quantile(signal / floor, 0.85)
        high, usual = np.median(floor[highest]), np.median(floor[~highest])
        slope = (high - usual) / np.median(signal[highest]) if high > OVER_LOW * usual else 0
        everywhere = bool(np.ptp(floor) == 0 or spearmanr(floor, signal)[0] > DETAIL_CORRELATION)
        return replace(self, detail=unit.detail * np.sqrt(max(slope, 0))), everywhere

    def row_levels(self, axes: Axes, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """A row whose floor may be its own detail gets no more than the usual level."""
        floor, detail = self._energies(axes, rows, seen)
        doubt = (DETAIL_DOUBT * detail / floor - 1).clip(0, 1)
        return (floor ** (1 - doubt) * floor.clip(max=1) ** doubt)[:, None]

    def _energies(
        self, axes: Axes, rows: np.ndarray, seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of each row in the directions that hold the least signal, and beyond that in `detail`."""
        centred, kept = rows - axes.mean, 1 - (1 - axes.gains) ** 4
        energy = np.sum(centred**2, axis=1) - axes.coefficients(rows) ** 2 @ kept
        freedom = max(rows.shape[1] - np.sum(1 - (1 - axes.gains) ** 3), 1)
        floor = energy / (freedom - np.sum(~seen, axis=1)).clip(freedom / 10)
        floor = floor.clip(1 / MOST_UNEVEN, MOST_UNEVEN)
        return floor, np.sum((centred @ self.detail) ** 2, axis=1) - floor * np.sum(self.detail**2)

    def as_usual(self, axes: Axes, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        levels = self.row_levels(axes, rows, np.ones(rows.shape, bool))
        noise = at_levels(axes, rows - axes.shrink(rows), levels)
        fresh = np.sqrt((1 - levels).clip(0)) * random.standard_normal(rows.shape)
        return rows - noise * (1 - levels.clip(1) ** -0.5) + fresh
