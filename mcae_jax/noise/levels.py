"""Each column's level of Gaussian noise."""

from collections.abc import Callable

import numpy as np

from mcae_jax.core.limits import MOST_COLUMNS
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.model import NoiseModel


def measured_levels(
    rows: np.ndarray, measure: Callable[[np.ndarray], tuple[Columns, NoiseModel]]
) -> tuple[np.ndarray, np.ndarray]:
    """The standard deviations, and whether each is shown or only an upper bound."""
    levels, is_shown = np.zeros(rows.shape[1]), np.zeros(rows.shape[1], bool)
    for ids in np.array_split(np.arange(rows.shape[1]), -(-rows.shape[1] // MOST_COLUMNS)):
        columns, noise = measure(rows[:, ids])
        levels[ids[columns.varying]] = noise.unit * ~columns.discrete
        is_shown[ids[columns.varying]] = noise.smoothed
    return levels, is_shown


def complete_levels(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for rows without gaps, whose outliers count as noise."""

    def measure(rows: np.ndarray) -> tuple[Columns, NoiseModel]:
        centred = (columns := Columns.of(rows, True)).centred(rows)
        rough = NoiseModel.rough(centred, None, columns)
        return columns, rough.measured(centred, np.ones(len(rows), bool), 0, columns)

    levels, is_shown = np.zeros(rows.shape[1]), np.zeros(rows.shape[1], bool)
    if (varies := np.ptp(rows, axis=0) > 0).sum() > 1:
        levels[varies], is_shown[varies] = measured_levels(rows[:, varies], measure)
    return levels, is_shown
