"""Fits the parts of an `Objective` to the rows, or only a first chart."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from sklearn.utils import check_array
from threadpoolctl import threadpool_limits

from mcae_jax.arrays.rows import FEWEST_ROWS, MOST_ROWS, check_layout, float_type, sample_ids
from mcae_jax.arrays.tables import by_name, dense_table, distinct_sample, is_table
from mcae_jax.display import progress_bar
from mcae_jax.errors import MOST_COLUMNS, InputError, check_limit
from mcae_jax.losses.alpha import auto_alpha
from mcae_jax.noise.axes import bulk_edge, fit_axes, spectrum
from mcae_jax.noise.evidence import SMALLEST_SHARE
from mcae_jax.noise.model import complete_levels
from mcae_jax.objective.adapter import Adapter
from mcae_jax.objective.charts import LOW_DIMENSION, standardised, unroll
from mcae_jax.objective.loss import CODE_SPREAD, CORRUPTION, Objective
from mcae_jax.objective.manifold import FEW_ROWS, chosen_manifold, outlying
from mcae_jax.objective.parts import Chart, Subspace
from mcae_jax.objective.topology import code_size, normalised

CHARTS, CLOSED_CHARTS = ("auto", "flat", "pca", "isomap", None), ("auto", "pca", "isomap")
# Larger data is sampled down to this many rows and values.
SAMPLED_ROWS, SAMPLED_VALUES = 5000, 16_000_000
# This power of a Wiener filter's gains. The whole filter would flatten the manifold's weaker bends.
SHRINKAGE = 1 / 3
# More curvature points gain little. Up to this dimension their Jacobians are little of a step.
POINTS, MOST_JACOBIAN_COLUMNS = 8, 32
# Of a level of noise. Weak signal makes a measured one up to this much too high.
SURE_SHARE = 0.92
# Of the noise left in the targets, which is all that flattening can remove. A curvature that the
# network cannot shed, such as a sigmoid output's, then has little pull on the fit.
KNEE_SHARE = 0.05
# Virtual rows are this share of a batch up to a third of FEW_ROWS, and none from FEW_ROWS on.
VIRTUAL_SHARE = 0.75
# The chart's points, and the principal axes that suffice to find the nearest of them.
CHART_POINTS, CHART_AXES = 2048, 32
# Many rows find their own order with little help, and a harder pull costs them precision.
LEAST_PULL = 0.5
# α over (held-out error × variance / rows). Ten times as much flattens real bends.
FEW_ROWS_ALPHA = 0.1
# Of the variance that the linear path leaves. It keeps the encoder's path off weak axes.
RIDGE = 0.05
# Below it, a network could not leave its linear path.
LEAST_GAIN = 0.01
# Of the first principal variance. Below it lies float32's rounding.
NEGLIGIBLE = 1e-12
SECONDS_WITHOUT_PROGRESS = 3
# The weakest axis of signal must stand this far above the noise's, or weaker ones may hide there.
CLIFF = 2


def flat_rows(rows: Any, finite: bool | str) -> tuple[np.ndarray, tuple[int, ...]]:
    array = check_array(
        dense_table(rows),
        dtype=float,
        allow_nd=True,
        copy=True,
        ensure_all_finite=finite,
        ensure_min_samples=FEWEST_ROWS,
    )
    return array.reshape(len(array), -1), array.shape[1:]


def sampled_rows(rows: Any) -> tuple[int, np.ndarray, Any]:
    """The count of rows, and as many as are needed with their numbers. Others may stay on disk."""
    if isinstance(rows, Mapping):
        raise InputError("rows must be one array; concatenate the leaves, and split them in encode")
    rows = rows if hasattr(rows, "shape") and not is_table(rows) else np.asarray(rows)
    rows = np.asarray(rows, np.float32) if rows.dtype == jnp.bfloat16 else rows
    check_layout(rows, "rows")
    most = min(SAMPLED_ROWS, max(SAMPLED_VALUES // math.prod(rows.shape[1:]), 256))
    return rows.shape[0], (ids := sample_ids(rows.shape[0], most)), rows[ids]


def check_dimension(latent_dim: int, flat: np.ndarray) -> None:
    most = min(np.count_nonzero(np.ptp(flat, axis=0)), len(flat) - 1)
    if most == 0:
        raise InputError("all the rows are the same, so they show no manifold")
    if not isinstance(latent_dim, Integral) or not 1 <= latent_dim <= most:
        raise InputError(
            f"latent_dim must be a whole number from 1 to {most}, which is what these rows span, "
            f"not {latent_dim!r}"
        )


def given_levels(name: str, levels: Any, flat: np.ndarray) -> np.ndarray:
    array = np.ravel(levels)
    if array.dtype.kind not in "iuf" or not (np.isfinite(array) & (array >= 0)).all():
        raise InputError(f"{name} must be numbers, 0 or more, such as estimate_noise gives")
    if np.ndim(levels) and len(array) != flat.shape[1]:
        raise InputError(f"{name} has {len(array)} levels for {flat.shape[1]} columns")
    return np.zeros(flat.shape[1]) + array


def given_chart(
    chart: Any, count: int, ids: np.ndarray, dimension: int, topology: str | None
) -> Any:
    """A name, None, or the codes of the rows `ids` among `count`."""
    names, size = CLOSED_CHARTS if topology else CHARTS, code_size(topology, dimension)
    if chart is None or isinstance(chart, str):
        if chart in names:
            return chart
    elif topology in ("circle", "torus") and np.size(chart) == count * dimension:
        if np.ptp(chart) > 4 * np.pi:
            raise InputError("chart must hold angles in radians, not degrees, and modulo 2π")
        chart = np.stack([np.cos(chart), np.sin(chart)], axis=-1)
    if np.ndim(chart) == 0 or np.size(chart) != count * size or len(chart) != count:
        raise InputError(f"chart must be one of {names}, or an array of shape {(count, size)}")
    codes = np.asarray(chart, float).reshape(count, size)[ids]
    if not np.isfinite(codes).all() or not np.ptp(codes, axis=0).all():
        raise InputError("each coordinate of chart must be finite, and vary among the rows")
    return normalised(codes, topology) if topology else (codes - codes.mean(0)) / codes.std(0)


def signal_subspace(rows: np.ndarray, levels: np.ndarray, latent_dim: int) -> Subspace | None:
    noisy = (levels > 0) & (np.ptp(rows, axis=0) > 0)
    if noisy.sum() <= latent_dim:
        return None
    unit = np.where(noisy, np.maximum(levels, SMALLEST_SHARE * rows.std(axis=0)), 1)
    axes = fit_axes((rows / unit)[:, noisy])
    rank = min(max(axes.rank, latent_dim + 1), axes.vectors.shape[1])
    # Zeros up to a multiple of 32 let similar rows share compiled code.
    gains, vectors = np.zeros(width := rank + -rank % 32), np.zeros((len(noisy), width))
    gains[:rank] = np.where(axes.gains > 0, axes.gains**SHRINKAGE, 1)[:rank]
    vectors[noisy, :rank] = axes.vectors[:, :rank]
    return Subspace(unit, vectors, gains, noisy)


def noise_left(subspace: Subspace | None, levels: np.ndarray) -> float:
    """The summed variance of the targets' noise."""
    if subspace is None:
        return np.sum(levels**2)
    return subspace.unit**2 @ subspace.axes**2 @ subspace.gains**2


