"""Training, validation and test rows, read or synthetic, with the MCAE paper's unclipped noise."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mcae_jax.arrays.rows import Stream, as_float, shuffled, unit_of
from mcae_jax.commands.data.sources import STREAMED_ABOVE, Samples, check_held, read_source
from mcae_jax.commands.data.variants import SHAPES, draw_shapes, original_files, vary_digits
from mcae_jax.errors import InputError
from mcae_jax.files.formats.amat import AMAT_SIDE
from mcae_jax.settings import DataSettings, NoiseKind

HELD_OUT_SHARE = 0.1
MOST_SAMPLED_ROWS = 10_000
MOST_SAMPLED_VALUES = 16_000_000


def add_noise(
    clean: np.ndarray, kind: NoiseKind, level: float, rng: np.random.Generator
) -> np.ndarray:
    """Adds `level` times a Gaussian, `level` times Poisson(value), or 1 with chance `level`."""
    if not level:
        return clean
    if kind == "gaussian":
        return clean + level * rng.standard_normal(clean.shape, np.float32)
    if kind == "impulse":
        return clean + (rng.random(clean.shape, np.float32) < level)
    if (clean < 0).any():
        raise InputError("shot noise needs intensities, but the data has negative values")
    return clean + level * rng.poisson(clean).astype(np.float32)


def sine(position: np.ndarray) -> np.ndarray:
    """(t, sin t) for t in [−π, π]."""
    t = np.pi * (2 * position - 1)
    return np.stack([t, np.sin(t)], axis=1)


def s_curve(position: np.ndarray) -> np.ndarray:
    """Two three-quarter circles that form an S, projected from a plane onto the unit sphere.

    The paper does not define its curve, so this one is our choice.
    """
    t = 1.5 * np.pi * (2 * position - 1)
    plane = np.stack([np.sin(t) / 2, np.sign(t) * (np.cos(t) - 1) / 2, np.ones_like(t)], axis=1)
    return plane / np.linalg.norm(plane, axis=1, keepdims=True)


def moons(position: np.ndarray) -> np.ndarray:
    """Two interlocked half circles of radius 1. Positions from one half on are on the second."""
    angle, second = 2 * np.pi * position, position[:, None] >= 0.5
    return np.stack([np.cos(angle), np.sin(angle)], axis=1) + second * np.array([1, 0.5])


CURVES = {"sine": sine, "s_curve": s_curve}


@dataclass(frozen=True)
class Rows:
    """The source's samples divided by `unit`, without and with the config's noise.

    With a `stream` of all the noisy rows, the arrays hold only a sample.
    """

    clean: np.ndarray
    noisy: np.ndarray
    labels: np.ndarray | None
    unit: float
    stream: Stream | None = None

    @property
    def all_noisy(self) -> np.ndarray | Stream:
        return self.noisy if self.stream is None else self.stream


class Splits(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows


def load_splits(settings: DataSettings, seed: int, may_stream: bool = False) -> Splits:
    choice_rng, *noise_rngs = np.random.default_rng(seed).spawn(4)
    samplers = {"moons": _sample_moons, **dict.fromkeys(CURVES, _sample_curve)}
    if sample := _sample_task if settings.task else samplers.get(settings.source):
        parts, stream = sample(settings, choice_rng), None
    else:
        parts, stream = _divide_source(settings, choice_rng, may_stream)

    def with_noise(part: Samples, rng: np.random.Generator) -> Rows:
        clean = as_float(part.values)
        noisy = add_noise(clean, settings.noise_kind, settings.noise, rng)
        return Rows(clean, noisy, part.labels, unit_of(part.values))

    train, validation, test = map(with_noise, parts, noise_rngs)
    if stream is not None:
        train = replace(train, stream=_noisy_stream(stream, settings, seed))
    return Splits(train, validation, test)


def _noisy_stream(source: Stream, settings: DataSettings, seed: int) -> Stream:
    """A row's number seeds its noise, which is thus the same in every epoch and process."""

    def read(ids: np.ndarray) -> np.ndarray:
        rows = as_float(source[ids])
        for place, number in enumerate(ids.tolist() if settings.noise else ()):
            rng = np.random.default_rng([seed, number, len(source)])
            rows[place] = add_noise(rows[place], settings.noise_kind, settings.noise, rng)
        return rows

    return Stream(read, len(source))


