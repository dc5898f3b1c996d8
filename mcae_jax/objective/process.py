"""A Gaussian-process latent variable model (Lawrence 2005): a smooth manifold through few rows."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from mcae_jax.objective.topology import VECTOR_SIZES, normalised

# The logarithms of the inverse length, of the linear part's weight and of the nugget.
FIRST_LOGS, LOG_BOUNDS = np.array([-0.5, -1.0, -3.0]), [(-3, 4), (-8, 5), (-14, 4)]
JITTER = 1e-6
# Codes move in smaller steps than the logarithms, so that L-BFGS's first steps keep their order.
CODE_STEP = 0.2


class Process(NamedTuple):
    """Regresses centred `rows` on their `codes`. The kernel is a Gaussian plus an affine one.

    With a `topology` the codes stay unit vectors, on which that kernel is periodic.
    """

    rows: np.ndarray
    codes: np.ndarray
    logs: np.ndarray = FIRST_LOGS
    topology: str | None = None

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return self._kernel(codes)[0] @ (self._precision()[0] @ self.rows)

    def fitted(
        self, iterations: int, moves_codes: bool = True, is_stiff: bool = False
    ) -> "Process":
        """With a higher marginal likelihood. A stiff kernel is at least one unit of code wide."""
        free = self.codes.size * moves_codes

        def stepped(x: np.ndarray) -> np.ndarray:
            return self.codes + (CODE_STEP * x[3:].reshape(self.codes.shape) if free else 0)

        def moved(x: np.ndarray) -> Process:
            return self._replace(codes=normalised(stepped(x), self.topology), logs=x[:3])

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, by_logs, by_codes = moved(x).cost()
            by_codes = self._before_normalising(by_codes, stepped(x))
            return value, np.append(by_logs, CODE_STEP * by_codes.ravel()[:free])

        start, bounds = np.append(self.logs, np.zeros(free)), LOG_BOUNDS + [(None, None)] * free
        if is_stiff:
            bounds[0] = LOG_BOUNDS[0][0], 0
        found = minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": iterations})
        return moved(found.x)

    def cost(self) -> tuple[float, np.ndarray, np.ndarray]:
        """−2 log likelihood of a column at the best amplitude, and its slopes in logs and codes."""
        (inverse_length, linear, nugget), codes = np.exp(self.logs), self.codes
        precision, log_determinant, gaussian, squares = self._precision()
        weights = precision @ self.rows
        misfit = np.vdot(weights, self.rows)
        by_kernel = precision - len(codes) / misfit * (weights @ weights.T)
        pulls, by_products = by_kernel * gaussian, linear * by_kernel @ codes
        by_logs = -np.vdot(pulls, squares), np.vdot(by_products, codes), nugget * by_kernel.trace()
        by_distances = inverse_length**2 * _pull(pulls, codes, codes)
        value = log_determinant + len(codes) * np.log(misfit)
        return value, np.array(by_logs), 2 * (by_distances + by_products)

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        """The points of the manifold that are reached from those of the nearest fitted rows."""
        (inverse_length, linear, _), weights = np.exp(self.logs), self._precision()[0] @ self.rows
        start = self.codes[cdist(rows, self.rows).argmin(axis=1)]

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            kernel, gaussian, _ = self._kernel(
                codes := normalised(x.reshape(start.shape), self.topology)
            )
            by_kernel = 2 * (errors := kernel @ weights - rows) @ weights.T
            slopes = inverse_length**2 * _pull(by_kernel * gaussian, codes, self.codes)
            slopes += linear * by_kernel @ self.codes
            return np.vdot(errors, errors), self._before_normalising(slopes, x).ravel()

        found = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 30})
        return self.decode(normalised(found.x.reshape(start.shape), self.topology))

    def round_trip_error(self) -> float:
        """The mean squared error of a row that is encoded and decoded by fits to the others."""
        centre, size = self.codes.mean(axis=0), self.rows.var(axis=0).sum() ** 0.5
        encoder = Process(self.codes - centre, self.rows / size).fitted(25, moves_codes=False)
        codes = normalised(centre + encoder._held_out(encoder.codes), self.topology)
        return np.mean((self._held_out(codes) - self.rows) ** 2)

    def _before_normalising(self, slopes: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The slopes in free codes, from those in their unit vectors."""
        if self.topology is None:
            return slopes
        own, vectors = (x.reshape(-1, VECTOR_SIZES[self.topology]) for x in (slopes, codes))
        squares = np.sum(vectors**2, axis=1, keepdims=True)
        along = np.sum(own * vectors, axis=1, keepdims=True) * vectors / squares
        return ((own - along) / squares**0.5).reshape(slopes.shape)

    def _held_out(self, codes: np.ndarray) -> np.ndarray:
        """The point of each row's entry in `codes`, as the other rows predict it."""
        kernel, precision = self._kernel(codes)[0], self._precision()[0]
        shares = np.sum(kernel * precision, axis=1) / precision.diagonal()
        return (kernel - np.diag(shares)) @ (precision @ self.rows)

    def _kernel(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        inverse_length, linear, _ = np.exp(self.logs)
        squares = inverse_length**2 * cdist(codes, self.codes, "sqeuclidean")
        gaussian = np.exp(-squares / 2)
        return gaussian + linear * codes @ self.codes.T + 1, gaussian, squares

    def _precision(self) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        kernel, gaussian, squares = self._kernel(self.codes)
        # A line search may try huge codes, whose products round the jitter away.
        jitter = JITTER * max(1, JITTER * kernel.max())
        kernel[np.diag_indices(len(kernel))] += np.exp(self.logs[2]) + jitter
        factor = np.linalg.cholesky(kernel)
        inverse = lapack.dtrtri(factor, lower=True)[0]
        return inverse.T @ inverse, 2 * np.log(factor.diagonal()).sum(), gaussian, squares


def _pull(weights: np.ndarray, codes: np.ndarray, towards: np.ndarray) -> np.ndarray:
    return weights @ towards - weights.sum(axis=1)[:, None] * codes
