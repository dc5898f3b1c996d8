"""The kinds of noise. Each has a way to make itself look Gaussian, even and independent.

Their methods take centred rows as NumPy or JAX arrays. Their fields are saved.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy.stats import poisson, spearmanr

from mcae_jax.denoiser.axes import Axes

ANSCOMBE = 3 / 8
# In deviations: Huber's limit for a cell, and the passes that find where it lies.
HUBER, HUBER_PASSES = 2.0, 6
# A row's variance of noise is taken to lie within this factor of the usual one.
MOST_UNEVEN = 100
# Doubt begins where detail accounts for one part in this many of a row's floor.
DETAIL_DOUBT = 16
# Detail raises the floor by this factor in the rows with most, or by this correlation in all.
CLEAR_GAIN, DETAILED, EVERYWHERE = 0.3, 1.5, 0.45


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Gaussian:
    """Independent between cells and alike in all rows. The other kinds override what differs.

    Attributes:
        key: its name in `noise_kind`, and in a saved model.
        by_cell: whether `stabilise` is all that it needs, and takes each cell by itself.
        jump_deviations: the least distance of a jump, over the usual noise after `stabilise`.
        grows, mixes_columns: whether `stabilise` bends each column's scale, or mixes the columns.
        is_sparse: whether a column that is mostly one value can be a measurement.
        error_range: factors on the least and the most error left, as it ends not quite Gaussian.
        bias: the squared error that comes with it, over that of the noise that passes.
    """

    key: ClassVar[str] = "gaussian"
    by_cell: ClassVar[bool] = True
    jump_deviations: ClassVar[float] = 5
    grows: ClassVar[bool] = False
    mixes_columns: ClassVar[bool] = False
    is_sparse: ClassVar[bool] = False
    error_range: ClassVar[tuple[float, float]] = 1, 1
    bias: ClassVar[float] = 0

    def __str__(self) -> str:
        return "Gaussian"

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


@dataclass(frozen=True)
class Growing(Gaussian):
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

    def stabilise(self, centred: Any) -> Any:
        stable = self._forth(centred - self.zero) - self._forth(-self.zero)
        return _space(stable).where(self.follow, stable, centred)

    def restore(self, stable: Any) -> Any:
        xp = _space(stable)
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Counts(Growing):
    """A variance of `gain` × (value + `floor`). The floor holds read-out noise, less any offset."""

    key, is_sparse = "counts", True

    gain: float
    floor: float

    def __str__(self) -> str:
        if not self.floor:
            return "counts" + f" (gain {self.gain:.3g})" * (self.gain != 1)
        if self.floor < 0:
            return f"counts (gain {self.gain:.3g}, offset {-self.floor:.3g})"
        return (
            f"counts (gain {self.gain:.3g}, read-out floor {(self.gain * self.floor) ** 0.5:.3g})"
        )

    def variances(self, clean: np.ndarray) -> np.ndarray:
        """Of centred clean rows' noise after `stabilise`. Under five counts it falls short of 1."""
        means, counts = np.geomspace(1e-3, 8, 50), np.arange(40)[:, None]
        chances, stable = poisson.pmf(counts, means), 2 * np.sqrt(counts + ANSCOMBE)
        table = np.sum(chances * (stable - np.sum(chances * stable, axis=0)) ** 2, axis=0)
        return np.interp((clean - self.zero + self.floor) / self.gain, means, table)

    def _forth(self, values: Any) -> Any:
        counts = (values + self.floor) / self.gain + ANSCOMBE
        return 2 * _space(counts).maximum(counts, 0) ** 0.5

    def _back(self, stable: Any) -> Any:
        """The closed form of the exact unbiased inverse (Mäkitalo and Foi 2011)."""
        d = _space(stable).maximum(stable, 2 * ANSCOMBE**0.5)
        counts = d**2 / 4 - 1 / 8 + (1.5**0.5 * (2 + 5 / d**2) - 11 / d) / (8 * d)
        return self.gain * counts - self.floor

    def _slope(self, values: np.ndarray) -> np.ndarray:
        return self.gain * np.maximum(self._forth(values) / 2, ANSCOMBE**0.5)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Proportional(Growing):
    """A deviation in proportion to the value, which levels off below `knee`."""

    key = "proportional"

    knee: float

    def __str__(self) -> str:
        return "in proportion to the signal"

    def _forth(self, values: Any) -> Any:
        return _space(values).arcsinh(values / self.knee)

    def _back(self, stable: Any) -> Any:
        return self.knee * _space(stable).sinh(stable)

    def _slope(self, values: np.ndarray) -> np.ndarray:
        return np.hypot(values, self.knee)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shared(Gaussian):
    """Each column's noise carries on a share of the noise of the column before it."""

    key, by_cell, mixes_columns = "shared", False, True
    bias, error_range = 0.3, (1, 1.08)

    correlation: float

    def __str__(self) -> str:
        return f"shared by neighbouring columns (correlation {self.correlation:.2f})"

    def stabilise(self, rows: Any) -> Any:
        """What is new in each cell."""
        new = (rows[..., 1:] - self.correlation * rows[..., :-1]) / (1 - self.correlation**2) ** 0.5
        return _space(rows).concatenate([rows[..., :1], new], axis=-1)

    def transposed(self, stable: np.ndarray) -> np.ndarray:
        """The transpose of `stabilise`."""
        rows = stable / np.where(np.arange(stable.shape[1]), np.sqrt(1 - self.correlation**2), 1)
        return rows - self.correlation * np.pad(rows[:, 1:], [(0, 0), (0, 1)])

    def restore(self, stable: Any) -> Any:
        xp, weight, lag = _space(stable), self.correlation, 1
        rows = xp.concatenate([stable[..., :1], stable[..., 1:] * (1 - weight**2) ** 0.5], axis=-1)
        while lag < rows.shape[-1]:  # The recursion, by doubling.
            carried = rows[..., lag:] + weight * rows[..., :-lag]
            rows, weight, lag = xp.concatenate([rows[..., :lag], carried], -1), weight**2, 2 * lag
        return rows

    def limits(self, bounds: np.ndarray) -> np.ndarray:
        return np.array([[-np.inf], [np.inf]]) * np.ones_like(bounds)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HeavyTailed(Gaussian):
    key, by_cell, jump_deviations = "heavy_tailed", False, 15
    bias, error_range = 0.45, (0.5, 1.08)

    def __str__(self) -> str:
        return "heavy-tailed"

    def evened(self, axes: Axes, rows: np.ndarray) -> np.ndarray:
        """Huber's pseudo-observations: each cell is drawn in to where Gaussian noise would end."""
        reach, even = HUBER * np.sqrt(1 - axes.responses).clip(0.1), rows
        for _ in range(HUBER_PASSES):
            clean = axes.shrink(even)
            even = clean + (rows - clean).clip(-reach, reach)
        return even

    def tail_cells(self, axes: Axes, rows: np.ndarray, deviations: float) -> np.ndarray:
        return np.abs(rows - self.evened(axes, rows)) > deviations - HUBER


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnevenRows(Gaussian):
    """A row's energy along the columns of `detail` tells how much of its floor is fine detail."""

    key, by_cell, error_range = "uneven_rows", False, (0.8, 1.08)

    detail: np.ndarray

    @classmethod
    def plain(cls, columns: int) -> Self:
        return cls(np.zeros((columns, 1)))

    def __str__(self) -> str:
        return "at a level that differs from row to row"

    def with_detail(self, axes: Axes, rows: np.ndarray) -> tuple[Self, bool]:
        """Also whether all rows have detail, so that none shows its noise alone.

        In images, the floor rises with the energy on the weaker axes. With noise alone it does not.
        """
        clear = np.flatnonzero(axes.gains > CLEAR_GAIN)
        if not len(weak := clear[len(clear) // 2 :]):
            return self, False
        unit = replace(self, detail=axes.vectors[:, weak] / np.sqrt(axes.variances[weak]))
        floor, signal = unit._energies(axes, rows, np.ones(rows.shape, bool))
        highest = signal / floor >= np.quantile(signal / floor, 0.85)
        high, usual = np.median(floor[highest]), np.median(floor[~highest])
        slope = (high - usual) / np.median(signal[highest]) if high > DETAILED * usual else 0
        everywhere = bool(np.ptp(floor) == 0 or spearmanr(floor, signal)[0] > EVERYWHERE)
        return replace(self, detail=unit.detail * np.sqrt(max(slope, 0))), everywhere

    def row_levels(self, axes: Axes, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """A row whose floor may be its own detail gets no more than the usual level."""
        floor, detail = self._energies(axes, rows, seen)
        doubt = (DETAIL_DOUBT * detail / floor - 1).clip(0, 1)
        return (floor ** (1 - doubt) * floor.clip(max=1) ** doubt)[:, None]

    def _energies(
        self, axes: Axes, rows: np.ndarray, seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of each row in the directions that hold the least signal, and beyond that in `detail`."""
        centred, kept = rows - axes.mean, 1 - (1 - axes.gains) ** 4
        energy = np.sum(centred**2, axis=1) - axes.coefficients(rows) ** 2 @ kept
        freedom = max(rows.shape[1] - np.sum(1 - (1 - axes.gains) ** 3), 1)
        floor = energy / (freedom - np.sum(~seen, axis=1)).clip(freedom / 10)
        floor = floor.clip(1 / MOST_UNEVEN, MOST_UNEVEN)
        return floor, np.sum((centred @ self.detail) ** 2, axis=1) - floor * np.sum(self.detail**2)

    def as_usual(self, axes: Axes, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        levels = self.row_levels(axes, rows, np.ones(rows.shape, bool))
        noise = at_levels(axes, rows - axes.shrink(rows), levels)
        fresh = np.sqrt((1 - levels).clip(0)) * random.standard_normal(rows.shape)
        return rows - noise * (1 - levels.clip(1) ** -0.5) + fresh


def at_levels(axes: Axes, corrections: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Corrections for unit noise, adapted to each row's level as a Wiener filter's are."""
    if (levels == 1).all():
        return corrections
    factors = levels / (axes.gains + levels * (1 - axes.gains))
    return corrections + (corrections @ axes.vectors * (factors - 1)) @ axes.vectors.T


KINDS: dict[str, type[Gaussian]] = {
    k.key: k for k in (Gaussian, Counts, Proportional, HeavyTailed, Shared, UnevenRows)
}


def _space(array: Any) -> Any:
    return jax.numpy if isinstance(array, jax.Array) else np
