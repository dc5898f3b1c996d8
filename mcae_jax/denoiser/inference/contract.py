"""What every model offers, and hidden cells given the seen ones under its precision P.

Values have the shape (rows, columns), in units in which the model takes the noise's variance for 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import numpy as np
from scipy.ndimage import uniform_filter1d

from mcae_jax.noise.axes import Axes

Operator = Callable[[np.ndarray], np.ndarray]
MOST_ITERATIONS = 600
# They give a variance to within 30%.
POSTERIOR_DRAWS = 24
# In time, a gap's neighbouring frames stand in for this many draws each.
POOLED_FRAMES = 3
# Below 1, so that a row with fewer cells than axes still has one likeliest filling.
LARGEST_GAIN = 1 - 1e-5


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


def conditional_mean(
    precision: Precision, start: np.ndarray, hidden: np.ndarray, push: np.ndarray | float = 0
) -> np.ndarray:
    """Solves P_hh x_h = push_h − P_hs x_s by conjugate gradients, for offsets x from the mean.

    `start` holds the seen cells and a guess at the others. Independent rows each have their own
    step size, so that no row's result depends on another.
    """
    result, axis = start.astype(np.float64), 1 if precision.by_row else None
    part = hidden.any(axis=1) if precision.by_row else slice(None)
    x, push, hidden = result[part], np.broadcast_to(push, start.shape)[part], hidden[part]
    if not hidden.any():
        return result
    guess, tolerance = precision.preconditioner(hidden)
    goal = tolerance**2 * hidden.sum(axis, keepdims=True)
    residual = (push - precision(x)) * hidden
    direction = guess(residual)
    size = np.sum(residual * direction, axis, keepdims=True)
    for _ in range(MOST_ITERATIONS):
        if not (active := size > goal).any():
            break
        image = precision(direction) * hidden
        step = active * size / np.where(active, np.sum(direction * image, axis, keepdims=True), 1)
        x, residual = x + step * direction, residual - step * image
        better = guess(residual)
        before, size = size, np.sum(residual * better, axis, keepdims=True)
        direction = better + active * size / np.where(active, before, 1) * direction
    result[part] = x
    return result


def conditional_draw(
    precision: Precision, start: np.ndarray, hidden: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Like `conditional_mean`, but as noisy and as varied as seen cells are."""
    push = precision.root(random.standard_normal(start.shape))
    return conditional_mean(precision, start, hidden, push)


def without_extra_noise(precision: Precision, values: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """The mean of what the cells would hold without independent noise of these further variances.

    A gap is the limit of infinite variance.
    """
    weights = 1 / np.where(extra > 0, extra, np.inf)
    ridged = cast(Precision, _Ridged(precision, weights))
    return values + conditional_mean(ridged, 0 * values, extra > 0, -precision(values))


class _Ridged(NamedTuple):
    """P plus a diagonal, with as much of `Precision` as the solve needs."""

    precision: Precision
    weights: np.ndarray

    @property
    def by_row(self) -> bool:
        return False

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        return self.precision(offsets) + self.weights * offsets

    def preconditioner(self, hidden: np.ndarray) -> tuple[Operator, float]:
        """Jacobi's, to a hundredth of the noise."""
        return (lambda residual: residual / (self.precision.diagonal + self.weights)), 0.01


def gap_variances(precision: Precision, hidden: np.ndarray) -> np.ndarray:
    """The variance that the gaps add to each cell of the Wiener filter's estimate."""
    random, nothing = np.random.default_rng(0), np.zeros(hidden.shape)
    # Independent rows share their draws, so that none depends on the others.
    shape, pooled = (hidden[:1].shape, 1) if precision.by_row else (hidden.shape, POOLED_FRAMES)
    total, draws = nothing.copy(), POSTERIOR_DRAWS // pooled
    for _ in range(draws * hidden.any()):
        push = precision.root(random.standard_normal(shape))
        missed = conditional_mean(precision, nothing, hidden, push)
        total += (missed - precision(missed)) ** 2 / draws
    return uniform_filter1d(total, 2 * pooled - 1, axis=0).clip(0)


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
