"""The rows of one fit, split into folds, with each fold's own principal axes."""

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.assessment.folds import FOLDS, Folds, make_folds
from mcae_jax.denoiser.assessment.risk import SteinScorer
from mcae_jax.denoiser.axes import fit_axes
from mcae_jax.denoiser.estimator_settings import Settings
from mcae_jax.denoiser.prepare.rows import Prepared, informative_rows

# Enough to tell methods apart that differ by 0.05 dB.
SCORED_ROWS = 3000
MOST_AXES = 512
# With this many rows, two folds score well enough, in half the time.
PLENTY_OF_ROWS = 1000


class CrossValidation:
    """`held_out` has a mask for every fold, and `scored` for those that `scorer` uses."""

    def __init__(self, prepared: Prepared, groups: np.ndarray | None, settings: Settings) -> None:
        used = informative_rows(prepared.measured)
        self.settings, self.limits = settings, prepared.limits
        self.rows = prepared.rows[used]
        self.measured = prepared.measured[used] & prepared.noise.scored
        if len(self.rows) < FOLDS:
            raise InputError(f"MCAE needs {FOLDS} rows with values in them, not {len(self.rows)}")
        folds = make_folds(len(self.rows), None if groups is None else groups[used])
        self.held_out = folds.held_out()
        self.plenty = len(self.rows) >= PLENTY_OF_ROWS
        self.scored = self.held_out[:2] if self.plenty else self.held_out

        axes = fit_axes(self.rows, settings.noisy)
        wanted = settings.latent_dim if isinstance(settings.latent_dim, int) else 1
        # Curvature hides signal on axes that look like noise from afar, so some more are kept.
        count = max(min(2 * axes.rank + 2, MOST_AXES), axes.rank * settings.noisy, wanted)
        count = min(count, len(axes.gains))
        self.axes = axes.first(count)
        self.fold_axes = [
            fit_axes(self.rows[~held], settings.noisy).first(count) for held in self.held_out
        ]

        ids = np.flatnonzero(np.any(self.scored, axis=0))
        ids = ids[sample_ids(len(ids), SCORED_ROWS)]
        scored = Folds(folds.block[ids], folds.fold[ids])
        self.scorer = SteinScorer(
            self.rows[ids], self.measured[ids], scored, self.limits, settings.noisy
        )
