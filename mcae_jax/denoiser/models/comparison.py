"""A blend's error on held-out rows, against PCA's and against the best possible."""

import numpy as np

from mcae_jax.denoiser.inference.risk import Risk
from mcae_jax.denoiser.models.cross_validation import CrossValidation

# The relative error of an estimate of the noise's variance, even where no signal hides in it.
LEVEL_ERROR = 0.02
# Both were chosen for coverage, by benchmarks/noise_kinds.py. The second counts rows.
UNDETECTED_SHARE, LEAST_EXCESS = 0.6, 4.5


def excess_mse(data: CrossValidation, risk: Risk) -> float:
    """(SURE − divergence) per cell, plus the part of the undetected signal that SURE misses."""
    cells = max(risk.seen.sum(axis=1).mean(), 1e-9)
    beyond = (data.error(risk) - risk.divergences.mean()) / cells
    undetected = UNDETECTED_SHARE * _undetected_signal(data) / data.rows.shape[1]
    return float(max(beyond + undetected, LEAST_EXCESS / len(data.rows)))


def best_pca_rank(data: CrossValidation) -> int:
    """An axis is worth keeping if it holds more signal than noise."""
    pairs = zip(data.fold_axes, data.held_out, strict=True)
    energy = np.concatenate([axes.coefficients(data.rows[held]) ** 2 for axes, held in pairs])
    return int(np.argmax(np.cumsum(np.concatenate([[0], energy.mean(axis=0) - 2]))))


def gain_over_pca(data: CrossValidation, ours: Risk, rank: int) -> tuple[float, float]:
    """In dB, with a standard error from the rows and from the level of noise."""
    kept = np.arange(len(data.axes.gains)) < rank
    pca = data.risk(lambda fold, rows: data.fold_axes[fold]._replace(gains=kept).shrink(rows))
    (improvement, standard_error), undetected = (
        data.improvement(ours, pca),
        _undetected_signal(data),
    )

    def decibels(improvement: float, undetected: float) -> float:
        return float(10 * np.log10(max(1 + improvement / data.error(ours, undetected), 1e-3)))

    gain = decibels(improvement, undetected)
    unsure = max(undetected / 2, LEVEL_ERROR * data.rows.shape[1]) * (data.settings.noise == "auto")
    by_rows = decibels(improvement + standard_error, undetected) - gain
    return gain, float(np.hypot(by_rows, decibels(improvement, undetected + unsure) - gain))


def _undetected_signal(data: CrossValidation) -> float:
    """The signal per row that is too weak to show, and so was counted as noise.

    It is part of every method's error. If the axes' signal falls with the square of their number,
    it is twice the detection limit for each axis that is less than four times that strong.
    """
    if data.settings.noise != "auto":
        return 0
    limit = (data.rows.shape[1] / len(data.rows)) ** 0.5
    weak = data.axes.variances < (1 + 4 * limit) * (1 + limit / 4)
    return 2 * limit * int(np.sum(weak & (data.axes.gains > 0)))
