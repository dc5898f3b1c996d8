"""What a fitted model makes of one file, and what it did to each cell. Rows are flat here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from mcae_jax.arrays.rows import in_parts, sample_ids
from mcae_jax.denoiser.cleaning import Changes
from mcae_jax.denoiser.clips import Clip, find_clips, long_gaps
from mcae_jax.denoiser.estimator import MCAE, Report
from mcae_jax.denoiser.order import (
    UNORDERED,
    in_order,
    is_recording,
    take_turns,
    tells_sources_apart,
)
from mcae_jax.errors import MOST_DOCUMENT_VALUES, InputError
from mcae_jax.files.arrays import LargeArray, save_blocks
from mcae_jax.files.clocks import (
    Timeline,
    by_sources,
    find_timeline,
    image_column,
    is_tracker_output,
    named_column,
)
from mcae_jax.files.coordinates import likelihoods_of
from mcae_jax.files.document import Document, ReadOptions
from mcae_jax.files.job import applied, as_input
from mcae_jax.files.patches import are_pictures

ACTIONS = np.array(["kept", "smoothed", "filled", "replaced", "guessed", "left empty"], object)
KEPT, SMOOTHED, FILLED, REPLACED, GUESSED, LEFT_EMPTY = range(len(ACTIONS))
TAKING_TURNS = "The rows seem to take turns between sources, whose column --groups can name"
PLOTTED_ROWS, SAMPLED_ROWS = 1000, 40_000
# Curvature costs the square of the dimension, so large manifolds get fewer points.
CURVATURE_BUDGET = 200_000


def actions(before: np.ndarray, after: np.ndarray, jumps: np.ndarray) -> np.ndarray:
    """Each cell's place in `ACTIONS`."""
    done = np.where(before == after, np.uint8(KEPT), np.uint8(SMOOTHED))
    done[jumps & (before != after)], done[np.isnan(before)] = REPLACED, FILLED
    return done


class Tally(NamedTuple):
    """`counts` has the shape (columns, `ACTIONS`). `jumps` counts them kept or not."""

    counts: np.ndarray
    jumps: int

    @classmethod
    def of(cls, done: np.ndarray, jumps: np.ndarray) -> Self:
        counts = [np.sum(done == action, axis=0) for action in range(len(ACTIONS))]
        return cls(np.stack(counts, axis=1), int(jumps.sum()))

    @property
    def gaps(self) -> int:
        return int(self.counts[:, [FILLED, GUESSED, LEFT_EMPTY]].sum())

    @property
    def changes(self) -> Changes:
        untouched = np.sum(~self.counts[:, [SMOOTHED, REPLACED]].any(axis=1))
        filled, replaced = self.counts[:, [FILLED, GUESSED]].sum(), self.counts[:, REPLACED].sum()
        cells = self.gaps, self.jumps, int(filled), int(replaced)
        return Changes(len(self.counts), int(untouched), *cells)


def write_cells(
    path: Path,
    document: Document,
    cells: np.ndarray,
    of_block: Callable[[np.ndarray], np.ndarray],
    words: Sequence[str] = (),
) -> None:
    """An entry for each cell, in the document's shape. `cells` covers the rows that it holds."""
    if not isinstance(document, LargeArray):
        return document.write_entries(path, cells, words)
    flat = ((block.reshape(len(block), -1), block.shape) for block in document.blocks())
    save_blocks(path, (of_block(rows).reshape(shape) for rows, shape in flat), document.rows)


class Timing(NamedTuple):
    """Without `clips`, the rows are taken one by one."""

    note: str
    clips: list[Clip]
    timeline: Timeline = Timeline()

    @property
    def arguments(self) -> dict[str, Any]:
        """For the estimator's methods."""
        return {"groups": self.timeline.groups, "times": self.timeline.times}


