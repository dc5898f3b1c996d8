"""What a fitted model makes of one file. Rows are flat here."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcae_jax.cleaning.changes import FILLED, actions
from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.files.document import Document
from mcae_jax.denoiser.assessment.outcome import after_rounding
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.summary import Summary

PLOTTED_ROWS = 1000
# Curvature costs the square of the dimension, so large manifolds get fewer points.
CURVATURE_BUDGET = 200_000
# A dense recording moves, from row to row, less than this share of what shuffled rows would.
SMALL_STEPS = 0.15


@dataclass(frozen=True)
class Findings:
    """`plotted` numbers the rows that `codes` and `curvature` describe."""

    title: str
    document: Document
    fitted: Fitted
    reused: bool
    denoised: np.ndarray
    actions: np.ndarray
    distances: np.ndarray
    plotted: np.ndarray
    codes: np.ndarray
    curvature: np.ndarray
    colours: tuple[str, list[str]] | None

    @property
    def given(self) -> np.ndarray:
        return self.document.values.reshape(self.denoised.shape)

    @cached_property
    def names(self) -> list[str]:
        shape = self.document.values.shape[1:]
        return self.document.names or [str(list(index)) for index in np.ndindex(shape)]

    @property
    def summary(self) -> Summary:
        return Summary(self.fitted, self.names)

    @property
    def noise(self) -> np.ndarray:
        return self.fitted.deviations.ravel()

    @cached_property
    def spread(self) -> np.ndarray:
        """Each column's standard deviation before denoising."""
        return np.ma.masked_invalid(self.given).std(axis=0).filled(0)

    @cached_property
    def moves(self) -> np.ndarray:
        """Of the measured cells, in deviations of the noise or, for clean rows, of the column."""
        unit = self.noise if self.fitted.noise.noisy else self.spread
        moves = (self.denoised - self.given) / np.where(unit > 0, unit, 1)
        return np.where(self.actions == FILLED, 0, moves)

    @property
    def move_unit(self) -> str:
        return "noise" if self.fitted.noise.noisy else "column's spread"

    @cached_property
    def in_order(self) -> bool:
        rows = self.fitted.to_model(self.denoised)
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
                "is taken on its own here, so try a temporal filter as well."
            )
        if self.reused and self.noise.any() and self.fitted.account.outcome != "helps":
            lines.append("A model that is fitted to this file may do better than the saved one.")
        return lines


def as_written(
    fitted: Fitted, document: Document, keep_jumps: bool, rows: np.ndarray
) -> np.ndarray:
    denoised = fitted.denoise(rows.reshape(len(rows), -1), keep_jumps=keep_jumps)
    return denoised.round() if document.rounds else denoised


def examine(
    fitted: Fitted,
    document: Document,
    colours: tuple[str, list[str]] | None,
    title: str,
    reused: bool,
    keep_jumps: bool,
) -> Findings:
    rows = document.values.reshape(len(document.values), -1)
    denoised, jumps = as_written(fitted, document, keep_jumps, rows), fitted.jumps(rows)
    counts = replace(fitted.account, gaps=int(np.isnan(rows).sum()), jumps=int(jumps.sum()))
    if document.rounds and counts.share_left:
        outcome, left = after_rounding(counts.share_left, fitted.noise.evidence.level)
        counts = replace(counts, outcome=outcome, share_left=left, gain=left and counts.gain)
    codes = fitted.encode(rows)
    offsets = fitted.to_model(rows) - fitted.to_model(fitted.decode(codes))
    measured = np.sum(~np.isnan(offsets), axis=1).clip(1)
    most = min(PLOTTED_ROWS, max(CURVATURE_BUDGET // counts.latent_dim**2, 200))
    plotted = sample_ids(len(rows), PLOTTED_ROWS if colours else most)
    return Findings(
        title,
        document,
        fitted._replace(account=counts),
        reused,
        denoised,
        actions(rows, denoised, jumps),
        np.sqrt(np.nansum(offsets**2, axis=1) / measured),
        plotted,
        codes[plotted],
        np.zeros(len(plotted)) if colours else fitted.curvature(rows[plotted]),
        colours,
    )
