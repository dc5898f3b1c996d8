"""What a family of noise offers: above all, a transform that makes it white and Gaussian."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import numpy as np

from mcae_jax.noise.axes import Axes
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import Evidence
from mcae_jax.noise.sample import Sample

# Alternating between the signal and a family's estimate of the noise settles in this many steps.
ITERATIONS = 6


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