def _sample_task(settings: DataSettings, rng: np.random.Generator) -> list[Samples]:
    """An MNIST variant from its original files, or else generated."""
    task = settings.task
    assert task is not None
    if files := original_files(task, settings.task_dir):
        counts = settings.model_dump(include={"train_rows", "validation_rows", "test_rows"})
        own = DataSettings(source=str(files[0]), test_source=str(files[1]), **counts)
        return _divide_source(own, rng)[0]
    if task in SHAPES:
        return [
            Samples(*draw_shapes(task, count, rng)) for count in _counts(settings, AMAT_SIDE**2)
        ]
    return [
        Samples(vary_digits(task, as_float(digits), rng), labels)
        for digits, labels in _divide_source(settings, rng)[0]
    ]


def _counts(
    settings: DataSettings, row_size: int, usual: tuple[int, int] = (1000, 200)
) -> tuple[int, int, int]:
    validation_rows = usual[1] if settings.validation_rows is None else settings.validation_rows
    counts = settings.train_rows or usual[0], validation_rows, settings.test_rows or 1000
    check_held(max(counts), row_size)
    return counts


def _sample_moons(settings: DataSettings, rng: np.random.Generator) -> list[Samples]:
    counts = _counts(settings, settings.dimension)
    plane = np.linalg.qr(rng.normal(size=(settings.dimension, 2)))[0].T
    positions = [rng.uniform(size=count) for count in counts]
    return [
        Samples(moons(position) @ plane, (position >= 0.5).astype(int)) for position in positions
    ]


def _sample_curve(settings: DataSettings, rng: np.random.Generator) -> list[Samples]:
    train, validation, test = _counts(settings, 3, usual=(50, 50))
    positions = np.linspace(0, 1, train), rng.uniform(size=validation), np.linspace(0, 1, test)
    return [Samples(CURVES[settings.source](position)) for position in positions]


def _divide_source(
    settings: DataSettings, rng: np.random.Generator, may_stream: bool = False
) -> tuple[list[Samples], Stream | None]:
    """The three parts, and a stream of all the training rows if they are too many to hold."""
    source, test = read_source(settings)
    rows = len(source.values)
    sampled = min(MOST_SAMPLED_ROWS, MOST_SAMPLED_VALUES // source.row_size)
    share = min(max(round(HELD_OUT_SHARE * min(settings.train_rows or rows, rows)), 1), sampled)
    validation_rows = share if settings.validation_rows is None else settings.validation_rows
    test_rows = (settings.test_rows or share) if test is None else 0
    train_rows = settings.train_rows or max(rows - validation_rows - test_rows, 2)
    if train_rows + validation_rows + test_rows > rows:
        raise InputError(
            f"{settings.source} has {rows} rows, too few for data.train_rows={train_rows}, "
            f"data.validation_rows={validation_rows} and data.test_rows={test_rows}"
        )
    # Held-out rows come first, so they stay the same when only train_rows changes.
    order, first = shuffled(rows, rng), test_rows + validation_rows
    streams = may_stream and train_rows * source.row_size > STREAMED_ABOVE
    held = min(train_rows, sampled) if streams else train_rows
    check_held(max(held, validation_rows, test_rows), source.row_size)
    parts = [source.pick(order[first : first + held]), source.pick(order[test_rows:first])]
    if test is None:
        parts.append(source.pick(order[:test_rows]))
    elif (settings.test_rows or 0) > (count := len(test.values)):
        raise InputError(f"data.test_rows is {settings.test_rows}, but there are {count}")
    else:
        most = settings.test_rows or (sampled if streams else None)
        parts.append(test.pick(shuffled(count, rng)[:most]))
    if not streams:
        return parts, None
    return parts, Stream(lambda ids: source.values[order[first + ids]], train_rows)
