"""Lays a clip's rows out as the evenly spaced frames that the model takes."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.fft import next_fast_len

from mcae_jax.core.arrays.clips import Clip
from mcae_jax.denoiser.models.temporal.steps import lasting_steps

# Hidden frames before and after a clip. The cosine transform would otherwise stop it at its ends.
MARGIN = 8
# In frames. Long clips are cleaned in stretches, each with a view of what lies around it.
STRETCH, CONTEXT = 2048, 248


def even_frames(
    clip: Clip, values: np.ndarray, tracked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The padded frames, and what is set aside of each value: steps and an uneven clock's drift."""
    steps = lasting_steps(values, clip.frames, tracked)
    aside = steps + clip.drift(values - steps)
    return padded(clip.laid_out(values - aside)), aside


def padded(frames: np.ndarray) -> np.ndarray:
    """With `MARGIN` hidden frames before, and enough after for a quick transform."""
    after = next_fast_len(len(frames) + 2 * MARGIN, real=True) - len(frames) - MARGIN
    return np.pad(frames, [(MARGIN, after), (0, 0)], constant_values=np.nan)


def stretches(clip: Clip) -> Iterator[tuple[Clip, slice]]:
    """Each with its context, and the rows in it that are its own."""
    for start in range(0, clip.length, STRETCH):
        first, own, end = np.searchsorted(clip.frames, [start - CONTEXT, start, start + STRETCH])
        if own < end:
            part = clip.part(start - CONTEXT, start + STRETCH + CONTEXT)
            yield part, slice(own - first, end - first)


def long_enough(clips: Sequence[Clip]) -> list[Clip]:
    """A clip that is shorter than its margins is better taken row by row."""
    return [clip for clip in clips if len(clip.rows) >= MARGIN]