def choose_timing(
    document: Document, options: ReadOptions, temporal: bool | None, model: MCAE | None
) -> tuple[Document, Timing]:
    """Also the document to clean, which in a recording has the frames that hold no value."""

    def row_by_row(reason: str) -> tuple[Document, Timing]:
        return document, Timing(f"Each row is taken on its own{reason}.", [])

    if not temporal and (model.dilation_ if model else are_pictures(document.values.shape)):
        return document, Timing("Each image is a picture, whose patches are the samples.", [])
    if temporal is False:
        return row_by_row("")
    if isinstance(document, LargeArray):
        if temporal:
            raise InputError(f"a recording has at most {MOST_DOCUMENT_VALUES:,} values; split it")
        return row_by_row(", since the file is too large to be taken as a recording")
    if temporal and model and not model.temporal_:
        raise InputError("the saved model was not fitted in time; fit one with --temporal")
    frames = document.with_lost_frames()
    rows = frames.values.reshape(len(frames.values), -1)
    timeline, clips = _find_tracks(frames, rows, options)
    if not (temporal or timeline.has_clock) and (images := image_column(frames)):
        return row_by_row(f": {images} names separate images. If they are a video, add --temporal")
    if (mixed := take_turns(rows, clips)) and not temporal:
        return row_by_row(f". {TAKING_TURNS}; if they are one recording, add --temporal")
    timed = timeline.has_clock or is_tracker_output(frames)
    # A model that was fitted in time tells by itself whether the rows follow one another.
    if not (model and model.temporal_):
        if temporal and not in_order(rows, clips):
            return row_by_row(f": {UNORDERED}")
        if not (temporal or is_recording(frames.values, frames.names, clips, timed)):
            return row_by_row(
                ": the rows are not seen to be in time order. If they are, add --temporal"
            )
    if model and not model.temporal_:
        return row_by_row(
            ", as the saved model does. These are in time order: a new fit would use it"
        )
    by_clock = f"the values of {timeline.clock}" if timeline.clock else "their place in the file"
    put = "put " * any((np.diff(clip.rows) < 0).any() for clip in clips)
    alone = sum(len(clip.rows) == 1 for clip in clips)
    note = f"The rows are {put}in time order, by {by_clock}: {len(clips) - alone:,} clip(s)"
    note += f", told apart by {' and '.join(timeline.tracks)}" * bool(timeline.tracks)
    if skipped := sum(clip.length - len(clip.rows) for clip in clips):
        note += f", with {skipped:,} skipped frame(s)"
    if lost := len(frames.values) - len(document.values):
        note += f". {lost:,} of the rows without values are lost frames, and are filled"
    note += f". {alone:,} row(s) have no neighbour in time" * bool(alone)
    note += ". The output keeps the file's order" * bool(put) + f". {TAKING_TURNS}" * mixed
    return frames, Timing(f"{note}. --no-temporal takes each row on its own.", clips, timeline)


def _find_tracks(
    frames: Document, rows: np.ndarray, options: ReadOptions
) -> tuple[Timeline, list[Clip]]:
    timeline = find_timeline(frames, options.time, options.groups)
    clips = find_clips(len(rows), timeline.groups, timeline.times)
    for finer in by_sources(frames, timeline):
        split = find_clips(len(rows), finer.groups, finer.times)
        if tells_sources_apart(rows, clips, split):
            return finer, split
    return timeline, clips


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
    repeat: Path | None = None


class Embedded(NamedTuple):
    """Each row's distance from the manifold, and the codes and colours of the `plotted` rows."""

    distances: np.ndarray
    plotted: np.ndarray
    codes: np.ndarray
    curvature: np.ndarray
    colours: tuple[str, list[str]] | None


