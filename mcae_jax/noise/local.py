"""Evidence of noise where the spectrum has no floor: in a few columns, or in a few spectra.

A curve in the plane fills both axes, but each short piece of it is flat. So the rows are cut
into pieces by a Gaussian mixture, and the noise is their thickness. An information criterion
chooses their number and dimension, and whether the columns share a level.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import entr
from scipy.stats import chi2
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from mcae_jax.noise.axes import bulk_edge, spectrum
from mcae_jax.noise.evidence import (
    MODEL_ERROR,
    OVER_LOW,
    SMALLEST_SHARE,
    STANDARD_ERRORS,
    Evidence,
    uncontradicted,
)

# Up to this width, a mixture can be fitted and the spectrum may be too short to show a floor.
FEW_COLUMNS = 16
# The sizes of mixture that are tried, each about half as large again as the last.
PIECE_COUNTS = (1, 2, 3, 4, 6, 9, 13, 20, 30, 45)
# The usual rule for estimating a covariance matrix.
ROWS_PER_PIECE_AND_COLUMN = 5
# Columns whose spreads differ by more are taken to be in different units.
SAME_UNITS = 100
# Up to this many rows, the columns share one level and AIC takes the place of BIC.
FEW_POINTS = 100
# These two tell a noisy sheet from the real tables of benchmarks/noise_levels.py, and still pass 50
# points of a noisy sine. The second is the variance along a piece over the noise's.
FEWEST_PIECES, LEAST_SIGNAL_TO_NOISE = 3, 3.5
# More rows show a floor in their spectrum, if they have one, and can tell the families apart.
FEW_ROWS = 40


class Pieces(NamedTuple):
    sizes: np.ndarray
    covariances: np.ndarray
    assignment_cost: float
    members: np.ndarray


class Sheet(NamedTuple):
    """Flat pieces of one dimension and thickness, in standardised columns."""

    cost: float
    noise: np.ndarray
    dimension: int
    pieces: Pieces


def local_noise(rows: np.ndarray) -> tuple[np.ndarray, Evidence]:
    """Each column's thickness, and how much of that can be shown to be noise."""
    count, columns = rows.shape
    spread = rows.std(axis=0)
    standard = (rows - rows.mean(axis=0)) / spread
    same_units = spread.max() < SAME_UNITS * spread.min()
    # On few rows, free levels would put all the noise in one column.
    levels = [spread.min() / spread if same_units else np.ones(columns)]
    levels += [None, np.ones(columns)] * (count > FEW_POINTS)
    sheets, dimensions = [], range(min(columns, count - 1))
    for number in PIECE_COUNTS:
        if number > max(count / (ROWS_PER_PIECE_AND_COLUMN * (columns + 1)), 1):
            break
        pieces = _cut(standard, number)
        sheets.append([_best(_thickness(pieces, d, level) for d in dimensions) for level in levels])
        if len(sheets) - np.argmin([_best(fits).cost for fits in sheets]) > 3:
            break
    best = list(map(_best, zip(*sheets, strict=True)))
    evidence = _evidence(_best(best[::2]), standard)  # Free levels show nothing.
    return spread * _best(best).noise, uncontradicted(evidence.times(spread**2), rows)


def _best(sheets: Iterable[Sheet]) -> Sheet:
    return min(sheets, key=lambda sheet: sheet.cost)


def _evidence(sheet: Sheet, rows: np.ndarray) -> Evidence:
    """The sheet must be bent, thin, equally thick everywhere, and rough between neighbours."""
    _, noise, dimension, (sizes, covariances, _, members) = sheet
    rows, normals, weights = rows / noise, len(noise) - dimension, sizes / sizes.sum()
    # Clusters also make a few pieces. A sheet makes more, if there are rows for them.
    if dimension == 0 or len(sizes) < FEWEST_PIECES + (len(rows) > FEW_POINTS):
        return Evidence.exactly(0 * noise)
    variances, vectors = np.linalg.eigh(covariances / np.outer(noise, noise))
    logs = np.log(variances.clip(1e-3))
    thickness = logs[:, :normals]
    unevenness = weights @ np.mean((thickness - weights @ thickness.mean(1)) ** 2, 1)
    steps = []
    for piece in np.flatnonzero(np.bincount(members) > 1):
        across, along = np.hsplit(rows[members == piece] @ vectors[piece], [normals])
        steps.append(across - across[KDTree(along).query(along, 2)[1][:, 1]])
    is_detected = (
        np.linalg.eigvalsh(np.cov(rows.T))[normals - 1] > OVER_LOW
        and weights @ logs[:, normals] > np.log(LEAST_SIGNAL_TO_NOISE)
        and unevenness
        < STANDARD_ERRORS**2 * (normals + 1) * len(sizes) / len(rows) + MODEL_ERROR**2
        and np.mean(np.concatenate(steps) ** 2) / 2 > 1 / OVER_LOW
    )
    error = np.sqrt(2 / len(rows) / normals)
    return Evidence.around(noise**2 * is_detected, MODEL_ERROR + error, MODEL_ERROR + 2 * error)


def _cut(rows: np.ndarray, number: int) -> Pieces:
    starts = 4 if len(rows) < 300 else 1
    mixture = GaussianMixture(
        number, max_iter=40, n_init=starts, reg_covar=SMALLEST_SHARE**2, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Rough pieces will do.
        shares = mixture.fit(rows).predict_proba(rows)
    cost = len(rows) * entr(mixture.weights_).sum() - entr(shares).sum()
    return Pieces(
        len(rows) * mixture.weights_, mixture.covariances_, 2 * cost, shares.argmax(axis=1)
    )


def _thickness(pieces: Pieces, dimension: int, proportions: np.ndarray | None) -> Sheet:
    """With free levels or ones in given proportions."""
    sizes, covariances, assignment_cost, _ = pieces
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
    price = np.log(sizes.sum()) if sizes.sum() > FEW_POINTS else 2
    return Sheet(misfit + assignment_cost + price * parameters, noise, dimension, pieces)


def background_evidence(rows: np.ndarray, means: np.ndarray) -> Evidence:
    """Most columns must be unrelated and alike in mean and scatter, beside some peaks."""
    variances, freedom = rows.var(axis=0, ddof=1), len(rows) - 1
    rough = np.quantile(variances, 0.3) / chi2.ppf(0.45, freedom) * freedom
    quiet = variances < rough * chi2.ppf(0.995, freedom) / freedom
    nothing = Evidence.exactly(np.zeros_like(variances))
    if len(rows) > FEW_ROWS or quiet.sum() < max(FEW_COLUMNS, len(quiet) / 2):
        return nothing
    level, background = variances[quiet].mean(), rows[:, quiet] - rows[:, quiet].mean(axis=0)
    is_detected = (
        np.sum(variances > STANDARD_ERRORS**2 * level) >= 2
        and variances[quiet].var() < OVER_LOW * level**2 * 2 / freedom
        and spectrum(background)[0][0] < level * bulk_edge(quiet.sum() / freedom)
        and np.median(np.diff(means[quiet]) ** 2) < 2 * level / len(rows)
    )
    error = MODEL_ERROR + 2 * np.sqrt(2 / freedom / quiet.sum())
    return Evidence.around(np.full(len(quiet), level), error, error) if is_detected else nothing
