"""Moves rows onto the manifold, and gives their coordinates there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mcae_jax.denoiser.assessment.cross_validation import CrossValidation
from mcae_jax.denoiser.assessment.risk import best_blend
from mcae_jax.denoiser.assessment.verdict import is_linear, judge
from mcae_jax.denoiser.stages.manifold.autoencoder import (
    Manifold,
    flat_manifold,
    reconstruct,
)
from mcae_jax.denoiser.stages.manifold.projector import Projector
from mcae_jax.denoiser.stages.manifold.search import Search
from mcae_jax.denoiser.stages.stage import Stage, StageFit
from mcae_jax.denoiser.stages.training import Trainer


@dataclass(frozen=True)
class OnManifold(Stage):
    key, title, stands_alone = "manifold", "manifold", True

    manifold: Manifold
    projector: Projector
    alpha: float
    steps: int

    @classmethod
    def fit(
        cls, data: CrossValidation, earlier: Sequence[StageFit], trainer: Trainer
    ) -> StageFit | None:
        settings, risks = data.settings, [fit.risk for fit in earlier]
        # Few rows can show a manifold that the other stages miss; many cannot.
        optional = settings.latent_dim == "auto" and data.plenty
        if optional and is_linear(judge(data, best_blend(risks)[1], risks[0])):
            return None
        search = Search(trainer, data, next((fit for fit in earlier if fit.local_dimension), None))
        best, unbent = search.choose_dimension(), None
        # Where the manifold only embeds, its α is not worth a search.
        if not (data.plenty and settings.noisy) or best_blend([*risks, best.risk])[0][-1]:
            best, unbent = search.choose_alpha(best), search.evaluate(best.dimension, 0.0).risk

        def finish() -> Stage:
            projector = Projector.suited_to(best.dimension, settings.noisy)
            return cls(search.refit(best), projector, best.alpha, best.steps)

        return StageFit(best.predict_held_out, best.risk, finish, unbent)

    @classmethod
    def flat(cls, data: CrossValidation) -> Self:
        """The plane of the principal axes that stand out from the noise."""
        settings, dimension = data.settings, max(data.axes.rank, 1)
        manifold = flat_manifold(data.axes, dimension, dimension, settings.seed)
        alpha = 0.0 if settings.alpha == "auto" else settings.alpha
        return cls(manifold, Projector.suited_to(dimension, settings.noisy), alpha, steps=0)

    def predict(self, rows: np.ndarray, estimate: np.ndarray) -> np.ndarray:
        return reconstruct(self.manifold, rows, self.projector)