@dataclass(frozen=True)
class Findings:
    """`tally` covers the whole file, even where the document holds only a sample of it.

    Pictures are not `embedded`, since the model's samples are their patches.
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
    embedded: Embedded | None

    @property
    def given(self) -> np.ndarray:
        return self.document.values.reshape(self.denoised.shape)

    @cached_property
    def names(self) -> list[str]:
        return list(map(self.name, range(self.denoised.shape[1])))

    def name(self, column: int) -> str:
        if self.document.names:
            return self.document.names[column]
        return str(list(map(int, np.unravel_index(column, self.document.values.shape[1:]))))

    @cached_property
    def report(self) -> Report:
        changes, rounded = self.tally.changes, self.document.rounds
        names = None if self.model.dilation_ else self.names
        return self.model.report(names=names, changes=changes, rounded=rounded)

    @property
    def noise(self) -> np.ndarray:
        noise = self.model.noise_
        if self.model.dilation_:
            noise = np.broadcast_to(noise.mean(axis=(0, 1)), self.document.values.shape[1:])
        return noise.ravel()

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
        noise_at = applied(self.model, "noise_at", self.document)
        noise = noise_at(_shaped(self.denoised, self.document)).reshape(self.denoised.shape)
        moves = self.denoised - self.given
        moves /= np.where(noise > 0, noise, np.where(self.spread > 0, self.spread, 1))
        moves[np.isnan(moves)] = 0
        return moves

    @cached_property
    def unwritten(self) -> np.ndarray:
        """The cells that get no number: gaps that stay, and words or fill values that are kept."""
        return np.isnan(self.given) & np.isin(self.actions, (KEPT, LEFT_EMPTY))

    def errors(self, rows: np.ndarray | slice) -> np.ndarray:
        """The standard errors of these rows."""
        if self.errors_in_time is not None:
            return self.errors_in_time[rows]
        return cleaned(self.model, self.document, self.request, self.given[rows], errors=True)[3]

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
    given = as_input(document, _shaped(rows, document), model)
    found = model.examine(given, noise="fitted", keep_jumps=request.keep_jumps, **options)
    values, *others = (
        np.require(part, requirements="W").reshape(len(rows), -1)
        for part in found
        if part is not None
    )
    return [values.round() if document.rounds else values, *others]


def examine(
    model: MCAE, document: Document, timing: Timing, request: Request, title: str, reused: bool
) -> Findings:
    rows = document.values.reshape(len(document.values), -1)
    options = timing.arguments | {"errors": bool(timing.clips)}
    if timing.clips and (likelihoods := likelihoods_of(document)) is not None:
        options["likelihoods"] = likelihoods
        document.notes.append("The tracker's likelihoods weigh its points.")
        print(document.notes[-1], flush=True)
    denoised, jumps, *in_time = cleaned(model, document, request, rows, **options)
    done, (guesses, errors) = actions(rows, denoised, jumps), in_time or (False, None)
    done[guesses] = GUESSED
    if request.max_gap is not None:
        done[long_gaps(rows, timing.clips, request.max_gap)] = LEFT_EMPTY
    locked, gaps = document.locked, np.isnan(rows)
    denoised[locked & ~gaps] = rows[locked & ~gaps]
    done[locked] = KEPT
    # The frames of a recording are embedded as time has cleaned them.
    embedded = None
    if not model.dilation_:
        embedded = _embed(model, document, denoised if timing.clips else rows, request.color_by)
    results = denoised, done, jumps, Tally.of(done, jumps)
    return Findings(title, document, model, reused, timing, *results, request, errors, embedded)


def _embed(model: MCAE, document: Document, rows: np.ndarray, color_by: str | None) -> Embedded:
    colours = named_column(document, color_by, "--color-by") if color_by else None
    codes, noise = applied(model, "transform", document)(rows), model.noise_.ravel()
    units = noise if noise.any() else _spread(rows)

    def distances(ids: np.ndarray) -> np.ndarray:
        offsets = rows[ids] - model.inverse_transform(codes[ids]).reshape(len(ids), -1)
        squares = np.ma.masked_invalid(offsets[:, units > 0] / units[units > 0]) ** 2
        return np.sqrt(squares.mean(axis=1).filled(0))

    most = min(PLOTTED_ROWS, max(CURVATURE_BUDGET // model.latent_dim_**2, 200))
    plotted = sample_ids(len(rows), PLOTTED_ROWS if colours else most)
    measure = applied(model, "curvature", document)
    curvature = np.zeros(len(plotted)) if colours else measure(rows[plotted])
    far = in_parts(distances, np.arange(len(rows)), SAMPLED_ROWS)
    return Embedded(far, plotted, codes[plotted], curvature, colours)


def _shaped(rows: np.ndarray, document: Document) -> np.ndarray:
    return rows.reshape(-1, *document.values.shape[1:])


def _spread(rows: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(rows[sample_ids(len(rows), SAMPLED_ROWS)]).std(axis=0).filled(0)
