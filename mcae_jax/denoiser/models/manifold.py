"""The stage that moves rows onto a manifold, whose dimension held-out rows choose."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import orthogonal_procrustes

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.denoiser.inference.risk import Risk
from mcae_jax.denoiser.models.autoencoder import (
    Manifold,
    MinimumCurvature,
    encode_rows,
    flat_manifold,
    group_means,
    reconstruct,
)
from mcae_jax.denoiser.models.cross_validation import CrossValidation, FoldDenoiser
from mcae_jax.denoiser.models.stage import Fits, Stage, StageFit, choose_blend
from mcae_jax.denoiser.models.training import (
    FoldProblem,
    Hyperparameters,
    Trainer,
    fold_data,
    padded,
)
from mcae_jax.errors import InputError
from mcae_jax.noise.axes import LARGE_SAMPLE, SMALL_SAMPLE, Axes
from mcae_jax.objective.charts import LOW_DIMENSION, peel, unroll, unrolled_dimension

# In units of (noise × radius)². Searching four decades gains under 0.05 dB on the benchmarks.
ALPHA = 0.05
# The encoder starts near, and Newton's method converges fast from there.
ITERATIONS = 6
LARGEST_AUTO_DIMENSION = 32
PROBED_ROWS = 48
FEWEST_ROWS_FOR_A_GRAPH = 20
GUIDED_STEPS = 300
STEPS = 1200


class Candidate(NamedTuple):
    dimension: int
    steps: int
    predict_held_out: FoldDenoiser
    risk: Risk


class Search:
    """`guide` supplies the first guess at the dimension, and cleaner rows to chart."""

    def __init__(self, trainer: Trainer, data: CrossValidation, guide: StageFit | None) -> None:
        self.trainer, self.data, self.settings = trainer, data, data.settings
        self.cleaned = guide.finish().predict(data.rows, data.rows) if guide else data.rows
        self.guess, self.largest = self._first_dimensions(guide.local_dimension if guide else None)
        self.alpha = ALPHA if self.settings.alpha == "auto" else self.settings.alpha
        self.slots = max(self.largest, LOW_DIMENSION)
        self._tried: dict[int, Candidate] = {}
        self._charts: dict[int, np.ndarray] = {}

    def choose(self) -> Candidate:
        """The smallest that is about as good as the best, by steps from the first guess."""
        best = lowest = first = self.evaluate(self.guess)
        if isinstance(self.settings.latent_dim, int) or not self.settings.noisy:
            return first
        while best.dimension > 1:
            smaller = self.evaluate(best.dimension * 3 // 4)
            if self.data.improvement(lowest.risk, smaller.risk).is_clear:
                break
            best, lowest = smaller, min(lowest, smaller, key=lambda point: point.risk.mean)
        if best is first and first.dimension < self.largest:
            larger = self.evaluate(first.dimension + 1)
            return larger if self.data.improvement(larger.risk, first.risk).is_clear else first
        return best

    def evaluate(self, dimension: int) -> Candidate:
        if dimension not in self._tried:
            folds = zip(self.data.fold_axes, self.data.scored, strict=False)
            manifolds, steps = self._train([(a, ~held, held) for a, held in folds], dimension, None)

            def predict(fold: int, rows: np.ndarray) -> np.ndarray:
                return reconstruct(manifolds[fold], rows, self.iterations(dimension))

            self._tried[dimension] = Candidate(dimension, steps, predict, self.data.risk(predict))
        return self._tried[dimension]

    def iterations(self, dimension: int) -> int:
        """Of projection. Many noisy coordinates need shrinking instead."""
        return ITERATIONS if dimension <= LOW_DIMENSION or not self.settings.noisy else 0

    def refit(self, chosen: Candidate) -> Manifold:
        """The chosen manifold, from all the rows."""
        everything = np.ones(len(self.cleaned), bool)
        splits = [(self.data.axes, everything, everything)]
        return self._train(splits, chosen.dimension, chosen.steps)[0][0].trimmed()

    def _first_dimensions(
        self, local_dimension: Callable[[np.ndarray], int] | None
    ) -> tuple[int, int]:
        """The dimension to start from, and the largest to try."""
        rows, given = self.data.rows, self.settings.latent_dim
        if isinstance(given, int):
            if given >= len(rows):
                raise InputError(f"latent_dim is {given}; it must be below the {len(rows)} rows")
            return given, given
        # A manifold that fills the axes has no curvature.
        most = max(min(self.data.axes.rank - 1, LARGEST_AUTO_DIMENSION), 1)
        if local_dimension is None:
            guess = unrolled_dimension(rows, most)
            return guess, guess
        held = rows[self.data.held_out[0]]
        guess = min(max(local_dimension(held[sample_ids(len(held), PROBED_ROWS)]), 1), most)
        return guess, min(guess + (guess < LOW_DIMENSION), most)

    def _train(
        self, splits: list[tuple[Axes, np.ndarray, np.ndarray]], dimension: int, steps: int | None
    ) -> tuple[list[Manifold], int]:
        rows, noisy, starts, problems = self.data.rows, self.settings.noisy, [], []
        for fold, (axes, train, held) in enumerate(splits):
            start = flat_manifold(axes, dimension, self.slots, self.trainer.seed_for(fold))
            arrays = fold_data(axes, rows[train], rows[held], noisy)
            arrays["train"] = arrays["train"], padded(self._chart(dimension, axes)[train])
            arrays["start"] = start._replace(params=None, axes=arrays.pop("axes"))
            arrays["corrupt"] = np.float32(not self.iterations(dimension))
            arrays["alpha"] = np.float32(self.alpha)
            starts.append(start)
            problems.append(FoldProblem(start.params, arrays, int(train.sum())))
        few = self.slots == LOW_DIMENSION
        objective = MinimumCurvature(points=16 if few else 4)
        hyperparameters = Hyperparameters(
            batch_size=64 if few else 128, learning_rate=5e-3, weight_decay=0.03, report_every=150
        )

        def run(params: list[Any], guide: float, steps: int, slack: float) -> tuple[list[Any], int]:
            guided = [
                problem._replace(params=own, data=problem.data | {"guide": np.float32(guide)})
                for own, problem in zip(params, problems, strict=True)
            ]
            return self.trainer.train(objective, guided, hyperparameters, steps, slack)

        params = [start.params for start in starts]
        if dimension <= LOW_DIMENSION:
            params, _ = run(params, guide=1, steps=GUIDED_STEPS, slack=np.inf)
        # A sum over few rows is too unsteady to stop on a small rise.
        slack = sum(map(np.sum, self.data.scored)) ** 0.5 if steps is None and noisy else np.inf
        params, steps = run(params, guide=0, steps=STEPS if steps is None else steps, slack=slack)
        trained = [start._replace(params=own) for start, own in zip(starts, params, strict=True)]
        return trained, steps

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
