"""Poisson noise, plain or with a camera's gain and offset, stabilised by Anscombe's transform."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from scipy.stats import poisson

from mcae_jax.noise.axes import bulk_edge, fit_axes, spectrum
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import (
    MODEL_ERROR,
    OVER_LOW,
    SAME_LEVEL,
    Evidence,
    floor_level,
    most_noise,
)
from mcae_jax.noise.family import Growing, Sample, array_module, likeliest
from mcae_jax.noise.floor import flat_floor
from mcae_jax.noise.local import FEW_COLUMNS

ANSCOMBE = 3 / 8
# A code often has its largest value. A count has it in less than this share of the rows.
SELDOM = 0.05
# The floor of a stabilised variance, below which one count would outweigh its whole row.
LEAST_VARIANCE = 0.05
# The most variance that the other columns may leave of a count, over Poisson's.
OWN_VARIATION = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Counts(Growing):
    """A variance of `gain` × (value + `floor`). The floor holds read-out noise, less any offset."""

    key, is_sparse = "counts", True

    gain: float
    floor: float

    def __str__(self) -> str:
        if not self.floor:
            return "counts" + f" (gain {self.gain:.3g})" * (self.gain != 1)
        if self.floor < 0:
            return f"counts (gain {self.gain:.3g}, offset {-self.floor:.3g})"
        return (
            f"counts (gain {self.gain:.3g}, read-out floor {(self.gain * self.floor) ** 0.5:.3g})"
        )

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        """The floor has the highest likelihood, and the gain then gives the noise a level of 1."""
        fields = cls.fields(sample.given, sample.centre, sample.usable)
        values = (sample.given + sample.centre)[:, sample.places]
        lowest, highest = np.quantile(values, [0.002, 0.9])
        span = max(highest - lowest, 1e-300)
        rough = likeliest(sample, lambda below: cls(*fields, span / 1e6, below - lowest), span)
        stable = rough.stabilise(sample.given)[:, sample.places]
        level = max(most_noise(stable), 1e-12)
        level *= floor_level(stable / level**0.5) ** 2 if stable.shape[1] > FEW_COLUMNS else 1
        gain = rough.gain * max(level, 1)
        return cls(*fields, gain, rough.floor - ANSCOMBE * gain)

    @classmethod
    def from_law(
        cls, raw: np.ndarray, given: np.ndarray, columns: Columns, is_named: bool
    ) -> tuple[Self, Columns, np.ndarray, Evidence] | None:
        """Whole steps of one size have Poisson's variance, however sparse they are."""
        values, centre = raw[:, columns.varying], columns.centre[columns.varying]
        steps = [np.diff(np.unique(column[~np.isnan(column)])).min() for column in values.T]
        step = float(f"{np.median(steps):.6g}")
        lowest = float(np.quantile(np.nanmin(values, axis=0), 0.1, method="lower"))
        for origin in sorted({0.0, lowest}, key=abs) if step else ():
            measured, follow = _counted((values - origin) / step, columns, is_named)
            if follow.mean() >= 0.5:
                kind = cls(*cls.fields(given, centre, follow), gain=step, floor=-origin)
                if found := kind._poisson_noise(given, is_named):
                    return kind, measured, *found
        return None

    def _poisson_noise(
        self, given: np.ndarray, is_named: bool
    ) -> tuple[np.ndarray, Evidence] | None:
        """The unit and the evidence, if the spectrum has a flat floor at Poisson's level."""
        follow, origin = self.follow, self.zero - self.floor
        on_lattice = origin + self.gain * np.maximum((given - origin) / self.gain, 0).round()
        stable = self.stabilise(np.where(follow, on_lattice, given))
        unit, clean = given.std(axis=0).clip(self.gain / 10), given.mean(axis=0, keepdims=True)
        for _ in range(3):
            unit[follow] = np.sqrt(self.variances(clean).mean(axis=0).clip(LEAST_VARIANCE))[follow]
            axes = fit_axes(stable / unit)
            clean = self.restore(axes.shrink(stable / unit) * unit)
        whitened = (stable - stable.mean(axis=0))[:, follow] / unit[follow]
        level = flat_floor(whitened)[0]
        # Without signal above it, the scatter may be all that a tally of unrelated things has.
        edge = level * bulk_edge(whitened.shape[1] / len(whitened))
        if not (1 / SAME_LEVEL < level < OVER_LOW and spectrum(whitened)[0][0] > SAME_LEVEL * edge):
            if not is_named:
                return None
            level = most_noise(whitened)
        # A whole number that varies widely and on its own, as an age does, is exact.
        own = 1 / (1 - axes.responses).clip(1e-9)
        follow = follow & ((own < OWN_VARIATION) | (own < np.var(stable / unit, axis=0) / 2))
        variances = min(level, 1) * unit**2 * follow
        return unit, Evidence.around(variances, MODEL_ERROR, MODEL_ERROR + max(level - 1, 0))

    @property
    def is_poisson(self) -> bool:
        return (self.gain, self.floor) == (1, 0)

    def variances(self, clean: np.ndarray) -> np.ndarray:
        """Of centred clean rows' noise after `stabilise`. Under five counts it falls short of 1."""
        means, counts = np.geomspace(1e-3, 8, 50), np.arange(40)[:, None]
        chances, stable = poisson.pmf(counts, means), 2 * np.sqrt(counts + ANSCOMBE)
        table = np.sum(chances * (stable - np.sum(chances * stable, axis=0)) ** 2, axis=0)
        return np.interp((clean - self.zero + self.floor) / self.gain, means, table)

    def _forth(self, values: Any) -> Any:
        counts = (values + self.floor) / self.gain + ANSCOMBE
        return 2 * array_module(counts).maximum(counts, 0) ** 0.5

    def _back(self, stable: Any) -> Any:
        """The closed form of the exact unbiased inverse (Mäkitalo and Foi 2011)."""
        d = array_module(stable).maximum(stable, 2 * ANSCOMBE**0.5)
        counts = d**2 / 4 - 1 / 8 + (1.5**0.5 * (2 + 5 / d**2) - 11 / d) / (8 * d)
        return self.gain * counts - self.floor

    def _slope(self, values: np.ndarray) -> np.ndarray:
        return self.gain * np.maximum(self._forth(values) / 2, ANSCOMBE**0.5)


def _counted(counts: np.ndarray, columns: Columns, is_named: bool) -> tuple[Columns, np.ndarray]:
    """The columns with sparse counts no longer taken for codes, and a mask of all counts."""
    whole = ~((np.abs(counts - counts.round()) > 0.02) | (counts < -0.5)).any(axis=0)
    counts = counts.round()
    largest = np.nanmax(counts, axis=0)
    sparse = (largest > 1) & (np.sum(counts == largest, axis=0) < max(SELDOM * len(counts), 2))
    sparse &= OVER_LOW * np.nanvar(counts, axis=0) > np.nanmean(counts, axis=0)
    columns = columns.as_measured(whole & (sparse | is_named) & (np.nanmin(counts, axis=0) == 0))
    return columns, whole & ~columns.discrete
