"""Simulated manifolds, whose tangents are known, and real ones, from which few rows are drawn."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import ortho_group
from sklearn.datasets import load_digits

from benchmarks.manifolds import MANIFOLDS

TEST_ROWS, VALIDATION_ROWS, TOTAL_VARIANCE = 200, 50, 9
# Rows, and their noise as a share of the signal's deviation.
CASES = (20, 0.0), (25, 0.2), (60, 0.0), (100, 0.3)


class Source(NamedTuple):
    """`rows` is a pool, or a function of one row of numbers in [−1, 1] for each dimension."""

    rows: np.ndarray | Callable[..., np.ndarray]
    dimension: int


class Draw(NamedTuple):
    """Centred rows. `tangents` are those at `clean`, as columns, or None for real data."""

    train: np.ndarray
    validation: np.ndarray
    clean_validation: np.ndarray
    test: np.ndarray
    clean: np.ndarray
    tangents: np.ndarray | None


def draw(source: Source, count: int, noise: float, seed: int) -> Draw:
    random, tangents = np.random.default_rng([seed, count]), None
    if callable(source.rows):
        places = random.uniform(-1, 1, (source.dimension, count + VALIDATION_ROWS + TEST_ROWS))
        clean, ends = source.rows(*places), [count, count + VALIDATION_ROWS]
        steps = 1e-6 * np.eye(source.dimension)[..., None]
        slopes = [source.rows(*(places + step)) - clean for step in steps]
        tangents = np.linalg.qr(np.stack(slopes, axis=-1)[ends[1] :])[0]
    else:
        clean = random.permutation(source.rows.reshape(len(source.rows), -1).astype(float))
        count = min(count, 3 * len(clean) // 5)
        ends = [count, count + min(VALIDATION_ROWS, (len(clean) - count) // 3)]
        clean = clean[: ends[1] + TEST_ROWS]
    noisy = clean + noise * clean.var(axis=0).mean() ** 0.5 * random.normal(size=clean.shape)
    mean, unit = noisy[:count].mean(axis=0), (clean.var(axis=0).sum() / TOTAL_VARIANCE) ** 0.5
    given, true = (np.split(((x - mean) / unit).astype("f4"), ends) for x in (noisy, clean))
    return Draw(given[0], given[1], true[1], given[2], true[2], tangents)


def _pulse(place: np.ndarray, width: np.ndarray) -> np.ndarray:
    offsets = np.linspace(-1, 1, 64) - 0.55 * place[:, None]
    return np.exp(-((offsets / (0.25 + 0.08 * width[:, None])) ** 2))


def _arm(*joints: np.ndarray) -> np.ndarray:
    """Four markers on each of three links in a plane."""
    links = np.array([1, 0.8, 0.6]) * np.exp(1j * np.cumsum(joints, axis=0).T)
    markers = np.cumsum(np.repeat(links / 4, 4, axis=1), axis=1)
    return np.c_[markers.real, markers.imag]


def _burgers(time: np.ndarray, viscosity: np.ndarray) -> np.ndarray:
    """A travelling hump that solves the viscous Burgers equation, in Cole and Hopf's form."""
    x, t, nu = np.linspace(0, 1, 128), 2 + time[:, None], 0.004 * 2 ** viscosity[:, None]
    return x / t / (1 + np.sqrt(t) * np.exp((x**2 / t - 0.25) / (4 * nu)))


def _turned(name: str, u: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
    points = MANIFOLDS[name].shape(u, u if v is None else v)
    return points @ ortho_group.rvs(20, random_state=0)[: points.shape[1]]


def sources(folder: Path | None) -> tuple[dict[str, Source], dict[str, Source]]:
    """The sets that the objective was designed on, and those that were kept aside."""
    seen = {
        "pulse": Source(_pulse, 2),
        "arm": Source(_arm, 3),
        "waves": Source(MANIFOLDS["waves"].shape, 2),
        "sensors": Source(MANIFOLDS["sensors"].shape, 2),
        "helix": Source(partial(_turned, "helix"), 1),
        "S-curve": Source(partial(_turned, "S-curve"), 2),
        "digits": Source(load_digits().data, 5),
    }
    aside = {"Burgers": Source(_burgers, 2)}
    if folder:
        seen["salsa"] = Source(np.load(folder / "poses-salsa.npz")["train"], 5)
        seen["transonic"] = Source(np.load(folder / "transonic.npz")["x"], 1)
        seen["airfoils"] = Source(np.load(folder / "airfoils.npz")["x"], 4)
        aside["martial"] = Source(np.load(folder / "poses-martial.npz")["train"], 5)
        aside["COIL-20 duck"] = Source(np.load(folder / "coil20.npz")["x"][0], 1)
    return seen, aside
