"""Hidden cells h given the seen ones s, under a Gaussian with precision P."""

from typing import NamedTuple, cast

import numpy as np
from scipy.ndimage import uniform_filter1d

from mcae_jax.denoiser.inference.contract import Operator, Precision

MOST_ITERATIONS = 600
# They give a variance to within 30%.
POSTERIOR_DRAWS = 24
# In time, a gap's neighbouring frames stand in for this many draws each.
POOLED_FRAMES = 3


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
