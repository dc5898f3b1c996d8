"""The noise level of a few columns, whose spectrum may have no floor.

A curve in the plane fills both axes, but each short piece of it is flat. So the rows are cut
into pieces, and the noise is their thickness. An information criterion chooses their number and
dimension, and whether the columns share a level.
"""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import entr
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from mcae_jax.denoiser.noise.spectral import SMALLEST_SHARE

FEW_COLUMNS = 16
PIECE_COUNTS = (1, 2, 3, 4, 6, 9, 13, 20, 30, 45)
ROWS_PER_PIECE_AND_COLUMN = 5
# Columns whose spreads differ by more are taken to be in different units.
SAME_UNITS = 100
FEW_ROWS = 100


class Pieces(NamedTuple):
    sizes: np.ndarray
    covariances: np.ndarray
    assignment_cost: float


def local_noise(rows: np.ndarray) -> np.ndarray:
    count, columns = rows.shape
    spread = rows.std(axis=0)
    standard = (rows - rows.mean(axis=0)) / spread
    same_units = spread.max() < SAME_UNITS * spread.min()
    shared = spread.min() / spread if same_units else np.ones(columns)
    # On few rows, free levels would put all the noise in one column.
    levels = (shared, None) if count > FEW_ROWS else (shared,)
    best = []
    for number in PIECE_COUNTS:
        if number > max(count / (ROWS_PER_PIECE_AND_COLUMN * (columns + 1)), 1):
            break
        pieces = _cut(standard, number)
        options = itertools.product(range(min(columns, count - 1)), levels)
        best.append(min((_thickness(pieces, *option) for option in options), key=_cost))
        if len(best) - np.argmin([_cost(fit) for fit in best]) > 3:
            break
    return spread * min(best, key=_cost)[1]


def _cost(fit: tuple[float, np.ndarray]) -> float:
    return fit[0]


def _cut(rows: np.ndarray, number: int) -> Pieces:
    starts = 4 if len(rows) < 300 else 1
    mixture = GaussianMixture(
        number, max_iter=40, n_init=starts, reg_covar=SMALLEST_SHARE**2, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Rough pieces will do.
        shares = mixture.fit(rows).predict_proba(rows)
    cost = len(rows) * entr(mixture.weights_).sum() - entr(shares).sum()
    return Pieces(len(rows) * mixture.weights_, mixture.covariances_, 2 * cost)


def _thickness(
    pieces: Pieces, dimension: int, proportions: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """The cost and the noise of flat pieces, with free levels or ones in given proportions."""
    sizes, covariances, assignment_cost = pieces
    columns = covariances.shape[-1]
    normals = columns - dimension
    noise = np.ones(columns) if proportions is None else proportions
    for _ in range(30 if proportions is None else 1):
        variances, vectors = np.linalg.eigh(covariances / np.outer(noise, noise))
        squares = vectors[..., :normals] ** 2
        found = np.einsum("p,pcn,pn->c", sizes, squares, variances[:, :normals].clip(0))
        freedom = np.einsum("p,pcn->c", (sizes - dimension - 1).clip(1e-3), squares)
        ratio = found / freedom.clip(1e-9) if proportions is None else found.sum() / freedom.sum()
        noise = np.maximum(noise * np.sqrt(ratio), SMALLEST_SHARE)
    variances = np.linalg.eigvalsh(covariances / np.outer(noise, noise))
    modelled = np.where(np.arange(columns) < normals, 1, variances.clip(1))
    misfit = sizes @ np.sum(np.log(modelled * noise**2) + variances / modelled, axis=1)
    per_piece = 1 + columns * (dimension + 1) - dimension * (dimension - 1) / 2
    parameters = len(sizes) * per_piece + (columns - 1) * (proportions is None)
    # BIC would miss the bends of a small sample, where AIC's lower price is safe enough.
    price = np.log(sizes.sum()) if sizes.sum() > FEW_ROWS else 2
    return misfit + assignment_cost + price * parameters, noise
