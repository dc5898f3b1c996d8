"""From raw rows to complete ones with unit noise, which is what the networks learn from."""

from typing import NamedTuple

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.axes import fit_axes
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.inference.clipping import clipped_sides, unclip
from mcae_jax.denoiser.inference.outliers import find_jumps
from mcae_jax.denoiser.inference.row_precision import fill
from mcae_jax.denoiser.noise.kinds import Counts, Gaussian, HeavyTailed, UnevenRows
from mcae_jax.denoiser.noise.local import FEW_COLUMNS
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.noise.recognition import is_a_walk
from mcae_jax.denoiser.noise.spectral import most_noise
from mcae_jax.denoiser.settings import Settings

# Drawn gaps settle within a few passes, and clipped cells within about a dozen.
FEWEST_PASSES, MOST_PASSES = 4, 14
LEVEL_PASSES = 7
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
    kind: Gaussian,
    raw: np.ndarray,
    columns: Columns,
    settings: Settings,
    random: np.random.Generator,
    known_noise: NoiseModel | None = None,
) -> Prepared:
    """Alternates between the noise level and drawing the unknown cells (stochastic EM)."""
    known, bounds = kind.stabilise(columns.centred(raw)), columns.limits(settings.bounds)
    limits = kind.limits(bounds)
    if settings.noise != "auto":
        levels = np.broadcast_to(settings.noise, columns.centre.shape).astype(float)
        levels[columns.varying] /= kind.deviations
        settings = settings.model_copy(update={"noise": levels.tolist()})

    def rough(rows: np.ndarray) -> NoiseModel:
        """Of the stabilised rows, which is all that this function sees."""
        return (known_noise or NoiseModel.rough(rows, settings, columns))._replace(kind=Gaussian())

    sides = clipped_sides(known, limits)
    inside = not ((known < limits[0]) | (known > limits[1])).any()
    clipped = bool(settings.noisy and inside and np.mean(sides != 0) > CLIPPED_SHARE)
    sides *= (clipped := clipped and not isinstance(kind, Counts))
    judged = ~columns.discrete & settings.noisy
    rows = _first_guess(known, judged)
    noise = rough(rows)
    thresholds = np.where(judged, noise._replace(kind=kind).least_jumps, np.inf)
    for number in range(1, MOST_PASSES + 1):
        spread, rows = rows.std(axis=0), noise.whiten(rows)
        axes = fit_axes(rows, settings.noisy)
        # With an axis per row, any guess at a gap would fit, and so would never be mended.
        axes = axes.first(max(axes.rank if settings.noisy else min(axes.rank, len(rows) // 3), 1))
        clean = axes.shrink(rows).clip(*noise.whiten(limits))
        rows = unclip(noise.whiten(known), sides, clean, random)
        rows[find_jumps(axes, rows, thresholds)] = np.nan
        measured = ~np.isnan(rows)
        if measured.all() and not clipped and not isinstance(kind, HeavyTailed):
            rows = known
            break
        rows = fill(axes, rows, random if settings.noisy else None)
        rows = noise.unwhiten(kind.evened(axes, rows))
        before, noise = noise, rough(rows)
        drifts = (
            _change(before.unit, noise.unit).mean() * 6,
            _change(spread, rows.std(axis=0)).max(),
        )
        if settings.noisy and number >= FEWEST_PASSES and max(drifts) < 3 / np.sqrt(len(rows)):
            break
    levels, usual = np.ones((len(rows), 1)), rows
    if isinstance(kind, UnevenRows):
        kind, levels, usual, scale = _evened_out(
            noise.whiten(rows), random, settings.noise != "auto"
        )
        usual = noise.unwhiten(usual)
        noise = noise._replace(unit=noise.unit * scale)
    if settings.noise == "auto" and not known_noise:
        wanted = informative_rows(measured)
        drawn = np.mean(
            np.maximum(~measured, LOST_TO_CLIPPING * np.abs(sides))[wanted],
            where=judged | ~judged.any(),
        )
        # The noise that made the rows alike must not count as evidence.
        even = rows if (levels == 1).all() else (rows - rows.mean(axis=0)) / np.sqrt(levels)
        noise = noise.measured(even, wanted, float(drawn), columns)
        if min(len(rows), judged.sum()) > FEW_COLUMNS and is_a_walk(even[:, judged]):
            noise = noise._replace(evidence=noise.evidence.times(np.zeros(1)))
    rows = noise.whiten(usual)
    if noise.evidence.level.any():  # The stages count on unit noise in every column.
        rows[:, columns.discrete] += random.normal(size=(len(rows), columns.discrete.sum()))
    return Prepared(
        columns, noise._replace(kind=kind), rows, measured, noise.whiten(limits), clipped
    )


def _evened_out(
    rows: np.ndarray, random: np.random.Generator, given: bool
) -> tuple[UnevenRows, np.ndarray, np.ndarray, float]:
    """The kind, each row's floor, the rows with the usual noise, and how large that is.

    Where detail hides the floors, dividing by them would only feign an even noise, so they are 1.
    """
    kind = plain = UnevenRows.plain(rows.shape[1])
    usual, seen = rows, np.ones(rows.shape, bool)
    scale = 1.0 if given else max(most_noise(rows), 1e-6) ** 0.5
    for number in range(LEVEL_PASSES):
        axes = fit_axes(usual / scale)
        if number == LEVEL_PASSES // 2:
            kind, hidden = plain.with_detail(axes, rows / scale)
        usual = scale * kind.as_usual(axes, rows / scale, random)
        floors = plain.row_levels(axes, rows / scale, seen)
        if number < LEVEL_PASSES - 1 and not given:
            undoubted = kind.row_levels(axes, rows / scale, seen) >= 0.999 * floors
            scale *= floors[undoubted].mean().clip(0.7, 1.4) ** 0.5 if undoubted.any() else 0.8
    if rows.shape[1] > len(rows) / 2:  # The axes of few rows absorb their detail.
        count = len(rows) // 3
        middle = rows[:, (rows.shape[1] - count) // 2 :][:, :count]
        hidden = count <= FEW_COLUMNS or bool((_evened_out(middle, random, given)[1] == 1).all())
    return kind, np.ones_like(floors) if hidden else floors, usual, scale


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
