"""Moves rows onto the manifold, and gives their coordinates there."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.denoiser.models.blend import choose_blend
from mcae_jax.denoiser.models.cross_validation import CrossValidation
from mcae_jax.denoiser.models.manifold.autoencoder import (
    Manifold,
    encode_rows,
    flat_manifold,
    reconstruct,
)
from mcae_jax.denoiser.models.manifold.groups import group_means
from mcae_jax.denoiser.models.manifold.search import Search
from mcae_jax.denoiser.models.stage import Fits, Stage, StageFit
from mcae_jax.denoiser.models.training import Trainer
from mcae_jax.noise.samples import LARGE_SAMPLE, SMALL_SAMPLE


@dataclass(frozen=True)
class OnManifold(Stage):
    """`group_means` show geodesics where the fitted rows are. A flat manifold has none."""

    key, title, stands_alone = "manifold", "manifold", True

    manifold: Manifold
    iterations: int
    alpha: float
    steps: int
    group_means: np.ndarray

    @classmethod
    def fit(cls, data: CrossValidation, earlier: Fits, trainer: Trainer) -> StageFit | None:
        risks = {kind: fit.risk for kind, fit in earlier.items()}
        # Few rows can show a manifold that the other stages miss; many cannot.
        are_few, is_asked = len(data.rows) < SMALL_SAMPLE, isinstance(data.settings.latent_dim, int)
        if not (are_few or is_asked) and choose_blend(data, risks).is_linear:
            return None
        guide = next((fit for fit in earlier.values() if fit.local_dimension), None)
        search = Search(trainer, data, guide)
        best = search.evaluate(search.guess)
        # Where the manifold only embeds, the search waits until that is asked for.
        if are_few or choose_blend(data, risks | {cls: best.risk}).weights.get(cls):
            best = search.choose()

        def finish() -> Stage:
            iterations = search.iterations((chosen := search.choose()).dimension)
            manifold, ids = search.refit(chosen), sample_ids(len(data.rows), LARGE_SAMPLE)
            means = group_means(encode_rows(manifold, data.rows[ids], iterations))
            return cls(manifold, iterations, search.alpha, chosen.steps, means)

        return StageFit(best.predict_held_out, best.risk, finish)

    @classmethod
    def flat(cls, data: CrossValidation) -> Self:
        """The plane of the principal axes that stand out from the noise."""
        settings, dimension = data.settings, max(data.axes.rank, 1)
        manifold = flat_manifold(data.axes, dimension, dimension, settings.seed)
        alpha = 0.0 if settings.alpha == "auto" else settings.alpha
        return cls(manifold, iterations=0, alpha=alpha, steps=0, group_means=np.zeros(0))

    def predict(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        return reconstruct(self.manifold, rows, self.iterations)
