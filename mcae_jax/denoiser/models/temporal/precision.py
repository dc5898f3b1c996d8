"""A recording's precision, with a banded preconditioner for its gaps."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from mcae_jax.denoiser.inference.contract import Operator
from mcae_jax.denoiser.models.temporal.bands import Bands, Filter

# What is left of the solve, per cell and in units of the cell's own uncertainty.
TOLERANCE = 0.02
# The preconditioner underrates what is left in longer gaps than this, the more the longer.
USUAL_GAP, LONG_GAP = 60, 600
# The order of the autoregression that stands in for a column's spectrum in the preconditioner.
ORDER = 4
# In frames. A value that stays away for longer has made a step.
LONGEST_JUMP = 5


class BandPrecision:
    by_row = False

    def __init__(self, bands: Bands) -> None:
        self.bands, self.filter = bands, bands.filter(lambda variances: 1 / (1 + variances))
        self.score_covariances = self.filter.kernels(self.filter.diagonals(), LONGEST_JUMP)
        self.diagonal = self.score_covariances[0]
        self._by_column = self._stencils(self.filter.diagonals())

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        return self.filter(offsets)

    def root(self, white: np.ndarray) -> np.ndarray:
        return self._root(white)

    def preconditioner(self, hidden: np.ndarray) -> tuple[Operator, float]:
        columns, times = np.nonzero(hidden.T)
        whole = hidden.all(axis=1) & (self.bands.basis.shape[1] == hidden.shape[1])
        lost, (axes, stencils) = whole[times], self._by_axis
        apart, together = (times[~lost], columns[~lost]), (times[lost], columns[lost])
        in_columns = _banded_solver(self._by_column, *apart)
        in_axes = _banded_solver(stencils, *together)

        def guess(residual: np.ndarray) -> np.ndarray:
            result = np.zeros_like(residual)
            result[apart] = in_columns(residual[apart])
            turned = in_axes((residual[whole] @ axes).T.ravel() if lost.any() else np.zeros(0))
            result[together] = (axes @ turned.reshape(len(axes), -1)).ravel()
            return result

        longest = _longest_gap(hidden, times * hidden.shape[1] + columns)
        return guess, TOLERANCE * (USUAL_GAP / np.clip(longest, USUAL_GAP, LONG_GAP)) ** 2.5

    @cached_property
    def _root(self) -> Filter:
        return self.bands.filter(lambda variances: (1 + variances) ** -0.5)

    @cached_property
    def _by_axis(self) -> tuple[np.ndarray, np.ndarray]:
        """Where whole frames are hidden, it is the principal axes that are nearly independent."""
        axes = self.bands.vectors[len(self.bands.vectors) // 2].astype(float)
        diagonals = np.sum(axes * (self.filter.matrices @ axes), axis=1)
        return axes, self._stencils(diagonals + self.filter.rest[:, None])

    def _stencils(self, precisions: np.ndarray) -> np.ndarray:
        """Shape (lags, columns): a banded precision with about these values by band."""
        variances = 1 / precisions.clip(1e-12)
        covariances = self.filter.kernels(variances, ORDER + 1).T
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
