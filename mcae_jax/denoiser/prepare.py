"""From raw rows to complete ones with unit noise, under the family of noise that they show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.denoiser.inference.contract import (
    Model,
    Operator,
    RowPrecision,
    conditional_mean,
    fill,
)
from mcae_jax.denoiser.inference.outliers import clipped_sides, find_jumps, unclip
from mcae_jax.denoiser.inference.risk import PROBE_LENGTH, jacobian_products, signs
from mcae_jax.denoiser.settings import Settings
from mcae_jax.errors import InputError
from mcae_jax.noise.axes import SAMPLE, SMALL_SAMPLE, Axes, fit_axes
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import MOST_PASSES, QUORUM, STANDARD_ERRORS
from mcae_jax.noise.families.gaussian import Gaussian
from mcae_jax.noise.family import Family, Sample
from mcae_jax.noise.kinds import KINDS, family
from mcae_jax.noise.local import FEW_COLUMNS, FEW_ROWS
from mcae_jax.noise.model import NoiseModel

# Drawn gaps need this many passes to forget their start.
FEWEST_PASSES = 4
# Fewer cells than this share on a bound may lie there by chance.
CLIPPED_SHARE = 0.01
# Of its noise's variance, a clipped cell still shows the sign's share.
LOST_TO_CLIPPING = 1 - 2 / np.pi
# In nats per cell. No noise is exactly Gaussian, so a test of significance would always reject it.
LEAST_LOG_LIKELIHOOD_RATIO = 0.005
# Noise that grows with the signal also makes rows uneven and tails heavy, so transforms count more.
PREFERENCE = 2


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
    count, raw, bounds = len(columns.varying), raw[:, columns.varying], settings.bounds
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
    means = np.nanmean(raw, axis=0)
    beyond = np.abs(means - means.clip(*bounds)) if bounds else np.zeros_like(means)
    if (beyond > np.nanstd(raw, axis=0) * (0.25 + 6 / np.sqrt(len(raw)))).mean() > 0.1:
        raise InputError(
            f"bounds is {bounds}, but columns have means from {means.min():.3g} to "
            f"{means.max():.3g}; give the bounds in the data's own units"
        )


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


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.abs(after - before) / np.maximum(before, after)


def prepare(raw: np.ndarray, settings: Settings, random: np.random.Generator) -> Prepared:
    columns, is_named = Columns.of(raw, settings.noisy), settings.noise_kind != "auto"
    check_rows(raw, columns, settings)
    last = gaussian = prepare_for(Gaussian(), raw, columns, settings, random)
    can_tell = len(raw) >= FEW_ROWS and len(columns.varying) > FEW_COLUMNS
    is_sought = not family(settings.noise_kind).is_white if is_named else settings.noise == "auto"
    if settings.noisy and is_sought and (is_named or can_tell):
        for last in _candidates(raw, gaussian, settings, random):
            if last.noise.smoothed[~last.columns.discrete].mean() >= QUORUM:
                return last
    return last if is_named else gaussian


def _candidates(
    raw: np.ndarray, gaussian: Prepared, settings: Settings, random: np.random.Generator
) -> Iterator[Prepared]:
    """First a family whose law fixes the level, and then the one with the highest likelihood."""
    columns, key, ids = gaussian.columns, settings.noise_kind, sample_ids(len(raw), SAMPLE)
    is_named, usable = key != "auto", ~columns.discrete
    families = [each for each in map(family, [key] if is_named else KINDS) if not each.is_white]
    given, drawn = columns.centred(raw[ids]), gaussian.noise.unwhiten(gaussian.rows[ids])
    # What Gaussian noise cannot reach may be usual for another family, but what is wild is not.
    given = np.where(np.abs(given - drawn) <= 3 * np.ptp(drawn, axis=0), given, drawn)

    def from_laws(trusting: bool) -> Iterator[Prepared]:
        for each in families if settings.noise == "auto" else ():
            if found := each.from_law(raw, given, columns, trusting):
                kind, measured, unit, evidence = found
                known = NoiseModel(unit, True, evidence)
                yield prepare_for(kind, raw, measured, settings, random, known)

    yield from from_laws(False)
    if usable.sum() > 1 if is_named else usable.sum() > FEW_COLUMNS and not gaussian.clipped:
        sample = Sample(given, gaussian.rows[ids], gaussian.noise.unit, columns)
        kinds = [each.fit(sample) for each in families]
        ratios = np.array([kind.log_likelihood_ratio(sample) for kind in kinds])
        best = np.argmax(ratios * [PREFERENCE if kind.by_cell else 1 for kind in kinds])
        if is_named or ratios[best] > LEAST_LOG_LIKELIHOOD_RATIO:
            yield prepare_for(kinds[best], raw, columns, settings, random)
    if is_named:
        yield from (trusted := list(from_laws(True)))
        if not trusted and usable.sum() <= 1:
            raise InputError(f"noise_kind={key!r} needs two columns that are no flags or codes")


@dataclass(frozen=True)
class UnwhitenedPrecision(RowPrecision):
    """Wᵀ P W, for a linear whitening W."""

    noise: NoiseModel

    def __call__(self, offsets: np.ndarray) -> np.ndarray:
        product = super().__call__(self.noise.whiten(offsets))
        return self.noise.kind.transposed(product / self.noise.unit)

    def preconditioner(self, hidden: np.ndarray) -> tuple[Operator, float]:
        return (lambda residual: residual * self.noise.unit**2), super().preconditioner(hidden)[1]


def whitened_past_gaps(noise: NoiseModel, axes: Axes, centred: np.ndarray) -> np.ndarray:
    """Where whitening mixes the columns, a gap's filling whitens the cells beside it."""
    if not noise.kind.mixes_columns:
        return noise.whiten(centred)
    gaps, mean = np.isnan(centred), noise.unwhiten(axes.mean)
    start = np.where(gaps, 0, centred - mean)
    filled = mean + conditional_mean(UnwhitenedPrecision(axes, noise), start, gaps)
    return np.where(gaps, np.nan, noise.whiten(filled))


def error_scales(noise: NoiseModel, model: Model, whitened: np.ndarray) -> np.ndarray:
    """What an error of 1 in each of these denoised cells is in the data's units."""
    if not noise.kind.mixes_columns:
        return noise.unit * noise.kind.slopes(noise.unwhiten(whitened))
    passed = _passed(model, whitened, signs(8, whitened[:1].shape))[1]
    before, after = (np.sum(x**2, axis=(0, 2))[:, None] for x in (passed, noise.unwhiten(passed)))
    return np.sqrt(after / before.clip(1e-300))


def range_factors(noise: NoiseModel, model: Model, known: np.ndarray) -> tuple[float, float]:
    """They widen the range of the error left, so that it holds in the data's units too.

    The noise that passes the denoiser may be that which weighs most there.
    """
    if noise.kind.error_range == (1, 1):
        return 1, 1
    rows = model.sample(known[:SMALL_SAMPLE]).values
    clean, passed = _passed(model, rows, probes := signs(1, rows.shape) * noise.smoothed)

    def weight(change: np.ndarray) -> float:
        moved = noise.unwhiten(clean + PROBE_LENGTH * change) - noise.unwhiten(clean)
        return float(np.linalg.norm(moved) / (np.linalg.norm(change * noise.unit) + 1e-300))

    factor, (least, most) = weight(passed[0]) / weight(probes[0]), noise.kind.error_range
    return least * min(factor, 1), most * max(factor, 1)


def _passed(model: Model, rows: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = np.ones(rows.shape, bool)
    return jacobian_products(lambda stack: model.denoise(stack, seen), rows, probes)