def mcae_objective(
    rows: ArrayLike,
    latent_dim: int,
    *,
    topology: str | None = None,
    noise: ArrayLike | None = None,
    alpha: float | None = None,
    input_noise: ArrayLike | None = None,
    chart: str | ArrayLike | None = "auto",
) -> Objective:
    """The whole loss of an autoencoder for these rows, with nothing to tune. Call it outside `jit`.

    The result is the pure function `objective(encode, decode, batch, key, step=step)`, which
    returns the loss and a dict of its terms. `encode` and `decode` take one sample, and `step`
    counts from 0. It is also a pytree, and printing it shows what it chose.

    Args:
        rows: all the training rows, without gaps, in the units of the batches.
        latent_dim: the manifold's dimension.
        topology: "circle" with dimension 1, "sphere" with 2, or "torus" with 2 or more, for a
            manifold that closes on itself. The code is then a unit vector of 2 or 3 numbers, or for
            a torus a pair of numbers for each circle. `adapt` normalises it.
        noise: the standard deviation of their noise, as one number or one per value of a sample. By
            default it is measured.
        alpha: the weight of curvature. By default it follows from the noise, and from how far
            held-out rows miss a smooth manifold through the others.
        input_noise: the standard deviation of the noise that is added to the inputs, given as
            `noise` is. By default it follows from the same two.
        chart: where that manifold's codes start, which the encoder is first pulled towards: at
            "pca", at "isomap", or at an array with a code for each row, such as the parameters of a
            simulation. "flat" makes the manifold PCA's plane, and None fits none. "auto" chooses by
            held-out rows. For a circle or a torus, the array may hold angles in radians.

    Examples:
        >>> noise = np.random.default_rng(0).normal(0, 0.1, (100, 20))
        >>> rows = np.linspace(0, 1, 100)[:, None] + noise
        >>> objective = mcae_objective(rows, 1)
        >>> round(float(objective.noise.mean()), 2), objective.chart_name
        (0.1, 'flat')
    """
    if alpha is not None and not (_is_a_number(alpha) and 0 <= alpha < np.inf):
        raise InputError(f"alpha must be a number, 0 or more, not {alpha!r}")
    noise, input_noise = by_name(noise, rows), by_name(input_noise, rows)
    total, ids, sample = sampled_rows(rows)
    flat, shape = flat_rows(sample, True)
    flat = flat[distinct := distinct_sample(flat)]
    check_dimension(latent_dim, flat)
    usual = np.delete(np.arange(len(flat)), outlying(flat, code_size(topology, latent_dim)))
    chart = given_chart(chart, total, ids[distinct][usual], latent_dim, topology)
    flat = flat[usual]
    if input_noise is not None:
        input_noise = given_levels("input_noise", input_noise, flat)
    with progress_bar(0, 2, True, SECONDS_WITHOUT_PROGRESS) as progress:
        progress(0, "measuring the noise")
        if noise is None:
            levels, is_detected = complete_levels(flat)
        else:
            levels, is_detected = given_levels("noise", noise, flat), np.ones(flat.shape[1], bool)
        mean, unit = flat.mean(axis=0), flat.var(axis=0).mean() ** 0.5
        if unit**2 * flat.shape[1] > np.finfo(np.float32).max:
            raise InputError("the rows are too large for a loss in float32; scale them to about 1")
        progress(1, "fitting a smooth manifold")
        standard, count = (flat - mean) / unit, len(flat) * total / len(ids)
        levels = levels / unit
        # The matrices are small, and on busy cores BLAS's threads would wait for minutes.
        with threadpool_limits(1, "blas"):
            objective = _fitted(standard, count, latent_dim, levels, is_detected, chart, topology)
        progress(2, "the objective is ready")
    assert objective.adapter
    changes: dict = {"adapter": objective.adapter._replace(mean=mean.reshape(shape), unit=unit)}
    if alpha is not None:
        # The knee keeps its proportion to α, so that a given α weighs the same penalty.
        weight, own = float(alpha) / unit**4, objective.weight
        knee = objective.knee * weight / own if weight * own else objective.variance
        changes |= {"weight": weight, "knee": min(knee, objective.variance)}
    if input_noise is not None:
        changes["corruption"] = input_noise / unit
    return jax.tree.map(np.asarray, replace(objective, **changes))


