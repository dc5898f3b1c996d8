"""A fitted denoiser, in the model's units."""

from typing import NamedTuple

import numpy as np

from mcae_jax.denoiser import gaps
from mcae_jax.denoiser.cellwise import Cellwise
from mcae_jax.denoiser.manifold import Manifold, is_projected, reconstruct
from mcae_jax.denoiser.whole_row import WholeRow

REFILLS = 5


class Blend(NamedTuple):
    """Each stage's weight in a denoised row."""

    linear: float = 0.0
    whole_row: float = 0.0
    cellwise: float = 0.0
    manifold: float = 0.0


class Model(NamedTuple):
    """A stage that the blend does not use is None."""

    manifold: Manifold
    whole_row: WholeRow | None
    cellwise: Cellwise | None
    blend: Blend
    limits: np.ndarray
    noisy: bool
    clipped: bool

    @property
    def projected(self) -> bool:
        return is_projected(self.manifold.dimension, self.noisy)

    def jumps(self, rows: np.ndarray) -> np.ndarray:
        if not self.noisy:
            return np.zeros(rows.shape, bool)
        return gaps.find_jumps(self.manifold.axes, rows)

    def complete(self, rows: np.ndarray) -> np.ndarray:
        """The rows with a likely value in every gap, jump and clipped cell."""
        known = np.where(self.jumps(rows), np.nan, rows)
        missing, sides = np.isnan(known), gaps.clipped_sides(known, self.limits) * self.clipped
        rows, unsure = gaps.fill(self.manifold.axes, known), (missing | (sides != 0)).any(axis=1)
        # The cellwise stage is too slow to repeat.
        quick = self._replace(cellwise=None)
        for _ in range(REFILLS if unsure.any() else 0):
            clean = quick.clean(rows[unsure])
            restored = gaps.unclip(known[unsure], sides[unsure], clean)
            rows[unsure] = np.where(missing[unsure], clean, restored)
        return rows

    def clean(self, rows: np.ndarray) -> np.ndarray:
        """Complete rows, denoised."""
        linear = self.manifold.axes.shrink(rows)
        whole = self.whole_row.clean(rows) if self.whole_row else linear
        cells = self.cellwise.correct(rows, whole) if self.cellwise else whole
        nearest = linear
        if self.blend.manifold:
            nearest = reconstruct(self.manifold, rows, self.projected)
        stages = np.stack([linear, whole, cells, nearest]).clip(*self.limits)
        return np.tensordot(self.blend, stages, 1)
