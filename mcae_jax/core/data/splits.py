"""Training, validation and test rows, with their noise."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcae_jax.core.data.noise import add_noise
from mcae_jax.core.data.settings import DataSettings
from mcae_jax.core.data.sources import Samples, read_source
from mcae_jax.core.data.synthetic import CURVES, moons
from mcae_jax.core.data.variants import SHAPES, draw_shapes, original_files, vary_digits
from mcae_jax.core.errors import InputError
from mcae_jax.core.rows import as_float, unit_of

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Rows:
    """The source's samples divided by `unit`, without and with the config's noise."""

    clean: np.ndarray
    noisy: np.ndarray
    labels: np.ndarray | None
    unit: float


class Splits(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows


def load_splits(settings: DataSettings, seed: int) -> Splits:
    choice_rng, *noise_rngs = np.random.default_rng(seed).spawn(4)
    samplers = {"moons": _sample_moons, **dict.fromkeys(CURVES, _sample_curve)}
    sample = _sample_task if settings.task else samplers.get(settings.source, _divide_source)

    def with_noise(part: Samples, rng: np.random.Generator) -> Rows:
        clean = as_float(part.values)
        noisy = add_noise(clean, settings.noise_kind, settings.noise, rng)
        return Rows(clean, noisy, part.labels, unit_of(part.values))

    return Splits(*map(with_noise, sample(settings, choice_rng), noise_rngs))


def _sample_task(settings: DataSettings, rng: np.random.Generator) -> list[Samples]:
    """An MNIST variant from its original files, or else generated."""
    task = settings.task
    assert task is not None
    if files := original_files(task, settings.task_dir):
        counts = settings.model_dump(include={"train_rows", "validation_rows", "test_rows"})
        own = DataSettings(source=str(files[0]), test_source=str(files[1]), **counts)
        return _divide_source(own, rng)
    if task in SHAPES:
        return [Samples(*draw_shapes(task, count, rng)) for count in _counts(settings)]
    return [
        Samples(vary_digits(task, as_float(digits), rng), labels)
        for digits, labels in _divide_source(settings, rng)
    ]


def _counts(settings: DataSettings) -> tuple[int, int, int]:
    validation_rows = 200 if settings.validation_rows is None else settings.validation_rows
    return settings.train_rows or 1000, validation_rows, settings.test_rows or 1000


def _sample_moons(settings: DataSettings, rng: np.random.Generator) -> list[Samples]:
    plane = np.linalg.qr(rng.normal(size=(settings.dimension, 2)))[0].T
    positions = [rng.uniform(size=count) for count in _counts(settings)]
    return [
        Samples(moons(position) @ plane, (position >= 0.5).astype(int)) for position in positions
    ]


def _sample_curve(settings: DataSettings, rng: np.random.Generator) -> list[Samples]:
    validation_rows = 50 if settings.validation_rows is None else settings.validation_rows
    positions = (
        np.linspace(0, 1, settings.train_rows or 50),
        rng.uniform(size=validation_rows),
        np.linspace(0, 1, settings.test_rows or 1000),
    )
    return [Samples(CURVES[settings.source](position)) for position in positions]


def _divide_source(settings: DataSettings, rng: np.random.Generator) -> list[Samples]:
    samples, test = read_source(settings)
    rows = len(samples.values)
    share = max(round(HELD_OUT_SHARE * min(settings.train_rows or rows, rows)), 1)
    validation_rows = share if settings.validation_rows is None else settings.validation_rows
    test_rows = (settings.test_rows or share) if test is None else 0
    train_rows = settings.train_rows or max(rows - validation_rows - test_rows, 2)
    if train_rows + validation_rows + test_rows > rows:
        raise InputError(
            f"{settings.source} has {rows} rows, too few for data.train_rows={train_rows}, "
            f"data.validation_rows={validation_rows} and data.test_rows={test_rows}"
        )
    # Held-out rows come first, so they stay the same when only train_rows changes.
    ends = np.cumsum([test_rows, validation_rows, train_rows])
    held_out, validation, train, _ = np.split(rng.permutation(rows), ends)
    if test is not None:
        if (settings.test_rows or 0) > len(test.values):
            raise InputError(
                f"data.test_rows is {settings.test_rows}, but there are {len(test.values)}"
            )
        held_out = rng.permutation(len(test.values))[: settings.test_rows]
    return [samples.pick(train), samples.pick(validation), (test or samples).pick(held_out)]
