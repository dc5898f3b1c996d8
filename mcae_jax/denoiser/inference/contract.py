"""What every model offers, whether it looks along a row or along time.

Values have the shape (rows, columns), in units in which the model takes the noise's variance for 1.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]


class Precision(Protocol):
    """The inverse covariance P of the noisy values. x − P x is the Wiener filter."""

    @property
    def by_row(self) -> bool:
        """Whether the rows are independent of one another."""

    @property
    def diagonal(self) -> np.ndarray:
        """One entry for each column."""

    @property
    def score_covariances(self) -> np.ndarray:
        """Of the scores P x within a column, shape (lags, columns). No outlier lasts longer."""

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        """P times offsets from the mean."""

    def root(self, white: np.ndarray) -> np.ndarray:
        """P^½ times white noise."""

    def preconditioner(self, hidden: np.ndarray) -> tuple[Operator, float]:
        """Roughly the inverse of the hidden cells' block, and the residual that a cell may keep."""


class Completed(NamedTuple):
    """`values` has an estimate in each cell that is not `seen`: a gap or, as a rule, an outlier."""

    values: np.ndarray
    seen: np.ndarray
    outliers: np.ndarray


class Model(Protocol):
    """In `known`, NaN marks a gap."""

    @property
    def precision(self) -> Precision:
        """Of the model's Gaussian part."""

    @property
    def responses(self) -> np.ndarray:
        """The diagonal of the denoiser's Jacobian, as the mean of each column."""

    @property
    def excess_mse(self) -> float:
        """A cell's squared error beyond that of the noise that passes."""

    def complete(self, known: np.ndarray) -> Completed:
        """With the outliers found, and the likeliest value in each unseen cell."""

    def sample(self, known: np.ndarray) -> Completed:
        """Like `complete`, but by a random draw, so that every cell has the usual noise."""

    def denoise(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Of complete values, or of a stack of versions of them."""

    def row_levels(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Each row's variance of noise over the usual one, shape (rows, 1)."""

    def cell_responses(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The diagonal of the denoiser's Jacobian at these values."""
