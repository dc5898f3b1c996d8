"""The model of a recording, on one stretch of evenly spaced frames."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax
from scipy.stats import chi2

from mcae_jax.denoiser.clips import Clip, interpolated
from mcae_jax.denoiser.inference.contract import (
    Completed,
    conditional_draw,
    conditional_mean,
    without_extra_noise,
)
from mcae_jax.denoiser.points import pooled
from mcae_jax.denoiser.temporal.bands import BandPrecision, Bands, Filter
from mcae_jax.denoiser.temporal.jumps import excursions, find_jumps, lasting_steps, lost_sightings

# Hidden frames before and after a clip. The cosine transform would otherwise stop it at its ends.
MARGIN = 8
# In frames. Long clips are cleaned in stretches, each with a view of what lies around it.
STRETCH, CONTEXT = 2048, 248
# From a pause to a kick: the factors sₖ on the signal's variance, one for each Wiener filter.
SIGNAL_SCALES = 1 / 16, 1 / 4, 1, 4, 16, 100, 1000
# Filter k has weight softmax(−(SUREₖ + 2 |log sₖ|) / 4), with SURE summed over a Gaussian window.
LOG_SCALE_PENALTY, SOFTMAX_TEMPERATURE, WINDOW_DEVIATION = 2, 4, 8
# A signal's variance below this may be the noise's own, and so is hardly scaled up.
FAINT_VARIANCE = 0.3
# The deviation that the outlier scan assumes in a column whose unit was not shown to be noise.
FALLBACK_DEVIATION = 3
# A filling is a guess if its error is over this share of its point's spread, and twice the noise.
GUESS_SHARE = 0.2
# Slower change than this share of the highest frequency does not count as spread.
DRIFT_FREQUENCY = 1 / 200
# Likelihoods nearer to 1 than this differ by their rounding.
LEAST_DOUBT = 1e-4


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


class Motion(NamedTuple):
    """What is saved of a recording.

    Attributes:
        columns: those of the varying columns that are not discrete. The rest counts among these.
        points: the columns of each point.
        responses: how much each column's estimate follows its own cell.
    """

    columns: np.ndarray
    points: np.ndarray
    bands: Bands
    responses: np.ndarray


class Smoother:
    """A `Model`. `noise` is each column's variance, and 0 where its values are to be believed."""

    excess_mse = 0.0
    _likelihoods: np.ndarray | None = None

    def __init__(self, motion: Motion, noise: np.ndarray) -> None:
        self.points, self.responses, self.noise = motion.points, motion.responses, noise
        self.bands, self.precision = motion.bands, BandPrecision(motion.bands)

    def weighted(self, likelihoods: np.ndarray) -> "Smoother":
        """For cells that a tracker was this sure of."""
        own = copy(self)
        own._likelihoods = likelihoods
        return own

    def complete(self, known: np.ndarray) -> Completed:
        noise, gaps = np.where(self.noise > 0, self.noise, FALLBACK_DEVIATION**2), np.isnan(known)
        away = np.zeros(known.shape, bool)
        if self._likelihoods is not None:
            away = lost_sightings(known, self.points, self._likelihoods)
        away |= excursions(np.where(away, np.nan, known), self.points, self._likelihoods)
        start = interpolated(np.where(away, np.nan, known))
        jumps, frames = find_jumps(self.precision, start, gaps | away, self.points, noise)
        seen = ~(gaps | away | jumps)
        if self._likelihoods is not None:  # The variance goes as √(1 − likelihood).
            doubts = np.ma.masked_invalid(np.sqrt((1 - self._likelihoods).clip(LEAST_DOUBT)))
            extra = (doubts / np.ma.median(doubts, axis=0) - 1).filled(0).clip(0)
            frames = without_extra_noise(self.precision, frames, extra * self.noise * seen)
            frames = conditional_mean(self.precision, frames, ~seen)
        return Completed(frames, seen, jumps | away)

    def sample(self, known: np.ndarray) -> Completed:
        frames, seen, jumps = self.complete(known)
        drawn = conditional_draw(self.precision, frames, ~seen, np.random.default_rng(0))
        return Completed(drawn, seen, jumps)

    def denoise(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """A blend of Wiener filters, by Stein's risk of each for that point around that time."""
        if values.ndim > 2:
            return np.stack([self.denoise(version, seen) for version in values])
        removed, weights = self._weighed(values, seen)
        return values - np.sum(weights * removed, axis=0) * (self.noise > 0)

    def row_levels(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return np.ones((len(values), 1))

    def cell_responses(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return np.sum(self._weighed(values, seen)[1] * (1 - self._shares), axis=0)

    def guesses(self, variances: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Where errors of these variances are too large for a gap's filling to be believed."""
        spread = self._variances(lambda frequencies: frequencies > DRIFT_FREQUENCY)
        most = np.maximum(GUESS_SHARE**2 * spread, 2**2) + 1
        return (pooled(variances, self.points) > pooled(most, self.points)) | ~seen.any(axis=0)

    def follows(self, frames: np.ndarray) -> bool:
        """False for shuffled frames, whose differences far exceed the model's and their spread."""
        given = np.ma.masked_invalid(frames)
        steps = np.ma.median(np.diff(given, axis=0) ** 2, axis=0) / chi2.median(1)
        too_long = steps > 3**2 * self._variances(lambda f: 4 * np.sin(np.pi / 2 * f) ** 2)
        return bool((too_long & (steps > given.var(axis=0))).filled(False).mean() < 1 / 4)

    def _variances(self, weigh: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Of each column, with a weight for each frequency."""
        edges = self.bands.edges
        return (np.diff(edges) * weigh((edges[1:] + edges[:-1]) / 2)) @ self._spectra

    def _weighed(self, frames: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        removed = np.array([one(frames) for one in self._filters])
        noise = np.where(self.noise > 0, self.noise, 1)
        risks = pooled((removed**2 / noise - 2 * self._shares) * seen, self.points)
        risks = gaussian_filter1d(risks, WINDOW_DEVIATION, axis=1)
        risks *= WINDOW_DEVIATION * np.sqrt(2 * np.pi)
        risks += risks.mean(axis=2, keepdims=True)
        risks += LOG_SCALE_PENALTY * np.abs(np.log(SIGNAL_SCALES))[:, None, None]
        return removed, softmax(-risks / SOFTMAX_TEMPERATURE, axis=0)

    @cached_property
    def _spectra(self) -> np.ndarray:
        return self.bands.filter(lambda variances: 1 + variances).diagonals()

    @cached_property
    def _filters(self) -> list[Filter]:
        return [self.bands.filter(partial(_removed, scale)) for scale in SIGNAL_SCALES]

    @cached_property
    def _shares(self) -> np.ndarray:
        """The share of a cell's own noise that each filter removes, by column."""
        return np.array([np.diff(one.edges) @ one.diagonals() for one in self._filters])[:, None]


def _removed(scale: float, variances: np.ndarray) -> np.ndarray:
    """One less the Wiener gain, for a signal of these variances times `scale`."""
    if scale == SIGNAL_SCALES[-1]:  # A step fits no band, and is best left as it is.
        return 0 * variances
    power = variances / (variances + FAINT_VARIANCE) if scale > 1 else 1
    return 1 / (1 + variances * scale**power)
