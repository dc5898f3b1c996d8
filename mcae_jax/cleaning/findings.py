"""What a fitted model makes of one file."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.files.document import Document
from mcae_jax.denoiser.account import Account
from mcae_jax.denoiser.estimator import MCAE

PLOTTED_ROWS = 1000
# Curvature costs the square of the dimension, so large manifolds get fewer points.
CURVATURE_BUDGET = 200_000
# A dense recording moves, from row to row, less than this share of what shuffled rows would.
SMALL_STEPS = 0.15
MUCH_NOISIER = 1.3


@dataclass(frozen=True)
class Findings:
    """`plotted` numbers the rows that `codes` and `curvature` describe."""

    title: str
    document: Document
    account: Account
    reused: bool
    noise: np.ndarray
    denoised: np.ndarray
    jumps: np.ndarray
    distances: np.ndarray
    plotted: np.ndarray
    codes: np.ndarray
    curvature: np.ndarray
    colours: tuple[str, list[str]] | None

    @property
    def spread(self) -> np.ndarray:
        """Each flat column's standard deviation before denoising."""
        return np.ma.masked_invalid(self.document.values).std(axis=0).filled(0).ravel()

    @property
    def unit(self) -> np.ndarray:
        return _unit(self.noise).ravel()

    @property
    def in_order(self) -> bool:
        rows = self.denoised.reshape(len(self.denoised), -1) / self.unit
        if len(rows) < 20:
            return False
        steps = np.mean(np.diff(rows, axis=0) ** 2)
        return bool(steps < SMALL_STEPS * 2 * rows.var(axis=0).mean())

    @property
    def warnings(self) -> list[str]:
        lines = []
        if self.in_order and self.noise.any():
            lines.append(
                "Neighbouring rows are very alike, as in a densely sampled recording. Each row "
                "is cleaned on its own here, so a temporal filter would help as well."
            )
        removed = (self.document.values - self.denoised)[:, self.noise > 0] / self.noise[
            self.noise > 0
        ]
        if self.reused and removed.size and np.nanmedian(np.abs(removed)) > 0.675 * MUCH_NOISIER:
            lines.append(
                "More was removed from this file than the noise that the model was fitted to. "
                "The file is noisier or of another kind, so fit a model to it."
            )
        return lines


def examine(
    model: MCAE,
    document: Document,
    rows: Any,
    colours: tuple[str, list[str]] | None,
    title: str,
    reused: bool,
) -> Findings:
    shape, count = document.values.shape, len(document.values)
    noise = model.noise_.reshape(shape[1:])
    denoised = np.asarray(model.denoise(rows)).reshape(shape)
    codes = np.asarray(model.transform(rows))
    nearest = model.inverse_transform(codes).reshape(shape)
    offsets = ((document.values - nearest) / _unit(noise)).reshape(count, -1)
    measured = np.sum(~np.isnan(offsets), axis=1).clip(1)
    most = min(PLOTTED_ROWS, max(CURVATURE_BUDGET // model.latent_dim_**2, 200))
    plotted = sample_ids(count, PLOTTED_ROWS if colours else most)
    sample = rows.iloc[plotted] if hasattr(rows, "iloc") else rows[plotted]
    return Findings(
        title,
        document,
        model._fitted.account,
        reused,
        noise,
        denoised,
        np.asarray(model.jumps(rows)).reshape(shape),
        np.sqrt(np.nansum(offsets**2, axis=1) / measured),
        plotted,
        codes[plotted],
        np.zeros(len(plotted)) if colours else np.asarray(model.curvature(sample)),
        colours,
    )


def _unit(noise: np.ndarray) -> np.ndarray:
    return np.where(noise > 0, noise, 1)
