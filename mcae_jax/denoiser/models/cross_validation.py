"""The folds of one fit, and the error on their held-out rows against PCA's."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mcae_jax.arrays.rows import by_rows, sample_ids
from mcae_jax.denoiser.inference.risk import FOLDS, Risk, make_folds, probe_count, signs
from mcae_jax.denoiser.prepare import Prepared, informative_rows
from mcae_jax.denoiser.settings import Settings
from mcae_jax.errors import InputError
from mcae_jax.noise.axes import LARGE_SAMPLE, SAMPLE, fit_axes, lone_rows

MOST_AXES = 512

# Cleans rows with what the fold of the given number has learnt.
FoldDenoiser = Callable[[int, np.ndarray], np.ndarray]
# The relative error of an estimate of the noise's variance, even where no signal hides in it.
LEVEL_ERROR = 0.02
# Both were chosen for coverage, by benchmarks/noise_kinds.py. The second counts rows.
UNDETECTED_SHARE, LEAST_EXCESS = 0.6, 4.5


class Improvement(NamedTuple):
    """The mean decrease of a row's squared error."""

    mean: float
    standard_error: float

    @property
    def is_clear(self) -> bool:
        return self.mean > self.standard_error


class CrossValidation:
    """`held_out` has a mask for every fold, and `scored` for those that `risk` uses."""

    def __init__(self, prepared: Prepared, groups: np.ndarray | None, settings: Settings) -> None:
        used = informative_rows(prepared.measured)
        if settings.noisy and used.sum() >= 2 * FOLDS:  # At least half of the rows stay.
            used[used] = ~lone_rows(prepared.rows[used])
        self.settings, self.limits = settings, prepared.limits
        self.rows = prepared.rows[used]
        self.measured = prepared.measured[used] & prepared.noise.scored
        if len(self.rows) < FOLDS:
            raise InputError(f"MCAE needs {FOLDS} rows with values in them, not {len(self.rows)}")
        folds = make_folds(len(self.rows), None if groups is None else groups[used])
        self.held_out = folds.held_out()
        # With many rows, two folds score well enough, in half the time.
        self.scored = self.held_out[:2] if len(self.rows) >= SAMPLE else self.held_out

        axes = fit_axes(self.rows, settings.noisy)
        wanted = settings.latent_dim if isinstance(settings.latent_dim, int) else 1
        # Curvature hides signal on axes that look like noise from afar, so some more are kept.
        count = max(min(2 * axes.rank + 2, MOST_AXES), axes.rank * settings.noisy, wanted)
        count = min(count, len(axes.gains))
        self.axes = axes.first(count)
        self.fold_axes = [
            fit_axes(self.rows[~held], settings.noisy).first(count) for held in self.held_out
        ]
        self._ids = [
            ids[sample_ids(len(ids), LARGE_SAMPLE // len(self.scored))]
            for ids in map(np.flatnonzero, self.scored)
        ]
        self._blocks = folds.block[np.concatenate(self._ids)]

    def risk(self, denoise: FoldDenoiser) -> Risk:
        """Every denoiser is scored on the same held-out rows with the same probes."""

        def bounded(fold: int, rows: np.ndarray) -> np.ndarray:
            return denoise(fold, rows).clip(*self.limits)

        count, parts = self.settings.noisy * probe_count(self._blocks.size * self.rows[0].size), []
        for fold, ids in enumerate(self._ids):
            rows, seen = self.rows[ids], self.measured[ids]
            probes = signs(count, rows.shape, fold)
            parts.append(Risk.of(by_rows(partial(bounded, fold)), rows, seen, probes))
        return Risk.joined(parts)

    def improvement(self, better: Risk, worse: Risk) -> Improvement:
        """Neighbouring rows may be alike, so the spread between blocks counts if it is larger."""
        gains = worse.by_row - better.by_row
        by_block = np.bincount(self._blocks, gains - gains.mean())
        blocks = len(np.unique(self._blocks))
        between = np.sqrt(np.sum(by_block**2) * blocks / max(blocks - 1, 1)) / len(gains)
        within = gains.std(ddof=1) / np.sqrt(len(gains))
        return Improvement(float(gains.mean()), float(max(between, within)))

    def error(self, risk: Risk, undetected: float = 0) -> float:
        """A row's mean error. It is rough, since a small fault in the noise level swamps it.

        `undetected` is the signal per row that was taken for noise. A denoiser's error is at least
        about its divergence, which is far steadier.
        """
        noise = risk.seen.sum(axis=1).mean() * self.settings.noisy
        return float(max(risk.mean - noise + undetected, risk.divergences.mean(), 1e-6))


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
    improvement, standard_error = data.improvement(ours, pca)
    undetected = _undetected_signal(data)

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
