"""What the noise is, and the units in which it has size 1."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.errors import MOST_COLUMNS
from mcae_jax.noise.axes import LARGE_SAMPLE
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import (
    SAME_LEVEL,
    SMALLEST_SHARE,
    Evidence,
    is_random_walk,
    spectral_noise,
)
from mcae_jax.noise.families.gaussian import Gaussian
from mcae_jax.noise.family import EXAMINED_COLUMNS, Family
from mcae_jax.noise.floor import FEWEST_DIRECTIONS, floor_evidence
from mcae_jax.noise.local import FEW_COLUMNS, background_evidence, local_noise

# Stands in for the noise of clean rows, as a share of their radius, so that α keeps its meaning.
CLEAN_UNIT = 0.01


class NoiseModel(NamedTuple):
    """A `kind` of noise, with a level for each varying column once the kind has stabilised it.

    The stages learn as if all of `unit` were noise. Rows are corrected only for the `evidence`.
    """

    unit: np.ndarray
    noisy: bool
    evidence: Evidence
    kind: Family = Gaussian()

    @classmethod
    def rough(cls, rows: np.ndarray, given: np.ndarray | None, columns: Columns) -> Self:
        """Good enough to fill gaps and find jumps by. `given` has the user's deviations, if any."""
        spread, telling = rows.std(axis=0), _telling(columns)
        noisy = given is None or bool(given.any())
        unit, variances = spread.copy(), np.zeros_like(spread)
        if not noisy:
            unit[:] = CLEAN_UNIT * np.linalg.norm(spread)
        elif given is not None:
            levels = given[columns.varying]
            unit[telling] = np.maximum(levels, SMALLEST_SHARE * spread)[telling]
            variances = levels**2 * ~columns.discrete
        elif telling.sum() > FEW_COLUMNS:
            unit[telling] = spectral_noise(_thinned(rows, np.ones(len(rows), bool))[:, telling])
        else:
            # Low enough that the linear model keeps every direction in which the rows vary.
            lowest = np.linalg.eigvalsh(np.corrcoef(rows[:, telling].T))[0]
            unit[telling] *= np.sqrt((max(lowest, 0) + SMALLEST_SHARE**2) / 2)
        return cls(unit, noisy, Evidence.exactly(variances))

    def measured(
        self, rows: np.ndarray, wanted: np.ndarray, drawn: float, columns: Columns
    ) -> Self:
        """The final model, once the gaps are settled. A share `drawn` of the cells is not real."""
        examined = rows[:, ~columns.discrete][:, :EXAMINED_COLUMNS]
        is_walk = min(examined.shape) > FEW_COLUMNS and is_random_walk(examined)
        rows, unit, telling = _thinned(rows, wanted), self.unit.copy(), _telling(columns)
        evidence = self.evidence
        if telling.sum() <= FEW_COLUMNS:
            unit[telling], local = local_noise(rows[:, telling])
            evidence = local.spread_over(telling, len(unit))
        clarity = rows.std(axis=0) / unit
        # Copies and totals: their noise fell to near its floor, or far below the others'.
        exact = clarity > np.clip(30 * np.median(clarity), 100, 0.2 / SMALLEST_SHARE)
        if (usable := ~columns.discrete & ~exact).sum() > FEWEST_DIRECTIONS:
            floor = floor_evidence(rows[:, usable], unit[usable], drawn)
            if not floor.level.any():
                means = (columns.centre[columns.varying] + rows.mean(axis=0))[usable]
                floor = background_evidence(rows[:, usable], means)
            floor = floor.spread_over(usable, len(unit))
            # A detected level is a better unit than a column's own bound.
            agrees = np.isclose(floor.level, unit**2, rtol=SAME_LEVEL - 1, atol=0)
            unit = np.where((floor.low > evidence.low) & ~agrees, floor.level**0.5, unit)
            evidence = evidence.or_stronger(floor)
        return self._replace(unit=unit, evidence=evidence.times(usable & (not is_walk)))

    @property
    def deviations(self) -> np.ndarray:
        """In the data's units, at each column's centre."""
        return np.sqrt(self.evidence.level) * self.kind.deviations

    @property
    def least_jumps(self) -> np.ndarray:
        """In the model's units. A column of sparse counts has little noise, but in large steps."""
        steps = self.unit.clip(max=1) if self.kind.is_sparse else np.ones_like(self.unit)
        return self.kind.jump_deviations / steps

    @property
    def is_coarse(self) -> bool:
        """Whether most counts are under about 1, which no transform makes Gaussian."""
        return self.kind.is_sparse and bool(np.median(self.unit) < 0.75)

    def exactly(self, deviations: np.ndarray) -> Evidence:
        """From the user's `deviations`."""
        return Evidence.exactly((deviations / self.kind.deviations) ** 2.0)

    def only_in(self, columns: np.ndarray) -> Self:
        """With no noise to remove outside this mask."""
        return self._replace(evidence=self.evidence.times(columns))

    @property
    def whitened(self) -> Evidence:
        return self.evidence.times(self.unit**-2.0)

    @property
    def smoothed(self) -> np.ndarray:
        """The columns whose values may change."""
        return (self.evidence.level > 0) | (not self.noisy)

    @property
    def scored(self) -> np.ndarray:
        """A gain in a column that is left alone is none. If all are, the embedding needs them."""
        return self.smoothed | ~self.smoothed.any()

    def whiten(self, centred: Any) -> Any:
        return self.kind.stabilise(centred) / self.unit

    def unwhiten(self, rows: Any) -> Any:
        return self.kind.restore(rows * self.unit)


def _telling(columns: Columns) -> np.ndarray:
    """Flags and codes say nothing of the noise, but where they abound they need units too."""
    continuous = ~columns.discrete
    return continuous | (continuous.sum() < max(len(continuous) / 2, 2))


def _thinned(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A sample of the wanted rows, unless a column would be constant in it."""
    thinned = rows[wanted][sample_ids(int(wanted.sum()), LARGE_SAMPLE)]
    return thinned if np.ptp(thinned, axis=0).all() else rows


def measured_levels(
    rows: np.ndarray, measure: Callable[[np.ndarray], tuple[Columns, NoiseModel]]
) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviations, and whether each is detected or only an upper bound."""
    levels, is_detected = np.zeros(rows.shape[1]), np.zeros(rows.shape[1], bool)
    for ids in np.array_split(np.arange(rows.shape[1]), -(-rows.shape[1] // MOST_COLUMNS)):
        columns, noise = measure(rows[:, ids])
        levels[ids[columns.varying]] = noise.unit * ~columns.discrete
        is_detected[ids[columns.varying]] = noise.smoothed
    return levels, is_detected


def complete_levels(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for rows without gaps, whose outliers count as noise."""

    def measure(rows: np.ndarray) -> tuple[Columns, NoiseModel]:
        centred = (columns := Columns.of(rows, True)).centred(rows)
        rough = NoiseModel.rough(centred, None, columns)
        return columns, rough.measured(centred, np.ones(len(rows), bool), 0, columns)

    levels, is_detected = np.zeros(rows.shape[1]), np.zeros(rows.shape[1], bool)
    if (varies := np.ptp(rows, axis=0) > 0).sum() > 1:
        levels[varies], is_detected[varies] = measured_levels(rows[:, varies], measure)
    return levels, is_detected
