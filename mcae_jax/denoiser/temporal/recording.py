"""A fitted model on whole clips, in the data's own units."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.ndimage import label, uniform_filter1d

from mcae_jax.core.arrays.rows import float_type
from mcae_jax.core.parallel.workers import in_threads
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.limit import limited
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.temporal.clips import Clip, interpolated
from mcae_jax.denoiser.temporal.motion import MARGIN, Motion, Smoother, padded
from mcae_jax.denoiser.temporal.points import pooled

# In frames. Long clips are cleaned in stretches, each with a view of what lies around it.
STRETCH, CONTEXT = 2048, 248
# A filled cell is a guess if its error is over this share of its point's spread, and the noise's.
GUESS, OVER_NOISE = 0.2, 2


class Cleaned(NamedTuple):
    """`guesses` marks the cells in gaps that are too long to fill with confidence."""

    values: np.ndarray
    jumps: np.ndarray
    guesses: np.ndarray


class Recording:
    def __init__(
        self,
        motion: Motion,
        columns: Columns,
        noise: NoiseModel,
        bounds: tuple[float, float] | None,
    ) -> None:
        self.motion, self.columns, self.noise, self.bounds = motion, columns, noise, bounds
        self.level = noise.whitened.level[motion.columns]
        self.places = columns.varying[motion.columns]

    @cached_property
    def smoother(self) -> Smoother:
        return Smoother(self.motion.bands, self.motion.points, self.level)

    def clean(
        self, rows: np.ndarray, clips: Sequence[Clip], keep_jumps: bool, judge_gaps: bool
    ) -> Cleaned:
        result = Cleaned(rows.astype(float_type(rows)), *np.zeros((2, *rows.shape), bool))

        def clean_stretch(stretch: tuple[Clip, slice]) -> None:
            clip, own = stretch
            parts = self._clean(rows[clip.rows].astype(float), clip, keep_jumps, judge_gaps)
            for whole, part in zip(result, parts, strict=True):
                whole[clip.rows[own]] = part[own]

        in_threads(clean_stretch, [stretch for clip in clips for stretch in _stretches(clip)])
        return result

    def in_units(self, rows: np.ndarray) -> np.ndarray:
        return self.noise.whiten(self.columns.centred(rows))[:, self.motion.columns]

    def _clean(self, rows: np.ndarray, clip: Clip, keep_jumps: bool, judge_gaps: bool) -> Cleaned:
        given, at = self.in_units(rows), MARGIN + clip.frames
        drift, points = clip.drift(given), self.motion.points
        known = padded(clip.laid_out(given - drift))
        jumps, frames = self.smoother.mend(known)
        seen = ~np.isnan(known) & ~jumps
        corrections = (self.smoother.smooth(frames, seen) - frames)[at]
        moves, _ = limited(corrections, seen[at], self.level, self.motion.responses)
        moves = np.where(seen[at] | (self.level == 0), moves, corrections)

        model = interpolated(self.noise.whiten(self.columns.centred(rows)))
        model[:, self.motion.columns] = frames[at] + moves + drift
        values = self.columns.restored(self.noise.unwhiten(model))
        values = self.columns.possible(values.clip(*self.bounds) if self.bounds else values, rows)

        replaced, guesses = np.zeros((2, *rows.shape), bool)
        # Without noise to go by, only a point is known not to leap.
        believed = (self.level == 0) & (pooled(np.ones(len(self.level)), points) == 1)
        replaced[:, self.places] = (
            jumps[at] & ~believed & ~self.columns.discrete[self.motion.columns]
        )
        kept = ~np.isnan(rows)
        kept[:, self.places] &= self.level == 0
        if judge_gaps:
            guesses[:, self.places] = self._guesses(frames, ~seen)[at]
        values = np.where(np.where(replaced, keep_jumps, kept), rows, values)
        return Cleaned(values, replaced, guesses & np.isnan(rows))

    def _guesses(self, frames: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        bands, points = self.motion.bands, self.motion.points
        signal = np.diff(bands.edges) @ bands.filter(lambda variances: variances).diagonals()
        most = np.maximum(GUESS**2 * signal, OVER_NOISE**2) + 1
        errors = uniform_filter1d(self.smoother.scatter(frames, hidden), 9, axis=0)
        return hidden & (pooled(errors, points) > pooled(most, points))


def long_gaps(rows: np.ndarray, clips: Sequence[Clip], most: int) -> np.ndarray:
    """The cells in gaps of more than `most` frames, skipped ones included."""
    found = np.zeros(rows.shape, bool)
    for clip in clips:
        for column in range(rows.shape[1]):
            runs, _ = label(np.isnan(clip.laid_out(rows[clip.rows, column, None])[:, 0]))
            found[clip.rows, column] = ((np.bincount(runs)[runs] > most) & (runs > 0))[clip.frames]
    return found


def _stretches(clip: Clip) -> Iterator[tuple[Clip, slice]]:
    """Each with its context, and the rows in it that are its own."""
    for start in range(0, clip.length, STRETCH):
        first, own, end = np.searchsorted(clip.frames, [start - CONTEXT, start, start + STRETCH])
        if own < end:
            yield (
                clip.part(start - CONTEXT, start + STRETCH + CONTEXT),
                slice(own - first, end - first),
            )
