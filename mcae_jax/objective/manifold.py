"""A smooth manifold through the rows, with the chart that predicts held-out rows best."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import sem

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.noise.axes import spectrum
from mcae_jax.noise.spectral import SMALLEST_SHARE
from mcae_jax.objective.charts import candidate_charts, closed_charts
from mcae_jax.objective.process import Process
from mcae_jax.objective.topology import normalised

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
