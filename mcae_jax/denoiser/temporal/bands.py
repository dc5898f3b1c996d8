"""A recording's covariance between columns in each band of frequency, and its precision."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.optimize import isotonic_regression

from mcae_jax.denoiser.inference.contract import Operator
from mcae_jax.denoiser.inference.risk import FOLDS
from mcae_jax.noise.axes import fit_axes

# Bands are a third of an octave wide, unless they would then hold too few cosine coefficients.
BAND_RATIO, FEWEST_COEFFICIENTS = 2 ** (1 / 3), 12
# With more columns, only the principal axes have a covariance, and the rest one variance.
MOST_COLUMNS, MOST_AXES = 192, 64
# A band's covariance is pooled with at most this many coefficients of each other band, whose weight
# falls by this factor with every band between them.
MOST_POOLED, POOLING_DECAY = 100, 0.3
# In coefficients: the weight of the prior that the axes of a point share one covariance.
PRIOR_COUNT = 150
LARGEST_VARIANCE = 1e10

Response = Callable[[np.ndarray], np.ndarray]
# What is left of the solve, per cell and in units of the cell's own uncertainty.
TOLERANCE = 0.02
# The preconditioner underrates what is left in longer gaps than this, the more the longer.
USUAL_GAP, LONG_GAP = 60, 600
# The order of the autoregression that stands in for a column's spectrum in the preconditioner.
ORDER = 4
# In frames. A value that stays away for longer has made a step.
LONGEST_JUMP = 5


class Filter(NamedTuple):
    """A function of the covariance, applied to frames of shape (time, columns)."""

    edges: np.ndarray
    basis: np.ndarray
    matrices: np.ndarray
    rest: np.ndarray

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        coefficients = dct(frames, axis=0, norm="ortho")
        wide = self.basis.shape[1] < len(self.basis)
        along = coefficients @ self.basis if wide else coefficients
        bands = _slices(self.edges, len(frames))
        for band, matrix in zip(bands, self.matrices, strict=True):
            along[band] = along[band] @ matrix
        if wide:
            for band, rest in zip(bands, self.rest, strict=True):
                coefficients[band] *= rest
            coefficients += along @ self.basis.T
        return idct(coefficients, axis=0, norm="ortho", overwrite_x=True)

    def diagonals(self) -> np.ndarray:
        """Shape (bands, columns): what each column passes on to itself."""
        return np.sum(self.basis @ self.matrices * self.basis, axis=2) + self.rest[:, None]

    def kernels(self, diagonals: np.ndarray, lags: int) -> np.ndarray:
        """Shape (lags, columns): the impulse responses of these gains by band."""
        integrals = self.edges * np.sinc(np.arange(lags)[:, None] * self.edges)
        return np.diff(integrals, axis=1) @ diagonals


class Bands(NamedTuple):
    """In each band, `variances` along the `vectors` within `basis`, and `rest` outside it."""

    edges: np.ndarray
    basis: np.ndarray
    vectors: np.ndarray
    variances: np.ndarray
    rest: np.ndarray

    def filter(self, response: Response) -> Filter:
        vectors, basis = self.vectors.astype(float), self.basis.astype(float)
        rest = response(self.rest) * (basis.shape[1] < len(basis))
        gains = response(self.variances.astype(float)) - rest[:, None]
        return Filter(self.edges, basis, vectors * gains[:, None] @ vectors.mT, rest)

    def times(self, factor: float) -> "Bands":
        return self._replace(variances=self.variances * factor, rest=self.rest * factor)


def fit_bands(pieces: Sequence[np.ndarray], points: np.ndarray) -> Bands:
    """From complete noisy frames. Each variance is measured on what its vector was not fitted to.

    That is the shrinkage of Abadir et al. (2014), and holds for any way of choosing the vectors.
    """
    columns, edges = pieces[0].shape[1], _edges([len(piece) for piece in pieces])
    basis = np.eye(columns)
    if columns > MOST_COLUMNS:
        axes = fit_axes(np.concatenate(pieces))
        basis, points = axes.vectors[:, : np.clip(axes.rank, 1, MOST_AXES)], points[:0]
    moments, energy, counts = _moments(pieces, edges, basis)
    total, count = moments.sum(axis=0), counts.sum(axis=0)
    held_out = np.zeros(total.shape[:2])
    for held, number in zip(moments, counts, strict=True):
        vectors = _vectors(total - held, count - number, points)
        held_out += np.sum(vectors * (held @ vectors), axis=1)
    variances = np.array([isotonic_regression(band).x for band in held_out]) / count[:, None]
    outside = (energy - np.trace(total, axis1=1, axis2=2)) / max(columns - basis.shape[1], 1)
    return Bands(
        edges,
        basis.astype(np.float32),
        _vectors(total, count, points).astype(np.float32),
        (variances - 1).clip(0, LARGEST_VARIANCE).astype(np.float32),
        (outside / count - 1).clip(0, LARGEST_VARIANCE),
    )


def _edges(lengths: list[int]) -> np.ndarray:
    edges, lowest = [1.0], 2 / max(lengths)
    width = FEWEST_COEFFICIENTS / sum(lengths)
    while (edge := min(edges[-1] / BAND_RATIO, edges[-1] - width)) > max(lowest, width / 2):
        if edges[-1] - edge < 1 / max(lengths):
            break
        edges.append(edge)
    return np.array([0, *edges[::-1]])


def _slices(edges: np.ndarray, length: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.ceil(edges * length).astype(int))]


def _moments(
    pieces: Sequence[np.ndarray], edges: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By fold and band. Folds are stretches of time or, if those are few, sets of frequencies."""
    size, bands = basis.shape[1], len(edges) - 1
    moments, counts = np.zeros((FOLDS, bands, size, size)), np.zeros((FOLDS, bands))
    energy, lengths = np.zeros(bands), list(map(len, pieces))
    by_stretch = max(lengths) < 0.3 * sum(lengths)
    for number, piece in enumerate(pieces):
        coefficients = dct(piece, axis=0, norm="ortho")
        along = coefficients @ basis
        folds = (number + np.arange(len(piece)) * (not by_stretch)) % FOLDS
        for band, part in enumerate(_slices(edges, len(piece))):
            energy[band] += np.sum(coefficients[part] ** 2)
            for fold in np.unique(folds[part]):
                chosen = along[part][folds[part] == fold]
                moments[fold, band] += chosen.T @ chosen
                counts[fold, band] += len(chosen)
    return moments, energy, counts


