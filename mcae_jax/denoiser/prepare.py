"""From raw rows to complete ones with unit noise, which is what the networks learn from."""

from typing import NamedTuple

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser import gaps
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.linear import fit_axes
from mcae_jax.denoiser.local_noise import FEW_COLUMNS, local_noise
from mcae_jax.denoiser.noise import SMALLEST_SHARE, spectral_noise
from mcae_jax.denoiser.settings import Settings

FEWEST_PASSES, MOST_PASSES = 4, 14
NOISE_ROWS = 4000
# Stands in for the noise of clean rows, as a share of their radius, so that α keeps its meaning.
CLEAN_UNIT = 0.01


class Prepared(NamedTuple):
    columns: Columns
    rows: np.ndarray
    measured: np.ndarray
    clipped: bool
    jumps: int


def prepare(raw: np.ndarray, settings: Settings, random: np.random.Generator) -> Prepared:
    """Alternates between the noise level and drawing the unknown cells (stochastic EM)."""
    varying = np.flatnonzero(np.nanmax(raw, axis=0) > np.nanmin(raw, axis=0))
    _check_varying(len(varying), settings)
    _check_bounds(raw[:, varying], settings.bounds)
    columns = Columns(np.nanmedian(raw, axis=0), varying, np.ones(len(varying)))
    known, limits = columns.to_model(raw), columns.limits(settings.bounds)
    sides = gaps.clipped_sides(known, limits)
    inside = not ((known < limits[0]) | (known > limits[1])).any()
    clipped = bool(settings.noisy and inside and np.mean(sides != 0) > 0.01)
    sides *= clipped
    jumps, rows = np.zeros(known.shape, bool), _first_guess(known, settings)
    unit = _working_unit(rows, settings, varying)
    for number in range(1, MOST_PASSES + 1):
        axes = fit_axes(rows / unit, settings.noisy)
        # With an axis per row, any guess at a gap would fit, and so would never be mended.
        axes = axes.first(max(axes.rank if settings.noisy else min(axes.rank, len(rows) // 3), 1))
        spread = rows.std(axis=0)
        clean = axes.shrink(rows / unit).clip(*limits / unit)
        rows = gaps.unclip(known / unit, sides, clean, random)
        if settings.noisy:
            jumps = gaps.find_jumps(axes, rows)
        rows[jumps] = np.nan
        measured = ~np.isnan(rows)
        if measured.all() and not clipped:
            rows = known
            break
        rows = gaps.draw_fill(axes, rows, random) if settings.noisy else gaps.fill(axes, rows)
        rows = rows * unit
        before, unit = unit, _working_unit(rows, settings, varying)
        drift = max(_change(before, unit).mean() * 6, _change(spread, rows.std(axis=0)).max())
        if settings.noisy and number >= FEWEST_PASSES and drift < 3 / np.sqrt(len(rows)):
            break
    if settings.noise == "auto" and len(varying) <= FEW_COLUMNS:
        unit = local_noise(_thinned(rows, telling_rows(measured)))
    return Prepared(columns._replace(unit=unit), rows / unit, measured, clipped, int(jumps.sum()))


def telling_rows(measured: np.ndarray) -> np.ndarray:
    """With few columns a linear guess at a gap lies off the manifold, so whole rows are used."""
    complete = np.asarray(measured.all(axis=1))
    if measured.shape[1] <= FEW_COLUMNS and complete.sum() >= max(len(measured) / 3, 20):
        return complete
    return np.asarray(measured.any(axis=1))


def _first_guess(centred: np.ndarray, settings: Settings) -> np.ndarray:
    """Wild cells start as gaps do. A row of them would get an axis of its own, and then fit it."""
    width = np.ptp(np.nanquantile(centred, [0.02, 0.98], axis=0), axis=0)
    wild = (np.abs(centred) > 3 * width) & (width > 0) & settings.noisy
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


def _working_unit(rows: np.ndarray, settings: Settings, varying: np.ndarray) -> np.ndarray:
    spread = rows.std(axis=0)
    if not settings.noisy:
        return np.full(len(varying), CLEAN_UNIT * np.linalg.norm(spread))
    if isinstance(settings.noise, list):
        return np.maximum(np.array(settings.noise)[varying], SMALLEST_SHARE * spread)
    if settings.noise != "auto":
        return np.maximum(settings.noise, SMALLEST_SHARE * spread)
    if len(varying) <= FEW_COLUMNS:
        # Low enough that the linear model keeps every direction in which the rows vary.
        correlations = np.corrcoef(rows.T) + SMALLEST_SHARE**2 * np.eye(len(varying))
        return spread * np.sqrt(max(np.linalg.eigvalsh(correlations)[0], SMALLEST_SHARE**2) / 2)
    return spectral_noise(_thinned(rows, np.ones(len(rows), bool)))


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.abs(after - before) / np.maximum(before, after)


def _thinned(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """A sample of the wanted rows, unless a column would be constant in it."""
    thinned = rows[wanted][sample_ids(int(wanted.sum()), NOISE_ROWS)]
    return thinned if np.ptp(thinned, axis=0).all() else rows
