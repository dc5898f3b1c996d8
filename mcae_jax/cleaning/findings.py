"""What a fitted model makes of one file. Rows are flat here."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mcae_jax.cleaning.changes import GUESSED, KEPT, LEFT_EMPTY, Tally, actions
from mcae_jax.cleaning.timing import Timing
from mcae_jax.core.arrays.blocks import in_parts
from mcae_jax.core.arrays.clips import long_gaps
from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.files.clocks import named_column
from mcae_jax.core.files.document import Document
from mcae_jax.core.files.job import applied, as_input
from mcae_jax.denoiser.estimator import MCAE, Report

PLOTTED_ROWS, SAMPLED_ROWS = 1000, 40_000
# Curvature costs the square of the dimension, so large manifolds get fewer points.
CURVATURE_BUDGET = 200_000


@dataclass(frozen=True)
class Request:
    """What is wanted of a file. `changes` and `errors` name files with an entry for each cell."""

    embed: bool = False
    color_by: str | None = None
    keep_jumps: bool | None = None
    changes: Path | None = None
    temporal: bool | None = None
    max_gap: int | None = None
    errors: Path | None = None


@dataclass(frozen=True)
class Findings:
    """`plotted` numbers the rows that `codes` and `curvature` describe.

    `tally` covers the whole file, even where the document holds only a sample of it.
    """

    title: str
    document: Document
    model: MCAE
    reused: bool
    timing: Timing
    denoised: np.ndarray
    actions: np.ndarray
    jumps: np.ndarray
    tally: Tally
    request: Request
    errors_in_time: np.ndarray | None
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

    @cached_property
    def report(self) -> Report:
        changes, rounded = self.tally.changes, self.document.rounds
        return self.model.report(names=self.names, changes=changes, rounded=rounded)

    @property
    def noise(self) -> np.ndarray:
        return self.model.noise_.ravel()

    @property
    def has_manifold(self) -> bool:
        """Or else the codes are principal components."""
        return self.model.latent_dim is not None or self.model.n_steps_ > 0

    @cached_property
    def spread(self) -> np.ndarray:
        """Each column's standard deviation before denoising."""
        return _spread(self.given)

    @cached_property
    def moves(self) -> np.ndarray:
        """Of the measured cells, in deviations of the noise or, without any, of the column."""
        noise = applied(self.model, "noise_at", self.document)(self.denoised)
        moves = self.denoised - self.given
        moves /= np.where(noise > 0, noise, np.where(self.spread > 0, self.spread, 1))
        moves[np.isnan(moves)] = 0
        return moves

    def errors(self, rows: np.ndarray | slice) -> np.ndarray:
        """The standard errors of these rows."""
        if self.errors_in_time is None:
            return cleaned(self.model, self.document, self.request, self.given[rows], errors=True)[
                3
            ]
        return self.errors_in_time[rows]

    @property
    def move_unit(self) -> str:
        return "noise" if self.noise.any() else "column's spread"

    @property
    def warnings(self) -> list[str]:
        lines = []
        if self.request.embed:
            lines.append("Only coordinates are written. The verdict says what denoise would do.")
        if guessed := np.count_nonzero(self.actions == GUESSED):
            lines.append(
                f"{guessed:,} cell(s) lie in gaps that are too long to fill with confidence. "
                "--changes marks them as guessed, and --max-gap FRAMES leaves long gaps empty."
            )
        if self.reused and self.noise.any() and self.report.outcome != "helps":
            lines.append("A model that is fitted to this file may do better than the saved one.")
        return lines


def cleaned(
    model: MCAE, document: Document, request: Request, rows: np.ndarray, **options: Any
) -> list[np.ndarray]:
    """The parts of `MCAE.examine`, with the values as they are written."""
    given = as_input(document, rows.reshape(len(rows), -1), model)
    found = model.examine(given, noise="fitted", keep_jumps=request.keep_jumps, **options)
    values, *others = (np.require(part, requirements="W") for part in found if part is not None)
    return [values.round() if document.rounds else values, *others]


def examine(
    model: MCAE, document: Document, timing: Timing, request: Request, title: str, reused: bool
) -> Findings:
    rows, color_by = document.values.reshape(len(document.values), -1), request.color_by
    colours = named_column(document, color_by, "--color-by") if color_by else None
    denoised, jumps, *in_time = cleaned(
        model, document, request, rows, errors=bool(timing.clips), **timing.arguments
    )
    done, (guesses, errors) = actions(rows, denoised, jumps), in_time or (False, None)
    done[guesses] = GUESSED
    if request.max_gap is not None:
        done[long_gaps(rows, timing.clips, request.max_gap)] = LEFT_EMPTY
    locked, gaps = document.locked, np.isnan(rows)
    denoised[locked & ~gaps] = rows[locked & ~gaps]
    done[locked] = np.where(gaps[locked], LEFT_EMPTY, KEPT)
    # The frames of a recording are embedded as time has cleaned them.
    embedded = denoised if timing.clips else rows
    codes, noise = applied(model, "transform", document)(embedded), model.noise_.ravel()
    units = noise if noise.any() else _spread(rows)

    def distances(ids: np.ndarray) -> np.ndarray:
        offsets = embedded[ids] - model.inverse_transform(codes[ids]).reshape(len(ids), -1)
        squares = np.ma.masked_invalid(offsets[:, units > 0] / units[units > 0]) ** 2
        return np.sqrt(squares.mean(axis=1).filled(0))

    most = min(PLOTTED_ROWS, max(CURVATURE_BUDGET // model.latent_dim_**2, 200))
    plotted = sample_ids(len(rows), PLOTTED_ROWS if colours else most)
    return Findings(
        title,
        document,
        model,
        reused,
        timing,
        denoised,
        done,
        jumps,
        Tally.of(done, jumps),
        request,
        errors,
        in_parts(distances, np.arange(len(rows)), SAMPLED_ROWS),
        plotted,
        codes[plotted],
        np.zeros(len(plotted)) if colours else applied(model, "curvature", document)(rows[plotted]),
        colours,
    )


def _spread(rows: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(rows[sample_ids(len(rows), SAMPLED_ROWS)]).std(axis=0).filled(0)