def _fitted(
    rows: np.ndarray,
    count: float,
    dimension: int,
    levels: np.ndarray,
    is_detected: np.ndarray,
    chart: Any,
    topology: str | None,
) -> Objective:
    """For standard rows, which stand for `count` distinct ones."""
    # Fresh noise is a regulariser, so an upper bound will do. But targets lose only sure noise.
    sure = SURE_SHARE * levels * is_detected
    # How far the smooth manifold stands in for the rows. A network makes more of many rows.
    trust = float(np.clip(1.5 * (1 - count / FEW_ROWS), 0, 1)) * (len(rows) == count)
    is_auto, manifold, is_flat = isinstance(chart, str) and chart == "auto", None, False
    size = code_size(topology, dimension)
    if chart is not None and (trust or topology or dimension <= LOW_DIMENSION or not is_auto):
        charted = linearly_denoised(rows, levels * is_detected, size)[0]
        manifold, plane = chosen_manifold(
            rows, charted, dimension, np.sum(sure**2), chart, topology
        )
        if is_flat := manifold is plane and bool(trust or not is_auto):
            trust = 1.0
    subspace = None if is_flat else signal_subspace(rows, sure, size)
    variances, axes = spectrum(targets := subspace(rows) if subspace else rows)
    axes = axes * (variances > NEGLIGIBLE * variances[0])
    variance, left = targets.var(axis=0).sum(), noise_left(subspace, sure)
    weight = float(auto_alpha(targets, sure)) * len(rows) / count if sure.any() else 0.0
    parts: dict[str, Any] = {}
    if manifold is None:
        points, trust = targets @ axes, 0
        codes = CODE_SPREAD * standardised(points[:, :dimension])
    else:
        to_axes = (subspace(manifold.basis.T) if subspace else manifold.basis.T) @ axes
        codes, points = manifold.sample(CHART_POINTS)
        codes, points = codes if topology else CODE_SPREAD * standardised(codes), points @ to_axes
        # Half of the misses' variance goes to the targets, and half to the inputs alone.
        scatter = np.linalg.qr(manifold.misses @ to_axes, "r") * (trust / count / 2) ** 0.5
        kept = slice(None if trust else CHART_AXES)
        virtual = (VIRTUAL_SHARE * trust, scatter) if trust else ()
        parts["chart"] = Chart(axes[:, kept], points[:, kept], codes, LEAST_PULL + trust, *virtual)
        parts["held_out"] = np.array([manifold.error, plane.error]) / rows.shape[1]
        misses = manifold.misses @ manifold.basis.T
        levels = np.where(is_detected, levels, np.minimum(levels, misses.std(axis=0)))
        weight = max(weight, FEW_ROWS_ALPHA * trust * manifold.error * variance / count)
        left = max(left, trust * manifold.error)
    span = axes * (np.arange(axes.shape[1]) < dimension) if is_flat else axes
    return Objective(
        adapter=_linear_paths(points, codes, axes)._replace(span=span if trust else None),
        subspace=subspace,
        levels=levels,
        corruption=CORRUPTION * levels,
        weight=weight,
        knee=min(KNEE_SHARE * left, variance) or variance,
        variance=variance,
        explained=variances[:dimension].sum() / variances.sum(),
        chart_name=manifold and manifold.name,
        is_flat=is_flat,
        topology=topology,
        points=POINTS,
        uses_encoder=bool(dimension > MOST_JACOBIAN_COLUMNS and not topology),
        **parts,
    )


