"""The rows on which the families of noise are fitted and compared."""

from copy import copy
from typing import Self

import numpy as np
from scipy.stats import rankdata

from mcae_jax.noise.axes import fit_axes, spectrum
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.spectral import most_noise

# Of more columns, this many neighbours are examined, which bounds the cost.
EXAMINED_COLUMNS = 192
# Squared residuals are winsorised at this quantile, so that a few jumps decide nothing.
WINSORISED = 0.98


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
