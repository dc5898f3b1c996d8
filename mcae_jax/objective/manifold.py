"""A Gaussian-process manifold (Lawrence 2005), on the chart that predicts held-out rows best."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.stats import sem

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.noise.axes import spectrum
from mcae_jax.noise.evidence import SMALLEST_SHARE
from mcae_jax.objective.charts import candidate_charts, closed_charts
from mcae_jax.objective.topology import VECTOR_SIZES, normalised

# The logarithms of the inverse length, of the linear part's weight and of the nugget.
FIRST_LOGS, LOG_BOUNDS = np.array([-0.5, -1.0, -3.0]), [(-3, 4), (-8, 5), (-14, 4)]
JITTER = 1e-6
# Codes move in smaller steps than the logarithms, so that L-BFGS's first steps keep their order.
CODE_STEP = 0.2
# The cost of a fit goes as the cube of its rows.
FEW_ROWS, FOLDS = 300, 5
# A network loses some of a curved manifold's lead, so that must remove this share of PCA's error.
LEAD = 0.2
# An outlier's squared miss over the median squared distance of a row from the centre.
OUTLYING = 10
# Iterations of L-BFGS. A trial of a chart or a fold gets fewer where there are more rows.
FEWEST_ITERATIONS, MOST_ITERATIONS, ROW_ITERATIONS = 15, 100, 3000
# Closed charts whose costs differ by less than this for each row are equally likely.
TIED = 0.1
# A virtual code strays from a row's by this many times the steps to its neighbours.
REACH = 1.1


class Process(NamedTuple):
    """Regresses centred `rows` on their `codes`. The kernel is a Gaussian plus an affine one.

    With a `topology` the codes stay unit vectors, on which that kernel is periodic.
    """

    rows: np.ndarray
    codes: np.ndarray
    logs: np.ndarray = FIRST_LOGS
    topology: str | None = None

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return self._kernel(codes)[0] @ (self._precision()[0] @ self.rows)

    def fitted(
        self, iterations: int, moves_codes: bool = True, is_stiff: bool = False
    ) -> "Process":
        """With a higher marginal likelihood. A stiff kernel is at least one unit of code wide."""
        free = self.codes.size * moves_codes

        def stepped(x: np.ndarray) -> np.ndarray:
            return self.codes + (CODE_STEP * x[3:].reshape(self.codes.shape) if free else 0)

        def moved(x: np.ndarray) -> Process:
            return self._replace(codes=normalised(stepped(x), self.topology), logs=x[:3])

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, by_logs, by_codes = moved(x).cost()
            by_codes = self._before_normalising(by_codes, stepped(x))
            return value, np.append(by_logs, CODE_STEP * by_codes.ravel()[:free])

        start, bounds = np.append(self.logs, np.zeros(free)), LOG_BOUNDS + [(None, None)] * free
        if is_stiff:
            bounds[0] = LOG_BOUNDS[0][0], 0
        found = minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": iterations})
        return moved(found.x)

    def cost(self) -> tuple[float, np.ndarray, np.ndarray]:
        """−2 log likelihood of a column at the best amplitude, and its slopes in logs and codes."""
        (inverse_length, linear, nugget), codes = np.exp(self.logs), self.codes
        precision, log_determinant, gaussian, squares = self._precision()
        weights = precision @ self.rows
        misfit = np.vdot(weights, self.rows)
        by_kernel = precision - len(codes) / misfit * (weights @ weights.T)
        pulls, by_products = by_kernel * gaussian, linear * by_kernel @ codes
        by_logs = -np.vdot(pulls, squares), np.vdot(by_products, codes), nugget * by_kernel.trace()
        by_distances = inverse_length**2 * _pull(pulls, codes, codes)
        value = log_determinant + len(codes) * np.log(misfit)
        return value, np.array(by_logs), 2 * (by_distances + by_products)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """The points of the manifold that are reached from those of the nearest fitted rows."""
        (inverse_length, linear, _), weights = np.exp(self.logs), self._precision()[0] @ self.rows
        start = self.codes[cdist(rows, self.rows).argmin(axis=1)]

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            codes = normalised(x.reshape(start.shape), self.topology)
            kernel, gaussian, _ = self._kernel(codes)
            by_kernel = 2 * (errors := kernel @ weights - rows) @ weights.T
            slopes = inverse_length**2 * _pull(by_kernel * gaussian, codes, self.codes)
            slopes += linear * by_kernel @ self.codes
            return np.vdot(errors, errors), self._before_normalising(slopes, x).ravel()

        found = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 30})
        return self.decode(normalised(found.x.reshape(start.shape), self.topology))

    def round_trip_error(self) -> float:
        """The mean squared error of a row that is encoded and decoded by fits to the others."""
        centre, size = self.codes.mean(axis=0), self.rows.var(axis=0).sum() ** 0.5
        encoder = Process(self.codes - centre, self.rows / size).fitted(25, moves_codes=False)
        codes = normalised(centre + encoder._held_out(encoder.codes), self.topology)
        return np.mean((self._held_out(codes) - self.rows) ** 2)

    def _before_normalising(self, slopes: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The slopes in free codes, from those in their unit vectors."""
        if self.topology is None:
            return slopes
        own, vectors = (x.reshape(-1, VECTOR_SIZES[self.topology]) for x in (slopes, codes))
        squares = np.sum(vectors**2, axis=1, keepdims=True)
        along = np.sum(own * vectors, axis=1, keepdims=True) * vectors / squares
        return ((own - along) / squares**0.5).reshape(slopes.shape)

    def _held_out(self, codes: np.ndarray) -> np.ndarray:
        """The point of each row's entry in `codes`, as the other rows predict it."""
        kernel, precision = self._kernel(codes)[0], self._precision()[0]
        shares = np.sum(kernel * precision, axis=1) / precision.diagonal()
        return (kernel - np.diag(shares)) @ (precision @ self.rows)

    def _kernel(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inverse_length, linear, _ = np.exp(self.logs)
        squares = inverse_length**2 * cdist(codes, self.codes, "sqeuclidean")
        gaussian = np.exp(-squares / 2)
        return gaussian + linear * codes @ self.codes.T + 1, gaussian, squares

    def _precision(self) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        kernel, gaussian, squares = self._kernel(self.codes)
        # A line search may try huge codes, whose products round the jitter away.
        jitter = JITTER * max(1, JITTER * kernel.max())
        kernel[np.diag_indices(len(kernel))] += np.exp(self.logs[2]) + jitter
        factor = np.linalg.cholesky(kernel)
        inverse = lapack.dtrtri(factor, lower=True)[0]
        return inverse.T @ inverse, 2 * np.log(factor.diagonal()).sum(), gaussian, squares


def _pull(weights: np.ndarray, codes: np.ndarray, towards: np.ndarray) -> np.ndarray:
    return weights @ towards - weights.sum(axis=1)[:, None] * codes


class Manifold(NamedTuple):
    """Its points are coordinates in the orthonormal columns of `basis`.

    `misses` are the rows less their nearest points on fits to the other folds.
    """

    name: str
    codes: np.ndarray
    decode: Callable[[np.ndarray], np.ndarray]
    misses: np.ndarray
    basis: Any = None
    topology: str | None = None

    @property
    def error(self) -> float:
        return np.sum(self.misses**2) / len(self.misses)

    def is_ahead_of(self, other: "Manifold", lead: float) -> bool:
        """Whether its error is lower by `lead`, and row by row by two standard errors."""
        own, others = (np.sum(x.misses**2, axis=1) + SMALLEST_SHARE**2 for x in (self, other))
        gains = np.log(others / own)
        return other.error - self.error > lead and gains.mean() > 2 * sem(gains)

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Codes between and just beyond those of the rows, and their points."""
        random, (rows, dimension) = np.random.default_rng(0), self.codes.shape
        neighbours = cdist(self.codes, self.codes).argsort(axis=1)[:, 1 : dimension + 3]
        steps, ids = self.codes[neighbours] - self.codes[:, None], np.arange(count) % rows
        weights = random.normal(0, REACH / steps.shape[1] ** 0.5, (count, steps.shape[1]))
        codes = self.codes[ids] + np.einsum("ck,ckm->cm", weights, steps[ids])
        return (codes := normalised(codes, self.topology)), self.decode(codes)


def outlying(rows: np.ndarray, dimension: int) -> np.ndarray:
    """The numbers of the sampled rows that lie far off the others' plane."""
    ids = sample_ids(len(rows), FEW_ROWS)
    places = np.transpose(np.linalg.qr((rows[ids] - rows[ids].mean(axis=0)).T, "r"))
    usual = np.median(np.sum((places - np.median(places, axis=0)) ** 2, axis=1))
    is_far = np.sum(_flat_manifold(places, dimension).misses ** 2, axis=1) > OUTLYING * usual
    # More than one in ten are a cluster of their own.
    return ids[is_far & (10 * is_far.sum() <= len(ids))]


def chosen_manifold(
    rows: np.ndarray,
    charted: np.ndarray,
    dimension: int,
    noise: float,
    chart: Any,
    topology: str | None,
) -> tuple[Manifold, Manifold]:
    """The one that `chart` asks for, and PCA's plane. `noise` is the rows' summed sure variance.

    Charts are drawn from the denoised rows `charted`, since noise can short-circuit a graph.
    """
    ids, name = sample_ids(len(rows), FEW_ROWS), chart if isinstance(chart, str) else "given"
    basis, triangle = np.linalg.qr(rows[ids].T)
    plane = _flat_manifold(triangle.T, dimension)._replace(basis=basis)
    if name == "flat":
        return plane, plane
    if name == "given":
        charts = {name: chart[ids]}
    elif topology:
        charts = closed_charts(charted, ids, dimension, topology)
    else:
        charts = candidate_charts(charted, ids, dimension)
    charts = {key: codes for key, codes in charts.items() if name == "auto" or key.startswith(name)}
    curved = _curved_manifold(triangle.T, charts, topology)._replace(basis=basis)
    # No manifold removes the noise of held-out rows.
    removable = max(plane.error - noise * (1 - dimension / rows.shape[1]), 0)
    is_ahead = curved.is_ahead_of(plane, LEAD * removable + SMALLEST_SHARE**2)
    return curved if is_ahead or topology or name != "auto" else plane, plane


def _flat_manifold(rows: np.ndarray, dimension: int) -> Manifold:
    def nearest(held: np.ndarray) -> np.ndarray:
        mean = rows[~held].mean(axis=0)
        axes = spectrum(rows[~held] - mean)[1][:, :dimension]
        return mean + (rows[held] - mean) @ axes @ axes.T

    axes = spectrum(rows)[1][:, :dimension]
    return Manifold("flat", rows @ axes, lambda codes: codes @ axes.T, _misses(rows, nearest))


def _curved_manifold(
    rows: np.ndarray, charts: dict[str, np.ndarray], topology: str | None
) -> Manifold:
    """From the chart that predicts held-out rows best, both from their codes and from themselves.

    The likelihood is a sum of such predictions. Alone it would favour a wrinkled chart, which no
    encoder can learn.
    """

    def tried(rows: np.ndarray, codes: np.ndarray) -> Process:
        iterations = np.clip(ROW_ITERATIONS // len(rows), FEWEST_ITERATIONS, MOST_ITERATIONS)
        process = Process(rows, codes, topology=topology)
        return process.fitted(FEWEST_ITERATIONS, moves_codes=False).fitted(iterations)

    def nearest(held: np.ndarray) -> np.ndarray:
        return tried(rows[~held], charts[name][~held]).nearest(rows[held])

    trials = {name: tried(rows, codes) for name, codes in charts.items()}
    costs = {name: trial.cost()[0] for name, trial in trials.items()}
    likeliest = sorted(costs, key=costs.__getitem__)[: 2 * FEW_ROWS // len(rows)]
    name = min(
        likeliest, key=lambda x: costs[x] + len(rows) / 2 * np.log(trials[x].round_trip_error())
    )
    if topology and name != "given":
        tied = sorted(x for x in costs if costs[x] < min(costs.values()) + TIED * len(rows))
        name = _most_typical({x: trials[x].codes for x in tied}) if len(tied) > 2 else name
        # A graph bunches the codes, and a narrow kernel follows it. A stiff one spreads them out.
        stiff = Process(rows, trials[name].codes, topology=topology)
        stiff = stiff.fitted(FEWEST_ITERATIONS, moves_codes=False, is_stiff=True)
        charts = {name: stiff.fitted(MOST_ITERATIONS, is_stiff=True).codes}
        trials[name] = tried(rows, charts[name])
    process = trials[name].fitted(MOST_ITERATIONS)
    return Manifold(name, process.codes, process.decode, _misses(rows, nearest), topology=topology)


def _most_typical(charts: dict[str, np.ndarray]) -> str:
    """Noise can make any one wrong order round a ring as likely as the right one, but not many."""
    cosines = {name: codes @ codes.T for name, codes in charts.items()}
    total = sum(cosines.values())
    return max(cosines, key=lambda x: np.vdot(cosines[x], total) / np.linalg.norm(cosines[x]))


def _misses(rows: np.ndarray, nearest: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    # A stride would fall in step with a sweep of parameters, and hold out whole values of one.
    misses, folds = rows.copy(), np.random.default_rng(0).permutation(len(rows)) % FOLDS
    for fold in np.unique(folds):
        misses[folds == fold] -= nearest(folds == fold)
    return misses
