"""From raw rows to complete ones with unit noise, which is what the networks learn from."""

from typing import NamedTuple

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.inference.clipping import clipped_sides, unclip
from mcae_jax.denoiser.inference.outliers import find_jumps
from mcae_jax.denoiser.inference.row_precision import fill
from mcae_jax.denoiser.settings import Settings
from mcae_jax.noise.axes import fit_axes
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import STANDARD_ERRORS
from mcae_jax.noise.family import Family
from mcae_jax.noise.local import FEW_COLUMNS
from mcae_jax.noise.model import NoiseModel
from mcae_jax.noise.spectral import MOST_PASSES

# Drawn gaps need this many passes to forget their start.
FEWEST_PASSES = 4
# Fewer cells than this share on a bound may lie there by chance.
CLIPPED_SHARE = 0.01
# Of its noise's variance, a clipped cell still shows the sign's share.
LOST_TO_CLIPPING = 1 - 2 / np.pi


class Prepared(NamedTuple):
    """`rows` and `limits` are in the model's units."""

    columns: Columns
    noise: NoiseModel
    rows: np.ndarray
    measured: np.ndarray
    limits: np.ndarray
    clipped: bool


def prepare_for(
    kind: Family,
    raw: np.ndarray,
    columns: Columns,
    settings: Settings,
    random: np.random.Generator,
    known_noise: NoiseModel | None = None,
) -> Prepared:
    """Alternates between the noise level and drawing the unknown cells (stochastic EM)."""
    known, bounds = kind.stabilise(columns.centred(raw)), columns.limits(settings.bounds)
    limits = kind.limits(bounds)
    given = None
    if settings.noise != "auto":
        given = np.broadcast_to(settings.noise, columns.centre.shape).astype(float)
        given[columns.varying] /= kind.deviations

    def rough(rows: np.ndarray) -> NoiseModel:
        """Of the stabilised rows, which is all that this function sees."""
        return known_noise or NoiseModel.rough(rows, given, columns)

    sides = clipped_sides(known, limits)
    inside = not ((known < limits[0]) | (known > limits[1])).any()
    clipped = bool(settings.noisy and inside and np.mean(sides != 0) > CLIPPED_SHARE)
    sides *= (clipped := clipped and not kind.is_sparse)
    judged = ~columns.discrete & settings.noisy
    rows = _first_guess(known, judged)
    noise = rough(rows)
    thresholds = np.where(judged, noise._replace(kind=kind).least_jumps, np.inf)
    for number in range(1, MOST_PASSES):
        spread, rows = rows.std(axis=0), noise.whiten(rows)
        axes = fit_axes(rows, settings.noisy)
        # With an axis per row, any guess at a gap would fit, and so would never be mended.
        axes = axes.first(max(axes.rank if settings.noisy else min(axes.rank, len(rows) // 3), 1))
        clean = axes.shrink(rows).clip(*noise.whiten(limits))
        rows = unclip(noise.whiten(known), sides, clean, random)
        rows[find_jumps(axes, rows, thresholds)] = np.nan
        measured = ~np.isnan(rows)
        if measured.all() and not clipped and not kind.winsorises:
            rows = known
            break
        rows = fill(axes, rows, random if settings.noisy else None)
        rows = noise.unwhiten(kind.evened(axes, rows))
        before, noise = noise, rough(rows)
        drifts = (
            _change(before.unit, noise.unit).mean() * 6,
            _change(spread, rows.std(axis=0)).max(),
        )
        chance = STANDARD_ERRORS / np.sqrt(len(rows))
        if settings.noisy and number >= FEWEST_PASSES and max(drifts) < chance:
            break
    kind, levels, usual, scale = kind.with_row_levels(noise.whiten(rows), random, given is not None)
    usual, noise = noise.unwhiten(usual), noise._replace(unit=noise.unit * scale)
    if settings.noise == "auto" and not known_noise:
        wanted = informative_rows(measured)
        drawn = np.mean(
            np.maximum(~measured, LOST_TO_CLIPPING * np.abs(sides))[wanted],
            where=judged | ~judged.any(),
        )
        # The noise that made the rows alike must not count as evidence.
        even = rows if (levels == 1).all() else (rows - rows.mean(axis=0)) / np.sqrt(levels)
        noise = noise.measured(even, wanted, float(drawn), columns)
    rows = noise.whiten(usual)
    if noise.evidence.level.any():  # The stages count on unit noise in every column.
        rows[:, columns.discrete] += random.normal(size=(len(rows), columns.discrete.sum()))
    return Prepared(
        columns, noise._replace(kind=kind), rows, measured, noise.whiten(limits), clipped
    )


def check_rows(raw: np.ndarray, columns: Columns, settings: Settings) -> None:
    _check_varying(len(columns.varying), settings)
    _check_bounds(raw[:, columns.varying], settings.bounds)


def informative_rows(measured: np.ndarray) -> np.ndarray:
    """With few columns a linear guess at a gap lies off the manifold, so whole rows are used."""
    complete = np.asarray(measured.all(axis=1))
    if measured.shape[1] <= FEW_COLUMNS and complete.sum() >= max(len(measured) / 3, 20):
        return complete
    return np.asarray(measured.any(axis=1))


def _first_guess(centred: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """Wild cells start as gaps do. A row of them would get an axis of its own, and then fit it."""
    width = np.ptp(np.nanquantile(centred, [0.02, 0.98], axis=0), axis=0)
    wild = (np.abs(centred) > 3 * width) & (width > 0) & judged
    return np.where(wild, 0, np.nan_to_num(centred))


def _check_varying(count: int, settings: Settings) -> None:
    if count == 0:
        raise InputError("every column is constant, so there is nothing to learn")
    if count == 1 and settings.noise == "auto":
        raise InputError(
            "noise cannot be told from signal in one column (1 feature(s) that vary); "
            "add columns, or give the noise level"
        )
    if isinstance(settings.latent_dim, int) and settings.latent_dim > count:
        raise InputError(
            f"latent_dim is {settings.latent_dim}, but only {count} feature(s) vary; lower it"
        )


def _check_bounds(raw: np.ndarray, bounds: tuple[float, float] | None) -> None:
    means = np.nanmean(raw, axis=0)
    beyond = np.abs(means - means.clip(*bounds)) if bounds else np.zeros_like(means)
    if (beyond > np.nanstd(raw, axis=0) * (0.25 + 6 / np.sqrt(len(raw)))).mean() > 0.1:
        raise InputError(
            f"bounds is {bounds}, but columns have means from {means.min():.3g} to "
            f"{means.max():.3g}; give the bounds in the data's own units"
        )


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.abs(after - before) / np.maximum(before, after)
