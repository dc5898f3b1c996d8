"""Prepares the rows for the kind of noise that they show."""

from collections.abc import Iterator

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.noise import recognition
from mcae_jax.denoiser.noise.counting import poisson_noise
from mcae_jax.denoiser.noise.kinds import Counts, Gaussian
from mcae_jax.denoiser.noise.local import FEW_COLUMNS
from mcae_jax.denoiser.prepare.rows import Prepared, check_rows, prepare_for
from mcae_jax.denoiser.samples import SAMPLE
from mcae_jax.denoiser.settings import Settings

# Fewer rows bear no sign of a kind.
FEWEST_ROWS = 40
# A kind is the rows' own if it shows noise in this share of the columns.
SHOWN = 0.8
# Gaussian noise is even if this share of them has one level.
EVEN = 0.95


def prepare(raw: np.ndarray, settings: Settings, random: np.random.Generator) -> Prepared:
    columns, key = Columns.of(raw, settings.noisy), settings.noise_kind
    check_rows(raw, columns, settings)
    gaussian = prepare_for(Gaussian(), raw, columns, settings, random)
    telling = settings.noise == "auto" and len(raw) >= FEWEST_ROWS
    if key == Gaussian.key or not settings.noisy or (key == "auto" and not telling):
        return gaussian
    last = gaussian
    for last in _candidates(raw, gaussian, settings, random):
        if last.noise.smoothed[~last.columns.discrete].mean() >= SHOWN:
            return last
    return gaussian if key == "auto" else last


def _candidates(
    raw: np.ndarray, gaussian: Prepared, settings: Settings, random: np.random.Generator
) -> Iterator[Prepared]:
    columns, key, ids = gaussian.columns, settings.noise_kind, sample_ids(len(raw), SAMPLE)
    if key == "auto" and len(columns.varying) <= FEW_COLUMNS:
        return
    given, drawn = columns.centred(raw[ids]), gaussian.noise.unwhiten(gaussian.rows[ids])
    # What Gaussian noise cannot reach may be usual for another kind, but what is wild is not.
    wild = np.abs(given - drawn) > 3 * np.ptp(drawn, axis=0)
    given, usable = np.where(np.isnan(given) | wild, drawn, given), ~columns.discrete

    def plain_counts(vouched_for: bool) -> Iterator[Prepared]:
        if settings.noise == "auto" and (found := poisson_noise(raw, given, columns, vouched_for)):
            yield prepare_for(found[1].kind, raw, found[0], settings, random, found[1])

    if key in ("auto", Counts.key):
        yield from plain_counts(False)
    if key == "auto" and (gaussian.clipped or usable.sum() <= FEW_COLUMNS):
        return
    if usable.sum() > 1:
        levels = gaussian.noise.evidence.level[usable]
        is_even = bool(np.mean((levels == np.median(levels)) & (levels > 0)) >= EVEN)
        sample = recognition.Sample(
            given, gaussian.rows[ids], columns.centre[columns.varying], usable
        )
        for kind in (
            recognition.proposals(sample, is_even)
            if key == "auto"
            else [recognition.fitted(key, sample)]
        ):
            yield prepare_for(kind, raw, columns, settings, random)
    if key == Counts.key and (found := list(plain_counts(True))):
        yield from found
    elif usable.sum() <= 1:
        raise InputError(f"noise_kind={key!r} needs two columns that are no flags or codes")
