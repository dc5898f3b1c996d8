"""What the noise is, and the units in which it has size 1."""

from typing import Any, NamedTuple, Self

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.denoiser.estimator_settings import Settings
from mcae_jax.denoiser.noise.local import FEW_COLUMNS, local_noise
from mcae_jax.denoiser.noise.spectral import SMALLEST_SHARE, spectral_noise

# They fix a column's level to about 1%.
NOISE_ROWS = 4000
# Stands in for the noise of clean rows, as a share of their radius, so that α keeps its meaning.
CLEAN_UNIT = 0.01


class NoiseModel(NamedTuple):
    """Gaussian and independent between cells, with a level for each varying column."""

    unit: np.ndarray
    noisy: bool

    @classmethod
    def rough(cls, rows: np.ndarray, settings: Settings, varying: np.ndarray) -> Self:
        """From complete rows. It is quick, and good enough to fill gaps and find jumps by."""
        spread, given = rows.std(axis=0), settings.noise
        if not settings.noisy:
            unit = np.full(len(varying), CLEAN_UNIT * np.linalg.norm(spread))
        elif given != "auto":
            levels = np.array(given)[varying] if isinstance(given, list) else given
            unit = np.maximum(levels, SMALLEST_SHARE * spread)
        elif len(varying) > FEW_COLUMNS:
            unit = spectral_noise(_thinned(rows, np.ones(len(rows), bool)))
        else:
            # Low enough that the linear model keeps every direction in which the rows vary.
            correlations = np.corrcoef(rows.T) + SMALLEST_SHARE**2 * np.eye(len(varying))
            unit = spread * np.sqrt(max(np.linalg.eigvalsh(correlations)[0], SMALLEST_SHARE**2) / 2)
        return cls(unit, settings.noisy)

    def refined(self, rows: np.ndarray, informative: np.ndarray, settings: Settings) -> Self:
        """The final model, once the gaps are settled."""
        if settings.noise == "auto" and rows.shape[1] <= FEW_COLUMNS:
            return self._replace(unit=local_noise(_thinned(rows, informative)))
        return self

    @property
    def deviations(self) -> np.ndarray:
        return self.unit * self.noisy

    def whiten(self, centred: Any) -> Any:
        return centred / self.unit

    def unwhiten(self, rows: Any) -> Any:
        return rows * self.unit


def _thinned(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A sample of the wanted rows, unless a column would be constant in it."""
    thinned = rows[wanted][sample_ids(int(wanted.sum()), NOISE_ROWS)]
    return thinned if np.ptp(thinned, axis=0).all() else rows
