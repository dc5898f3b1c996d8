"""Whether a file is cleaned in time, and the sentence that says so."""

from typing import Any, NamedTuple

import numpy as np

from mcae_jax.core.arrays.clips import Clip, find_clips
from mcae_jax.core.arrays.patches import are_pictures
from mcae_jax.core.errors import InputError
from mcae_jax.core.files.clocks import (
    Timeline,
    by_sources,
    find_timeline,
    image_column,
    is_tracker_output,
)
from mcae_jax.core.files.document import Document, ReadOptions
from mcae_jax.core.files.large_array import LargeArray
from mcae_jax.core.files.order import (
    UNORDERED,
    in_order,
    is_recording,
    take_turns,
    tells_sources_apart,
)
from mcae_jax.core.limits import MOST_DOCUMENT_VALUES
from mcae_jax.denoiser.estimator import MCAE

TAKING_TURNS = "The rows seem to take turns between sources, whose column --groups can name"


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