def _vectors(moments: np.ndarray, counts: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The eigenvectors of each band's pooled covariance, the weakest first."""
    covariances = moments / counts.clip(1)[:, None, None]
    strong = np.linalg.eigvalsh(covariances)[:, -max(moments.shape[1] // 4, 1) :]
    levels = np.exp(np.log(strong.clip(1)).mean(axis=1))
    apart = np.abs(np.subtract.outer(*[np.arange(len(counts))] * 2))
    weights = np.where(apart, counts.clip(max=MOST_POOLED) * POOLING_DECAY ** (apart - 1.0), counts)
    blends = np.tensordot(weights / levels, covariances, 1)
    if len(points) > 1 and points.shape[1] > 1:
        for blend, weight in zip(blends, weights.sum(axis=1), strict=True):
            blend += PRIOR_COUNT / (PRIOR_COUNT + weight) * (_kronecker(blend, points) - blend)
    return np.linalg.eigh(blends)[1]


def _kronecker(covariance: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The covariance as a Kronecker product of one between points and one between axes."""
    block = np.ix_(points.ravel(), points.ravel())
    by_point = covariance[block].reshape(*points.shape, *points.shape)
    between = np.einsum("iaja->ij", by_point) / points.shape[1]
    within = np.einsum("ji,iajb->ab", np.linalg.pinv(between, hermitian=True), by_point)
    in_point = np.isin(np.arange(len(covariance)), points)
    result = covariance * np.outer(~in_point, ~in_point)
    result[block] = np.kron(between, within / len(points))
    return result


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
