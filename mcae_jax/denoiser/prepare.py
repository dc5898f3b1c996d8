"""From raw rows to complete ones with unit noise, which is what the networks learn from."""

from typing import NamedTuple

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.rows import sample_ids
from mcae_jax.denoiser import gaps
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.linear import fit_axes
from mcae_jax.denoiser.local_noise import MOST_COLUMNS, local_noise
from mcae_jax.denoiser.noise import SMALLEST_SHARE, spectral_noise
from mcae_jax.denoiser.settings import Settings

MOST_PASSES = 12
NOISE_ROWS = 4000
# The unit of rows without noise, as a share of their radius. It gives α a like meaning.
CLEAN_UNIT = 0.1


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
    columns = Columns(np.nanmedian(raw, axis=0), varying, np.ones(len(varying)))
    known, limits = columns.to_model(raw), columns.limits(settings.bounds)
    sides = gaps.clipped_sides(known, limits)
    inside = not ((known < limits[0]) | (known > limits[1])).any()
    clipped = bool(settings.noisy and inside and np.mean(sides != 0) > 0.01)
    sides *= clipped
    jumps, rows = np.zeros(known.shape, bool), np.nan_to_num(known)
    unit = _working_unit(rows, settings, varying)
    for _ in range(MOST_PASSES):
        axes = fit_axes(rows / unit, settings.noisy)
        axes = axes.first(max(axes.rank, 1))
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
        if settings.noisy and np.abs(np.log(unit / before)).mean() < 0.5 / np.sqrt(len(rows)):
            break
    if settings.noise == "auto" and len(varying) <= MOST_COLUMNS:
        unit = local_noise(_thinned(rows[telling_rows(measured)]))
    return Prepared(columns._replace(unit=unit), rows / unit, measured, clipped, int(jumps.sum()))


def telling_rows(measured: np.ndarray) -> np.ndarray:
    """With few columns a linear guess at a gap lies off the manifold, so whole rows are used."""
    complete = np.asarray(measured.all(axis=1))
    if measured.shape[1] <= MOST_COLUMNS and complete.sum() >= max(len(measured) / 3, 20):
        return complete
    return np.asarray(measured.any(axis=1))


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


def _working_unit(rows: np.ndarray, settings: Settings, varying: np.ndarray) -> np.ndarray:
    spread = rows.std(axis=0)
    if not settings.noisy:
        return np.full(len(varying), CLEAN_UNIT * np.linalg.norm(spread))
    if isinstance(settings.noise, list):
        return np.maximum(np.array(settings.noise)[varying], SMALLEST_SHARE * spread)
    if settings.noise != "auto":
        return np.maximum(settings.noise, SMALLEST_SHARE * spread)
    if len(varying) <= MOST_COLUMNS:
        # Low enough that the linear model keeps every direction in which the rows vary.
        correlations = np.corrcoef(rows.T) + SMALLEST_SHARE**2 * np.eye(len(varying))
        return spread * np.sqrt(max(np.linalg.eigvalsh(correlations)[0], SMALLEST_SHARE**2) / 2)
    return spectral_noise(_thinned(rows))


def _thinned(rows: np.ndarray) -> np.ndarray:
    thinned = rows[sample_ids(len(rows), NOISE_ROWS)]
    return thinned if np.ptp(thinned, axis=0).all() else rows
