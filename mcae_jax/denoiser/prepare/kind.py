"""Prepares the rows for the family of noise that they show."""

from collections.abc import Iterator

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.errors import InputError
from mcae_jax.denoiser.prepare.rows import Prepared, check_rows, prepare_for
from mcae_jax.denoiser.settings import Settings
from mcae_jax.noise.background import FEW_ROWS
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import QUORUM
from mcae_jax.noise.families.gaussian import Gaussian
from mcae_jax.noise.kinds import KINDS, family
from mcae_jax.noise.local import FEW_COLUMNS
from mcae_jax.noise.model import NoiseModel
from mcae_jax.noise.sample import Sample
from mcae_jax.noise.samples import SAMPLE

# In nats per cell. No noise is exactly Gaussian, so a test of significance would always reject it.
LEAST_LOG_LIKELIHOOD_RATIO = 0.005
# Noise that grows with the signal also makes rows uneven and tails heavy, so transforms count more.
PREFERENCE = 2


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
