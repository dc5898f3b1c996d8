"""The Gaussian that principal axes give to independent rows, and its values for their gaps."""

from dataclasses import dataclass

import numpy as np

from mcae_jax.denoiser.inference.contract import Operator
from mcae_jax.denoiser.inference.gaps import conditional_draw, conditional_mean
from mcae_jax.noise.axes import Axes

# Below 1, so that a row with fewer cells than axes still has one likeliest filling.
LARGEST_GAIN = 1 - 1e-5


@dataclass(frozen=True)
class RowPrecision:
    """I − V G Vᵀ, for the axes V and their Wiener gains G."""

    axes: Axes
    by_row = True

    @property
    def gains(self) -> np.ndarray:
        return self.axes.gains.astype(float).clip(max=LARGEST_GAIN)

    @property
    def diagonal(self) -> np.ndarray:
        return (1 - self.axes.vectors**2 @ self.gains).clip(1 - LARGEST_GAIN)

    @property
    def score_covariances(self) -> np.ndarray:
        # An axis beyond the largest gain leaks signal into the scores, as a precise column's does.
        leaks = (self.axes.gains > LARGEST_GAIN) * (1 - LARGEST_GAIN) ** 2 * self.axes.variances
        return (self.diagonal + self.axes.vectors**2 @ leaks)[None]

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        return offsets - (offsets @ self.axes.vectors * self.gains) @ self.axes.vectors.T

    def root(self, white: np.ndarray) -> np.ndarray:
        shrunk = 1 - np.sqrt(1 - self.gains)
        return white - (white @ self.axes.vectors * shrunk) @ self.axes.vectors.T

    def preconditioner(self, hidden: np.ndarray) -> tuple[Operator, float]:
        """The tolerance leaves a hundredth of the noise along the strongest possible axis."""
        return np.asarray, (1 - LARGEST_GAIN) / 100


def fill(axes: Axes, rows: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
    """The rows with each NaN replaced by its mean given the rest of its row, or by a draw."""
    hidden, precision = np.isnan(rows), RowPrecision(axes)
    start = np.where(hidden, 0, rows - axes.mean)
    if random is None:
        return np.where(hidden, axes.mean + conditional_mean(precision, start, hidden), rows)
    return np.where(hidden, axes.mean + conditional_draw(precision, start, hidden, random), rows)
