"""Hidden cells, given all that was seen before, after and beside them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from mcae_jax.denoiser.temporal.bands import Bands, Filter

# What is left of the solve, per cell and in units of the cell's own uncertainty.
TOLERANCE = 0.02
# The preconditioner underrates what is left in longer gaps than this, the more the longer.
USUAL_GAP, LONG_GAP = 60, 600
MOST_ITERATIONS = 600
# The order of the autoregression that stands in for a column's spectrum in the preconditioner.
ORDER = 4


class Filler:
    """Conjugate gradients on the hidden cells of the precision P: P_hh x_h = −P_hs x_s."""

    def __init__(self, bands: Bands) -> None:
        self.bands, self.precision = bands, bands.precision
        self._by_column = self._stencils(self.precision.diagonals())

    def mean(self, start: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """`start` holds the seen cells and a guess at the others."""
        return self._solve(start, hidden, 0, TOLERANCE)

    def draw(
        self, start: np.ndarray, hidden: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Like `mean`, but as noisy and as varied as seen cells are."""
        push = self._root(random.standard_normal(start.shape))
        return self._solve(start, hidden, push, 2 * TOLERANCE)

    @cached_property
    def _root(self) -> Filter:
        return self.bands.filter(lambda variances: (1 + variances) ** -0.5)

    @cached_property
    def _by_axis(self) -> tuple[np.ndarray, np.ndarray]:
        """Where whole frames are hidden, it is the principal axes that are nearly independent."""
        axes = self.bands.vectors[len(self.bands.vectors) // 2].astype(float)
        diagonals = np.sum(axes * (self.precision.matrices @ axes), axis=1)
        return axes, self._stencils(diagonals + self.precision.rest[:, None])

    def _solve(
        self, start: np.ndarray, hidden: np.ndarray, push: np.ndarray | float, tolerance: float
    ) -> np.ndarray:
        cells = np.ravel_multi_index(np.nonzero(hidden.T)[::-1], hidden.shape)
        if not len(cells):
            return start
        guess, frames = self._preconditioner(hidden, cells), np.zeros(start.shape)
        residual = (push - self.precision(start)).ravel()[cells]
        direction, change = guess(residual), np.zeros(len(cells))
        size = residual @ direction
        tolerance *= (USUAL_GAP / np.clip(_longest_gap(hidden, cells), USUAL_GAP, LONG_GAP)) ** 2.5
        for _ in range(MOST_ITERATIONS):
            if size < tolerance**2 * len(cells):
                break
            frames.ravel()[cells] = direction
            image = self.precision(frames).ravel()[cells]
            step = size / (direction @ image)
            change, residual = change + step * direction, residual - step * image
            better = guess(residual)
            before, size = size, residual @ better
            direction = better + size / before * direction
        frames.ravel()[cells] = change
        return start + frames

    def _preconditioner(
        self, hidden: np.ndarray, cells: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        times, columns = np.divmod(cells, hidden.shape[1])
        whole = hidden.all(axis=1) & (self.bands.basis.shape[1] == hidden.shape[1])
        lost, (axes, stencils) = whole[times], self._by_axis
        in_columns = _banded_solver(self._by_column, times[~lost], columns[~lost])
        in_axes = _banded_solver(stencils, times[lost], columns[lost])

        def guess(residual: np.ndarray) -> np.ndarray:
            result = np.empty_like(residual)
            result[~lost] = in_columns(residual[~lost])
            turned = in_axes((axes.T @ residual[lost].reshape(len(axes), -1)).ravel())
            result[lost] = (axes @ turned.reshape(len(axes), -1)).ravel()
            return result

        return guess

    def _stencils(self, precisions: np.ndarray) -> np.ndarray:
        """Shape (lags, columns): a banded precision with about these values by band."""
        variances = 1 / precisions.clip(1e-12)
        covariances = self.precision.kernels(variances, ORDER + 1).T
        lags = np.abs(np.subtract.outer(*[np.arange(ORDER + 1)] * 2))
        taps = np.linalg.inv(covariances[:, lags])[:, 0]
        taps /= np.sqrt(np.abs(taps[:, :1]))
        return np.array([np.sum(taps[:, : ORDER + 1 - k] * taps[:, k:], 1) for k in lags[0]])


def _longest_gap(hidden: np.ndarray, cells: np.ndarray) -> float:
    ends = np.flatnonzero(np.diff(cells, prepend=-np.inf, append=np.inf) != hidden.shape[1])
    return np.inf if hidden.all(axis=0).any() else np.diff(ends).max()


def _banded_solver(
    stencils: np.ndarray, times: np.ndarray, columns: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """For cells in the order of column, then time."""
    if not len(times):
        return lambda values: values
    matrix = np.zeros((ORDER + 1, len(times)))
    matrix[0] = stencils[0, columns] * (1 + 1e-10)
    for k in range(1, min(ORDER + 1, len(times))):
        lag = times[k:] - times[:-k]
        near = (columns[k:] == columns[:-k]) & (lag <= ORDER)
        matrix[k, :-k] = stencils[lag.clip(0, ORDER), columns[k:]] * near
    factor = cholesky_banded(matrix, lower=True, check_finite=False)
    return lambda values: cho_solve_banded((factor, True), values, check_finite=False)
