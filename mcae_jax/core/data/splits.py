"""Training, validation and test rows, with their noise."""

from typing import NamedTuple

import numpy as np

from mcae_jax.core.data.rows import as_float
from mcae_jax.core.data.settings import DataSettings
from mcae_jax.core.data.sources import read_source
from mcae_jax.core.data.synthetic import CURVES
from mcae_jax.core.errors import InputError

HELD_OUT_SHARE = 0.1


class Rows(NamedTuple):
    """Samples as the source gave them, and with the config's noise added."""

    clean: np.ndarray
    noisy: np.ndarray


class Splits(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows


def load_splits(settings: DataSettings, seed: int) -> Splits:
    choice_rng, *noise_rngs = np.random.default_rng(seed).spawn(4)
    choose = _sample_curve if settings.source in CURVES else _divide_source
    parts = map(as_float, choose(settings, choice_rng))
    return Splits(
        *(
            Rows(clean, clean + settings.noise * rng.standard_normal(clean.shape, np.float32))
            for clean, rng in zip(parts, noise_rngs, strict=True)
        )
    )


def _sample_curve(settings: DataSettings, rng: np.random.Generator) -> list[np.ndarray]:
    validation_rows = 50 if settings.validation_rows is None else settings.validation_rows
    positions = (
        np.linspace(0, 1, settings.train_rows or 50),
        rng.uniform(size=validation_rows),
        np.linspace(0, 1, settings.test_rows or 1000),
    )
    return [CURVES[settings.source](position) for position in positions]


def _divide_source(settings: DataSettings, rng: np.random.Generator) -> list[np.ndarray]:
    samples, test = read_source(settings)
    share = max(round(HELD_OUT_SHARE * min(settings.train_rows or len(samples), len(samples))), 1)
    validation_rows = share if settings.validation_rows is None else settings.validation_rows
    test_rows = (settings.test_rows or share) if test is None else 0
    train_rows = settings.train_rows or max(len(samples) - validation_rows - test_rows, 2)
    if train_rows + validation_rows + test_rows > len(samples):
        raise InputError(
            f"{settings.source} has {len(samples)} rows, too few for data.train_rows={train_rows}, "
            f"data.validation_rows={validation_rows} and data.test_rows={test_rows}"
        )
    # Held-out rows come first, so they stay the same when only train_rows changes.
    ends = np.cumsum([test_rows, validation_rows, train_rows])
    held_out, validation, train, _ = np.split(rng.permutation(len(samples)), ends)
    if test is None:
        return [samples[train], samples[validation], samples[held_out]]
    if (settings.test_rows or 0) > len(test):
        raise InputError(f"data.test_rows is {settings.test_rows}, but there are {len(test)}")
    return [
        samples[train],
        samples[validation],
        test[rng.permutation(len(test))[: settings.test_rows]],
    ]
