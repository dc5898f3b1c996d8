"""Chooses the manifold's dimension, α and number of steps on held-out rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orthogonal_procrustes

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.linear import Axes
from mcae_jax.denoiser.manifold import (
    LOW_DIMENSION,
    Manifold,
    flat_manifold,
    is_projected,
    reconstruct,
)
from mcae_jax.denoiser.manifold_loss import MinimumCurvature
from mcae_jax.denoiser.risk import Trial
from mcae_jax.denoiser.study import Study
from mcae_jax.denoiser.training import Best, Schedule, Task, Trainer, fold_data, padded
from mcae_jax.denoiser.unroll import peel, unroll, unrolled_dimension
from mcae_jax.denoiser.whole_row import WholeRow

ALPHAS = (0.0002, 0.001, 0.007, 0.05, 0.3, 2.0)
FIRST_ALPHA = 0.05
LARGEST_AUTO_DIMENSION = 32
PROBED_ROWS = 48
FEWEST_ROWS_FOR_A_GRAPH = 20
GUIDED_STEPS = 300
STEPS = 1200


class Candidate(NamedTuple):
    dimension: int
    alpha: float
    steps: int
    trial: Trial

    @property
    def risk(self) -> float:
        return float(self.trial.risks.mean())


class Search:
    """`denoiser` supplies the first guess at the dimension, and cleaner rows to chart."""

    def __init__(self, trainer: Trainer, study: Study, denoiser: WholeRow | None) -> None:
        self.trainer, self.study, self.settings = trainer, study, study.settings
        self.cleaned = denoiser.clean(study.rows) if denoiser else study.rows
        self.guess, self.largest = self._first_dimensions(denoiser)
        self.slots = max(self.largest, LOW_DIMENSION)
        self._candidates: dict[tuple[int, float], Candidate] = {}
        self._charts: dict[int, np.ndarray] = {}

    def choose(self) -> Candidate:
        alpha = FIRST_ALPHA if self.settings.alpha == "auto" else self.settings.alpha
        best = self.candidate(self.guess, alpha)
        if self.settings.latent_dim == "auto" and self.settings.noisy:
            best = self._choose_dimension(best)
        return self._choose_alpha(best) if self.settings.alpha == "auto" else best

    def candidate(self, dimension: int, alpha: float) -> Candidate:
        if (dimension, alpha) not in self._candidates:
            folds = zip(self.study.fold_axes, self.study.judged, strict=False)
            splits = [(axes, ~held, held) for axes, held in folds]
            manifolds, steps = self._train(self.trainer, splits, dimension, alpha, None)
            projected = is_projected(dimension, self.settings.noisy)
            trial = self.study.jury.trial(
                lambda i, rows: reconstruct(manifolds[i], rows, projected)
            )
            self._candidates[dimension, alpha] = Candidate(dimension, alpha, steps, trial)
        return self._candidates[dimension, alpha]

    def refit(self, trainer: Trainer, chosen: Candidate) -> Manifold:
        """The chosen manifold, from all the rows."""
        everything = np.ones(len(self.cleaned), bool)
        splits = [(self.study.axes, everything, everything)]
        return self._train(trainer, splits, chosen.dimension, chosen.alpha, chosen.steps)[0][0]

    def _first_dimensions(self, denoiser: WholeRow | None) -> tuple[int, int]:
        """The dimension to start from, and the largest to try."""
        rows, given = self.study.rows, self.settings.latent_dim
        if isinstance(given, int):
            if given >= len(rows):
                raise InputError(f"latent_dim is {given}; it must be below the {len(rows)} rows")
            return given, given
        # A manifold that fills the axes has no curvature.
        most = max(min(self.study.axes.rank - 1, LARGEST_AUTO_DIMENSION), 1)
        if denoiser is None:
            guess = unrolled_dimension(rows, most)
            return guess, guess
        held = rows[self.study.held_out[0]]
        guess = min(
            max(denoiser.local_dimension(held[sample_ids(len(held), PROBED_ROWS)]), 1), most
        )
        return guess, min(guess + (guess < LOW_DIMENSION), most)

    def _choose_dimension(self, first: Candidate) -> Candidate:
        """The smallest that is about as good as the best, by steps from the first guess."""
        best = lowest = first
        while best.dimension > 1:
            smaller = self.candidate(best.dimension * 3 // 4, best.alpha)
            if self._clearly_better(lowest, smaller):
                break
            best, lowest = smaller, min(lowest, smaller, key=lambda candidate: candidate.risk)
        if best is first and first.dimension < self.largest:
            larger = self.candidate(first.dimension + 1, first.alpha)
            return larger if self._clearly_better(larger, first) else first
        return best

    def _choose_alpha(self, first: Candidate) -> Candidate:
        """Few rows judge badly, so a step away from the usual value has to be a clear gain."""
        best = first
        for direction in (1, -1):
            for alpha in ALPHAS[ALPHAS.index(first.alpha) :: direction][1:]:
                if not self._clearly_better(tried := self.candidate(first.dimension, alpha), best):
                    break
                best = tried
            if best is not first:
                break
        unbent = self.candidate(first.dimension, 0.0)
        return unbent if self._clearly_better(unbent, best) else best

    def _clearly_better(self, one: Candidate, other: Candidate) -> bool:
        fall, doubt = self.study.jury.advantage(one.trial, other.trial)
        return fall > doubt

    def _train(
        self,
        trainer: Trainer,
        splits: list[tuple[Axes, np.ndarray, np.ndarray]],
        dimension: int,
        alpha: float,
        steps: int | None,
    ) -> tuple[list[Manifold], int]:
        rows, starts, tasks = self.study.rows, [], []
        for number, (axes, train, held) in enumerate(splits):
            start = flat_manifold(axes, dimension, self.slots, trainer.seed ^ 2 * number)
            data = fold_data(axes, rows[train], rows[held], self.settings.noisy)
            data["train"] = data["train"], padded(self._chart(dimension, axes)[train])
            data["start"] = start._replace(params=None, axes=data.pop("axes"))
            data["recorrupt"] = np.float32(not is_projected(dimension, self.settings.noisy))
            starts.append(start)
            tasks.append(Task(start.params, data | {"alpha": np.float32(alpha)}, int(train.sum())))
        few = self.slots == LOW_DIMENSION
        network = MinimumCurvature(points=16 if few else 4)
        schedule = Schedule(64 if few else 128, 5e-3, 0.03, 150)

        def run(guide: float, steps: int, slack: float, params: list[Any]) -> Best:
            guided = [
                Task(own, task.data | {"guide": np.float32(guide)}, task.rows)
                for own, task in zip(params, tasks, strict=True)
            ]
            return trainer.train(network, guided, schedule, steps, slack)

        params = [start.params for start in starts]
        if dimension <= LOW_DIMENSION:
            params = run(1, GUIDED_STEPS, np.inf, params).params
        if steps is None and self.settings.noisy:
            # A sum over few rows is too unsteady to stop on a small rise.
            best = run(0, STEPS, len(self.study.jury.rows) ** 0.5, params)
        else:
            best = run(0, STEPS if steps is None else steps, np.inf, params)
        pairs = zip(starts, best.params, strict=True)
        return [start._replace(params=params) for start, params in pairs], best.steps

    def _chart(self, dimension: int, axes: Axes) -> np.ndarray:
        """Coordinates along the manifold, turned to agree with the first principal axes."""
        chart = np.zeros((len(self.cleaned), self.slots))
        if dimension <= LOW_DIMENSION:
            if dimension not in self._charts:
                few = dimension > 1 and len(self.cleaned) < FEWEST_ROWS_FOR_A_GRAPH
                self._charts[dimension] = (peel if few else unroll)(self.cleaned, dimension)
            unrolled, flat = self._charts[dimension], axes.coefficients(self.cleaned)[:, :dimension]
            chart[:, :dimension] = unrolled @ orthogonal_procrustes(unrolled, flat)[0]
        return chart
