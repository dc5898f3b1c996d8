"""What a family of noise offers: above all, a transform that makes it white and Gaussian."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import rankdata

from mcae_jax.noise.axes import Axes, fit_axes, spectrum
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import STANDARD_ERRORS, Evidence, most_noise

# Of more columns, this many neighbours are examined, which bounds the cost.
EXAMINED_COLUMNS = 192
# Squared residuals are winsorised at this quantile, so that a few jumps decide nothing.
WINSORISED = 0.98
# Alternating between the signal and a family's estimate of the noise settles in this many steps.
ITERATIONS = 6
# A transform also gains likelihood by straightening the signal. So it must leave less than this
# share of the variance's growth within the columns.
GROWTH_LEFT = 0.2


class Sample:
    """Complete centred rows.

    Attributes:
        given, centre: the rows, and the centre that was taken from each column.
        whitened: the same rows without their jumps, in units of Gaussian noise.
        usable, places: a mask of the columns that are measurements, and those that are examined.
        rank: the number of principal axes that are taken for signal.
        scores: what these leave of the examined cells under Gaussian noise, with unit variance.
    """

    def __init__(
        self, given: np.ndarray, whitened: np.ndarray, unit: np.ndarray, columns: Columns
    ) -> None:
        self.given, self.whitened, self.centre = given, whitened, columns.centre[columns.varying]
        self.usable, places = ~columns.discrete, np.flatnonzero(~columns.discrete)
        self.places = places[max(len(places) - EXAMINED_COLUMNS, 0) // 2 :][:EXAMINED_COLUMNS]
        examined = whitened[:, self.places]
        self.rank = int(np.clip(fit_axes(examined).rank, 1, min(examined.shape) // 2))
        self.scores = self._regression(whitened)[0]
        self.gaussian_log_likelihood = self.log_likelihood(given / unit, unit)

    def with_rank_of(self, stable: np.ndarray) -> Self:
        """With no more axes than stand out from the noise of the transformed rows `stable`."""
        examined, own = stable[:, self.places], copy(self)
        rank = fit_axes(examined / max(most_noise(examined), 1e-12) ** 0.5).rank
        own.rank = int(np.clip(rank, 1, self.rank))
        return own

    def log_likelihood(self, stable: np.ndarray, slopes: np.ndarray | float) -> float:
        """The mean log density of each cell given the rest of its row (Besag's pseudo-likelihood).

        It is that of probabilistic PCA on the transformed rows `stable`, times the transform's
        Jacobian, 1 / `slopes`. The result is in nats per cell, up to a constant.
        """
        centred = stable[:, self.places] - stable[:, self.places].mean(axis=0)
        variances, vectors = spectrum(centred)
        noise = variances[self.rank :].sum() / (centred.shape[1] - self.rank) + 1e-300
        vectors = vectors[:, : self.rank]
        gains = 1 - noise / variances[: self.rank].clip(noise)
        precisions = (1 - vectors**2 @ gains).clip(1e-12)
        squares = (centred - (centred @ vectors * gains) @ vectors.T) ** 2 / precisions
        variance = _winsorised(squares).mean() + 1e-300
        logs = np.log(np.broadcast_to(slopes, stable.shape)[:, self.places])
        logs = logs.clip(np.quantile(logs, 1 - WINSORISED, axis=0))
        return float(np.log(precisions / variance).mean() / 2 - logs.mean())

    def growth(self, stable: np.ndarray) -> float:
        """By what share the variance of a residual rises with one spread of its column's signal."""
        scores, predicted = self._regression(stable)
        ranks = (rankdata(predicted, axis=0) / (len(scores) + 1) - 0.5) * 12**0.5
        squares = _winsorised(scores**2)
        return float(np.mean(ranks * squares) / (squares.mean() + 1e-300))

    def _regression(self, stable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standardised residuals, and each cell as the rest of its row predicts it."""
        centred = stable[:, self.places] - stable[:, self.places].mean(axis=0)
        vectors = spectrum(centred)[1][:, : self.rank]
        residuals, leverage = centred - centred @ vectors @ vectors.T, np.sum(vectors**2, axis=1)
        predicted = centred - residuals / (1 - leverage).clip(1e-3)
        return residuals / residuals.std(axis=0).clip(1e-300), predicted


def _winsorised(squares: np.ndarray) -> np.ndarray:
    return squares.clip(max=np.quantile(squares, WINSORISED, axis=0))


@dataclass(frozen=True)
class Family:
    """The defaults suit white Gaussian noise, and a family overrides what differs.

    Its fields are saved. `stabilise` and `restore` take centred rows as NumPy or JAX arrays.

    Attributes:
        key: its name in `noise_kind`, and in a saved model.
        is_white: whether the noise is white and Gaussian as it stands.
        by_cell: whether `stabilise` is all that it needs, and takes each cell by itself.
        jump_deviations: the least distance of a jump, over the usual noise after `stabilise`.
        grows, mixes_columns: whether `stabilise` bends each column's scale, or mixes the columns.
        is_sparse: whether a column that is mostly one value can be a measurement.
        winsorises: whether `evened` changes the rows.
        error_range: factors on the least and the most error left, as it ends not quite Gaussian.
        bias: the squared error that comes with it, over that of the noise that passes.
    """

    key: ClassVar[str]
    is_white: ClassVar[bool] = False
    by_cell: ClassVar[bool] = True
    jump_deviations: ClassVar[float] = 5
    grows: ClassVar[bool] = False
    mixes_columns: ClassVar[bool] = False
    is_sparse: ClassVar[bool] = False
    winsorises: ClassVar[bool] = False
    error_range: ClassVar[tuple[float, float]] = 1, 1
    bias: ClassVar[float] = 0

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        """The member of the family that suits the sample best."""
        return cls()

    def log_likelihood_ratio(self, sample: Sample) -> float:
        """Over Gaussian noise with a level for each column, in nats per cell."""
        stable, slopes = self.stabilise(sample.given), self.slopes(sample.given)
        return sample.log_likelihood(stable, slopes) - sample.gaussian_log_likelihood

    @classmethod
    def from_law(
        cls, raw: np.ndarray, given: np.ndarray, columns: Columns, is_named: bool
    ) -> tuple[Self, Columns, np.ndarray, Evidence] | None:
        """Where the values themselves fix the level: the member, its columns, unit and evidence.

        `given` is a complete sample of the centred rows, and `is_named` the user's word for it.
        """
        return None

    def with_row_levels(
        self, rows: np.ndarray, random: np.random.Generator, is_given: bool
    ) -> tuple[Self, np.ndarray, np.ndarray, float]:
        """The member, each row's variance, the rows `as_usual`, and the usual deviation."""
        return self, np.ones((len(rows), 1)), rows, 1

    def stabilise(self, centred: Any) -> Any:
        return centred

    def restore(self, stable: Any) -> Any:
        """The clean rows whose noisy versions `stabilise` takes to these, on average."""
        return stable

    def limits(self, bounds: np.ndarray) -> np.ndarray:
        """The lowest and the highest clean row, stabilised."""
        return self.stabilise(bounds)

    @property
    def deviations(self) -> np.ndarray | float:
        """What a deviation of 1 after `stabilise` is, at each column's centre."""
        return 1.0

    @property
    def is_poisson(self) -> bool:
        """Whether the values are plain counts, which can be split into independent halves."""
        return False

    def slopes(self, centred: np.ndarray) -> np.ndarray | float:
        """The same at these values."""
        return 1.0

    def transposed(self, stable: np.ndarray) -> np.ndarray:
        """The transpose of `stabilise`, where that is linear."""
        return stable

    def keeping_totals(self, noisy: np.ndarray, cleaned: np.ndarray) -> Self:
        """Such that `restore` gives the columns of `cleaned` the totals of `noisy`."""
        return self

    def tail_cells(self, axes: Axes, rows: np.ndarray, deviations: float) -> np.ndarray:
        """Those that `evened` draws in from further out. Frequent events look just the same."""
        return np.zeros(rows.shape, bool)

    def evened(self, axes: Axes, rows: np.ndarray) -> np.ndarray:
        """Complete rows in the model's units, without what the stages should not see."""
        return rows

    def row_levels(self, axes: Axes, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Each row's variance of noise over the usual one, shape (rows, 1)."""
        return np.ones((len(rows), 1))

    def as_usual(self, axes: Axes, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Complete rows with noise of the usual level in each, to learn from and to judge by."""
        return self.evened(axes, rows)


def at_levels(axes: Axes, corrections: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Corrections for unit noise, adapted to each row's level as a Wiener filter's are."""
    if (levels == 1).all():
        return corrections
    factors = levels / (axes.gains + levels * (1 - axes.gains))
    return corrections + (corrections @ axes.vectors * (factors - 1)) @ axes.vectors.T


def array_module(array: Any) -> Any:
    return jax.numpy if isinstance(array, jax.Array) else np


@dataclass(frozen=True)
class Growing(Family):
    """Noise that grows with the signal, in the columns that `follow`.

    Attributes:
        zero: where each column's values are 0.
        positive: whether the clean values lie above it.
        ratios: keep each column's total, which a bent scale and the stop at zero would move.
    """

    grows, error_range = True, (1, 1.08)

    follow: np.ndarray
    zero: np.ndarray
    positive: np.ndarray
    ratios: np.ndarray

    @staticmethod
    def fields(
        centred: np.ndarray, centre: np.ndarray, follow: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        positive = centred.mean(axis=0) + centre > -centred.std(axis=0) / 10
        return follow, -centre, positive & positive[follow].all(), np.ones(len(centre))

    def log_likelihood_ratio(self, sample: Sample) -> float:
        before, after = map(sample.growth, (sample.whitened, self.stabilise(sample.given)))
        chance = STANDARD_ERRORS * np.sqrt(2 / sample.scores.size)
        is_cured = before > chance and abs(after) < GROWTH_LEFT * before
        return super().log_likelihood_ratio(sample) if is_cured else 0

    def stabilise(self, centred: Any) -> Any:
        stable = self._forth(centred - self.zero) - self._forth(-self.zero)
        return array_module(stable).where(self.follow, stable, centred)

    def restore(self, stable: Any) -> Any:
        xp = array_module(stable)
        values = self._back(xp.where(self.follow, stable, 0) + self._forth(-self.zero))
        values = xp.where(self.positive, xp.maximum(values, 0), values)
        return xp.where(self.follow, self.zero + self.ratios * values, stable)

    @property
    def deviations(self) -> np.ndarray:
        return self.slopes(np.zeros_like(self.zero))

    def slopes(self, centred: np.ndarray) -> np.ndarray:
        return np.where(self.follow, self._slope(centred - self.zero), 1)

    def keeping_totals(self, noisy: np.ndarray, cleaned: np.ndarray) -> Self:
        """Both are centred, and NaN in the same cells."""
        before, after = (np.nansum(rows - self.zero, axis=0) for rows in (noisy, cleaned))
        usable = self.follow & self.positive & (before > 0) & (after > 0)
        ratios = np.divide(before, after, out=np.ones_like(before), where=usable)
        return replace(self, ratios=self.ratios * ratios.clip(0.5, 2))

    def _forth(self, values: Any) -> Any:
        raise NotImplementedError

    def _back(self, stable: Any) -> Any:
        raise NotImplementedError

    def _slope(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError


Member = TypeVar("Member", bound=Growing)


def likeliest(sample: Sample, member: Callable[[float], Member], size: float) -> Member:
    """By maximum likelihood, for a positive parameter that is not far above `size`.

    Until the noise is even, that of the bright rows has principal axes of its own, which hide its
    growth. So the axes are counted again after each fit, and it is repeated if half are gone.
    """

    def cost(power: float) -> float:
        kind = member(size * 10**power)
        return -sample.log_likelihood(kind.stabilise(sample.given), kind.slopes(sample.given))

    while True:
        power = minimize_scalar(cost, bounds=(-3, 0.7), options={"xatol": 0.04}).x
        best = member(size * 10**power)
        rank, sample = sample.rank, sample.with_rank_of(best.stabilise(sample.given))
        if 2 * sample.rank > rank:
            return best
