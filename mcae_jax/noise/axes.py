"""Principal axes, and the best linear shrinkage along them."""

from typing import Any, NamedTuple

import numpy as np

# Rows without noise are treated as if they had this share of their variance as noise.
CLEAN_RIDGE = 1e-5
# An outlying row's squared distance from the others is over this many times the median one.
OUTLYING = 3
# They fix a column's variance to 9%, 4% and 2%.
SMALL_SAMPLE, SAMPLE, LARGE_SAMPLE = 256, 1000, 4000


class Axes(NamedTuple):
    """Its methods take NumPy or JAX arrays. Unused axes are zero vectors."""

    mean: np.ndarray
    vectors: np.ndarray
    variances: np.ndarray
    gains: np.ndarray

    @property
    def rank(self) -> int:
        """How many axes stand out from the noise."""
        return int(np.count_nonzero(self.gains))

    @property
    def responses(self) -> np.ndarray:
        """How much each column's estimate follows its own cell."""
        return self.vectors**2 @ self.gains

    def coefficients(self, rows: Any) -> Any:
        return (rows - self.mean) @ self.vectors

    def rows(self, coefficients: Any) -> Any:
        return self.mean + coefficients @ self.vectors.T

    def shrink(self, rows: Any) -> Any:
        return self.rows(self.coefficients(rows) * self.gains)

    def bare(self) -> "Axes":
        """Without the vectors, so that compiled code does not depend on the number of columns."""
        return self._replace(mean=self.mean[:1], vectors=self.vectors[:1])

    def first(self, count: int) -> "Axes":
        """In float32, padded to a multiple of 8 so that similar data shares compiled code."""

        def padded(array: np.ndarray) -> np.ndarray:
            kept = array[..., :count].astype(np.float32)
            extra = count + -count % 8 - kept.shape[-1]
            return np.pad(kept, [(0, 0)] * (kept.ndim - 1) + [(0, extra)])

        return Axes(self.mean.astype(np.float32), *map(padded, self[1:]))


def fit_axes(rows: np.ndarray, noisy: bool = True) -> Axes:
    mean = rows.mean(axis=0, dtype=np.float64)
    variances, vectors = spectrum(rows - mean)
    if noisy:
        gains = wiener_gains(variances, rows.shape[1] / (len(rows) - 1))
    else:
        gains = variances / (variances + CLEAN_RIDGE * variances.sum() + np.finfo(float).tiny)
    return Axes(mean, vectors, variances, gains)


def lone_rows(rows: np.ndarray) -> np.ndarray:
    """The outlying rows that supply most of the signal in some direction, at unit noise.

    Such a row gets a principal axis of its own, from which it could be read.
    """
    axes, count = fit_axes(rows), len(rows)
    squares = axes.coefficients(rows) ** 2 / (count - 1)
    shares = squares[:, : axes.rank] @ (1 / (axes.variances[: axes.rank] - 1))
    # The odds of a row's leverage are its Mahalanobis distance under a fit to the other rows.
    leverages = squares @ (1 / (axes.variances + 1)) * count / (count - 1)
    distances = leverages / (1 - leverages).clip(1e-12)
    return (shares > 1 / 2) & (distances > OUTLYING * np.median(distances))


def spectrum(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances, largest first, and their axes as columns."""
    count, columns = centred.shape
    if count <= columns:
        _, singular, vectors = np.linalg.svd(centred, full_matrices=False)
        return singular[:-1] ** 2 / (count - 1), vectors[:-1].T
    variances, vectors = np.linalg.eigh(centred.T @ centred / (count - 1))
    return variances[::-1].clip(0), vectors[:, ::-1]


def bulk_edge(aspect: float) -> float:
    """The largest variance that unit noise shows, at `aspect` columns per row."""
    return (1 + aspect**0.5) ** 2


def wiener_gains(variances: np.ndarray, aspect: float) -> np.ndarray:
    """Optimal for new rows under the spiked model (Dobriban, Leeb and Singer 2020)."""
    clear = variances > bulk_edge(aspect)
    half = (variances[clear] - 1 - aspect) / 2
    spike = half + np.sqrt((half**2 - aspect).clip(0))
    along_axis = (spike**2 - aspect) / (spike + aspect)
    gains = np.zeros_like(variances)
    gains[clear] = along_axis / (1 + along_axis)
    return gains
