"""Noise of each kind on clean rows, with the linear filter of someone who knows what it is."""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from benchmarks.denoising_cases import clean_rows
from mcae_jax.noise.axes import fit_axes

# Clean values run from a low background to a peak, as a detector's do.
BACKGROUND, PEAK = 3, 60
LEVEL, SHARE, CORRELATION, UNEVEN = 4, 0.25, 0.6, 6

Map = Callable[[np.ndarray], np.ndarray]


class Noise(NamedTuple):
    """`whiten` makes it white with a deviation of 1, and `back` undoes that for clean rows."""

    add: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    whiten: Map = lambda rows: rows / LEVEL
    back: Map = lambda rows: rows * LEVEL

    def informed(self, train: np.ndarray, new: np.ndarray) -> np.ndarray:
        return self.back(fit_axes(self.whiten(train)).shrink(self.whiten(new)))


def _uneven(clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
    levels = UNEVEN ** random.random((len(clean), 1))
    return random.normal(clean, LEVEL * levels / np.sqrt(np.mean(levels**2)))


def _carried(new: np.ndarray) -> np.ndarray:
    weights = np.where(np.arange(new.shape[1]), np.sqrt(1 - CORRELATION**2), 1)
    return lfilter([LEVEL], [1, -CORRELATION], new * weights)


NOISES = {
    "gaussian": Noise(lambda clean, random: random.normal(clean, LEVEL)),
    "counts": Noise(
        lambda clean, random: 1.0 * random.poisson(clean),
        lambda rows: np.sqrt(4 * rows + 1.5),
        lambda rows: rows**2 / 4 - 0.125,
    ),
    "proportional": Noise(
        lambda clean, random: clean * random.lognormal(-(SHARE**2) / 2, SHARE, clean.shape),
        lambda rows: np.log(rows) / SHARE,
        lambda rows: np.exp(SHARE * (rows + SHARE / 2)),
    ),
    "heavy_tailed": Noise(
        lambda clean, random: clean + random.standard_t(3, clean.shape) * LEVEL / 3**0.5
    ),
    "shared": Noise(
        lambda clean, random: clean + _carried(random.normal(size=clean.shape)),
        lambda rows: rows @ np.linalg.inv(_carried(np.eye(rows.shape[1]))),
        _carried,
    ),
    "uneven_rows": Noise(_uneven),
}


def clean_case(
    name: str, files: argparse.Namespace, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Up to 2,000 rows to fit to, and 1,000 new ones."""
    rows, count, _ = clean_rows(name, files, random)
    rows = rows.reshape(len(rows), -1).astype(float)
    rows = BACKGROUND + PEAK * (rows - rows.min()) / np.ptp(rows)
    return rows[: min(count, 2000)], rows[count:][:1000]
