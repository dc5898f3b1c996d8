"""The data of the denoising benchmarks. Each case draws its rows and its noise from a seed."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import ortho_group
from sklearn.datasets import load_digits, load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

from mcae_jax.arrays.rows import as_float
from mcae_jax.commands.measures import mse, psnr
from mcae_jax.files.registry import open_arrays

FILES = "mnist", "fashion", "salsa", "martial"
SIX = "mnist", "fashion", "digits", "salsa", "martial", "helix"
OTHERS = "patches", "spectra", "sensors", "linear"


class Case(NamedTuple):
    """Flat rows. `clean` and `clean_new` are for scoring only."""

    clean: np.ndarray
    clean_new: np.ndarray
    noisy: np.ndarray
    noisy_new: np.ndarray
    noise: float
    bounds: tuple[float, float] | None

    def score(self, denoised: np.ndarray, rows: slice = slice(None)) -> float:
        clipped = denoised.clip(*self.bounds) if self.bounds else denoised
        return psnr(mse(clipped, self.clean_new[rows]))


def add_file_options(parser: argparse.ArgumentParser) -> None:
    for name in FILES:
        parser.add_argument(f"--{name}", type=Path, help="an .npz or IDX file")


def load_case(name: str, files: argparse.Namespace, seed: int, noise: float | None = None) -> Case:
    random = np.random.default_rng(seed)
    rows, count, usual_noise = clean_rows(name, files, random)
    rows, noise = rows.reshape(len(rows), -1).astype(np.float64), noise or usual_noise
    noisy = rows + noise * random.normal(size=rows.shape)
    bounds = (0.0, 1.0) if name in ("mnist", "fashion", "digits", "patches") else None
    return Case(rows[:count], rows[count:], noisy[:count], noisy[count:], noise, bounds)


def clean_rows(
    name: str, files: argparse.Namespace, random: np.random.Generator
) -> tuple[np.ndarray, int, float]:
    """The rows, how many of the first are for fitting, and the noise level."""
    if name in FILES:
        if getattr(files, name) is None:
            raise SystemExit(f"the case {name} needs --{name} FILE")
        arrays = open_arrays(getattr(files, name))
        train = arrays.get("train", next(iter(arrays.values())))
        if name in ("salsa", "martial"):
            return np.concatenate([train, random.permutation(arrays["test"])]), len(train), 0.1
        return as_float(random.permutation(train[:5000])), 4000, 0.3
    if name == "digits":
        return random.permutation(load_digits().data / 16), 1400, 0.3
    if name == "helix":
        t = random.uniform(0, 3 * np.pi, 1200)
        turn = ortho_group.rvs(20, random_state=random)[:3]
        return np.stack([np.cos(t), np.sin(t), t / 4], axis=1) @ turn, 200, 0.15
    if name == "patches":
        photos = [photo.mean(axis=2) / 255 for photo in load_sample_images().images]
        patches = [extract_patches_2d(p, (8, 8), max_patches=2500, random_state=0) for p in photos]
        return random.permutation(np.concatenate(patches)), 4000, 0.1
    if name == "spectra":
        x, (height, first, second, width) = np.linspace(0, 1, 200), random.random((4, 2000, 1))
        sharp = (0.5 + height) * np.exp(-(((x - 0.2 - 0.3 * first) / 0.03) ** 2))
        return sharp + np.exp(-(((x - 0.6 - second / 4) / (0.02 + width / 25)) ** 2)), 1000, 0.1
    if name == "sensors":
        sensors, sources = random.random((30, 2)), random.random((2000, 1, 2))
        return 1 / (1 + 25 * np.sum((sources - sensors) ** 2, axis=2)), 1000, 0.05
    factors = random.normal(size=(2000, 8)) * np.geomspace(1, 0.1, 8)
    return factors @ random.normal(size=(8, 50)), 1000, 0.5