def _linear_paths(points: np.ndarray, codes: np.ndarray, axes: np.ndarray) -> Adapter:
    """Each is the regression of one side on the other. `points` are coordinates along `axes`."""
    points = points - points.mean(axis=0)
    from_codes, covariance = np.linalg.lstsq(codes, points)[0], points.T @ points
    total, left = covariance.trace(), np.sum((points - codes @ from_codes) ** 2)
    ridge = (RIDGE * left + NEGLIGIBLE * total) * np.eye(len(covariance))
    to_codes = np.linalg.solve(covariance + ridge, points.T @ codes)
    gain = max((left / total) ** 0.5, LEAST_GAIN)
    return Adapter(np.zeros(len(axes)), 1.0, axes @ to_codes, from_codes @ axes.T, gain)


def _is_a_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"


class Start(NamedTuple):
    """The result of `warm_start`.

    Attributes:
        rows: the rows to train on. Where the signal clearly lies in a subspace, they lack the noise
            outside it. Otherwise they are the given ones.
        codes: each row's latent point, with mean 0 and a mean variance of 1.
    """

    rows: np.ndarray
    codes: np.ndarray


def warm_start(rows: ArrayLike, latent_dim: int, noise: ArrayLike) -> Start:
    """Initial codes that do not fold the manifold, and rows to train on. Call it outside `jit`.

    No penalty repairs an encoder that has put the rows in the wrong order, so pull it towards the
    result's `codes` for the first steps. They are the Isomap embedding of the linearly denoised
    rows, which suits up to about four dimensions. The codes of a closed manifold go round it once,
    as an angle does.

    Args:
        rows: all the training rows, without gaps.
        latent_dim: the manifold's dimension.
        noise: the standard deviation of their noise, as one number or one per value of a sample.

    Examples:
        >>> t = np.linspace(0, 5, 50)
        >>> codes = warm_start(np.stack([np.cos(t), np.sin(t)], axis=1), 1, noise=0).codes[:, 0]
        >>> round(abs(float(np.corrcoef(codes, t)[0, 1])), 2)
        1.0
    """
    flat, shape = flat_rows(rows, True)
    check_limit("there are {} rows", len(flat), MOST_ROWS)
    check_limit("a row has {} values", flat.shape[1], MOST_COLUMNS)
    check_dimension(latent_dim, flat)
    levels = given_levels("noise", by_name(noise, rows), flat)
    charted, flat = linearly_denoised(flat, levels, latent_dim)
    codes = standardised(unroll(charted / (charted.std() or 1), latent_dim))
    dtype = float_type(np.asarray(rows))
    return Start(flat.astype(dtype).reshape(-1, *shape), codes.astype(dtype))


def linearly_denoised(
    flat: np.ndarray, levels: np.ndarray, latent_dim: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to chart, and `Start`'s rows."""
    noisy, charted, flat = (levels > 0) & (np.ptp(flat, axis=0) > 0), flat.copy(), flat.copy()
    if noisy.any():
        unit = np.maximum(levels, SMALLEST_SHARE * flat.std(axis=0))[noisy]
        whitened, ids = flat[:, noisy] / unit, distinct_sample(flat)
        axes, edge = fit_axes(whitened[ids]), bulk_edge(noisy.sum() / (len(ids) - 1))
        if axes.rank >= latent_dim:
            charted[:, noisy] = unit * axes.shrink(whitened)
            if axes.variances[axes.rank - 1] > CLIFF * edge:
                flat[:, noisy] = unit * axes._replace(gains=axes.gains > 0).shrink(whitened)
    return charted, flat
