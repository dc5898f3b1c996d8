"""A recording as clips of evenly spaced frames, with its angles unwrapped."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import label
from scipy.signal import savgol_filter

# In frames. A longer pause of the clock ends a clip.
LONGEST_SKIP = 8
# In frames. A clock that strays less is even.
STEADY = 0.02
# A clock with this share of odd steps that stays within these many frames has skipped none.
OFTEN, MOST_SCATTER = 0.02, 2.5
# A clock that starts again with each clip still goes forward in this share of its steps.
FORWARD = 0.8
# The frames over which an uneven clock is straightened, and over which speed is measured for that.
CLOCK_WINDOW, SPEED_WINDOW = 31, 7
# The samples for a fit, and for telling the order, the noise or the gain.
FITTED_CELLS, JUDGED_CELLS = 1_500_000, 400_000
LONGEST_PIECE, FEWEST_FRAMES = 1024, 512
# The lowest value and the period, in degrees and in radians.
RANGES = (-180, 360), (0, 360), (-np.pi, 2 * np.pi), (0, 2 * np.pi)
# In periods: how far noise or rounding may take an angle beyond its range, and the longest way
# across the seam that is still told from a leap.
OVERSHOOT, LONGEST_CROSSING = 0.02, 0.3


class Clip(NamedTuple):
    """`rows` lie at `frames`, which start at 0 and may skip, and were taken `late` frames late."""

    rows: np.ndarray
    frames: np.ndarray
    late: np.ndarray

    @property
    def length(self) -> int:
        return int(self.frames[-1]) + 1

    def part(self, start: int, end: int) -> "Clip":
        chosen = slice(*np.searchsorted(self.frames, [start, end]))
        frames = self.frames[chosen]
        return Clip(self.rows[chosen], frames - frames[0], self.late[chosen])

    def pieces(self, longest: int) -> Iterator["Clip"]:
        edges = np.linspace(0, self.length, -(-self.length // longest) + 1).astype(int)
        return (self.part(start, end) for start, end in pairwise(edges))

    def laid_out(self, values: np.ndarray) -> np.ndarray:
        """The values of `rows` frame by frame, with NaN where the clock skips."""
        frames = np.full((self.length, values.shape[1]), np.nan)
        frames[self.frames] = values
        return frames

    def drift(self, values: np.ndarray) -> np.ndarray:
        """What being late added to each value. A stamp may be off where the frame is not."""
        if np.abs(self.late).max() < STEADY or len(values) <= SPEED_WINDOW:
            return np.zeros_like(values)
        times, even = self.frames + self.late, np.arange(self.length)
        smooth = savgol_filter(interpolated(values, times, even), SPEED_WINDOW, 3, axis=0)
        drift = CubicSpline(even, smooth)(times) - smooth[self.frames]
        found, expected = (np.diff(self.laid_out(part), 2, axis=0) for part in (values, drift))
        size = np.sum(expected**2, where=~np.isnan(found))
        return drift * np.clip(np.nansum(found * expected) / (size or 1), 0, 1.2)


def find_clips(count: int, groups: np.ndarray | None, times: np.ndarray | None) -> list[Clip]:
    """A clip ends where its label does, and where the clock pauses or goes back."""
    groups = np.zeros(count, int) if groups is None else groups
    changes = np.flatnonzero(np.diff(groups))
    interleaved = len(changes) > count / 3 or times is not None
    order = np.argsort(groups, kind="stable") if interleaved else np.arange(count)
    tracks = np.split(order, 1 + np.flatnonzero(np.diff(groups[order])))
    times = np.argsort(order) if times is None else times
    times = times.astype(float)
    runs = (run for rows in tracks for run in _sorted_by_clock(rows, times[rows]))
    return [clip for rows in runs for clip in _by_clock(rows, times[rows])]


def _sorted_by_clock(rows: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """One track's rows in time order. Rows that the clock cannot place each stand alone."""
    if not ((steps := np.diff(times)) < 0).any():
        return [rows]
    order = np.argsort(times, kind="stable")
    sorted_steps, moved = np.diff(times[order]), np.abs(order - np.arange(len(rows))).max()
    nearly_sorted = np.mean(steps >= 0) >= FORWARD or moved < MOST_SCATTER
    # Sorting would mix the clips of a clock that starts again, or swap stamps that scatter.
    if nearly_sorted and (steps > 0).any() and sorted_steps.min() < np.median(steps[steps > 0]) / 2:
        return [rows]
    tied = np.append(sorted_steps == 0, False) | np.append(False, sorted_steps == 0)
    return [run for run in (rows[order[~tied]], *rows[order[tied], None]) if len(run)]


def _by_clock(rows: np.ndarray, times: np.ndarray) -> Iterator[Clip]:
    steps = np.diff(times)
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 1
    ends = 1 + np.flatnonzero((steps < -usual) | (steps > (LONGEST_SKIP + 0.5) * usual))
    for chosen, clock in zip(np.split(rows, ends), np.split(times / usual, ends), strict=True):
        frames, clock = _frames(clock - clock[0])
        late = np.zeros(len(chosen))
        if len(chosen) > SPEED_WINDOW:
            ahead = np.interp(np.arange(frames[-1] + 1), frames, clock - frames)
            late = (ahead - savgol_filter(ahead, min(CLOCK_WINDOW, len(ahead) - 1) | 1, 1))[frames]
        yield Clip(chosen, frames, late)


def _frames(clock: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's frame, and the clock in frames. Stamps may be rounded, or scatter."""
    places, steps = np.arange(len(clock)), np.diff(clock)
    if np.sum(steps == 0) > OFTEN * len(steps):
        return places, places
    if np.sum(np.abs(steps - 1) > 0.5) > max(OFTEN * len(steps), 2):
        even = clock / np.polyfit(places, clock, 1)[0]
        if np.ptp(even - places) < MOST_SCATTER:
            return places, even
    return np.append(0, steps.round().clip(1).cumsum()).astype(int), clock


def interpolated(
    values: np.ndarray, times: np.ndarray | None = None, wanted: np.ndarray | None = None
) -> np.ndarray:
    """Straight across each gap. A column with no value is zero."""
    times = np.arange(len(values)) if times is None else times
    wanted = times if wanted is None else wanted
    result = np.zeros((len(wanted), values.shape[1]))
    for column, seen in enumerate(~np.isnan(values.T)):
        if seen.any():
            result[:, column] = np.interp(wanted, times[seen], values[seen, column])
    return result


def sampled(clips: Sequence[Clip], rows: np.ndarray, cells: int) -> list[Clip]:
    """Stretches with about this many cells in all, and a value of every column that has one."""
    frames = max(cells // rows.shape[1], FEWEST_FRAMES)
    pieces = [piece for clip in clips for piece in clip.pieces(min(LONGEST_PIECE, frames // 4))]
    chosen, covered, total = [], np.zeros(rows.shape[1], bool), 0
    for index in np.random.default_rng(0).permutation(len(pieces)):
        if total >= frames and covered.all():
            break
        seen = ~np.isnan(rows[pieces[index].rows]).all(axis=0)
        if (total < frames and seen.any()) or (seen & ~covered).any():
            chosen.append(index)
            covered, total = covered | seen, total + pieces[index].length
    return [pieces[index] for index in sorted(chosen)]


def long_gaps(rows: np.ndarray, clips: Sequence[Clip], most: int) -> np.ndarray:
    """The cells in gaps of more than `most` frames, skipped ones included."""
    found = np.zeros(rows.shape, bool)
    for clip in clips:
        for column in range(rows.shape[1]):
            runs, _ = label(np.isnan(clip.laid_out(rows[clip.rows, column, None])[:, 0]))
            found[clip.rows, column] = ((np.bincount(runs)[runs] > most) & (runs > 0))[clip.frames]
    return found


class Angles(NamedTuple):
    """The `columns` that wrap in one clip. Adding `turns` makes them continuous."""

    columns: list[int]
    lowest: np.ndarray
    periods: np.ndarray
    turns: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, clip: Clip | None) -> Self:
        """`rows` are the clip's own. Rows that are in no clip cannot be seen to wrap."""
        found = []
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        for lowest, period in RANGES if clip else ():
            inside = np.maximum(lowest - low, high - lowest - period) < OVERSHOOT * period
            for column in np.flatnonzero(inside & (high - low > (1 - LONGEST_CROSSING) * period)):
                if clip and (turns := _turns(rows[:, column], clip.frames, period)).any():
                    found.append((column, lowest, period, period * turns))
        columns, *parts = zip(*found, strict=True) if found else ([], [], [], [])
        return cls(list(columns), *(np.transpose(part) for part in parts))

    def unwrapped(self, rows: np.ndarray) -> np.ndarray:
        if self.columns:
            rows = rows.astype(float)
            rows[:, self.columns] += self.turns
        return rows

    def wrapped(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Estimates of the unwrapped `rows`. A measured angle stays on its side of the seam."""
        if self.columns:
            given, estimates = rows[:, self.columns], values[:, self.columns]
            own, highest = estimates - self.turns, self.lowest + self.periods
            values[:, self.columns] = np.where(
                np.abs(own - given) < OVERSHOOT * self.periods,
                own.clip(np.fmin(self.lowest, given), np.fmax(highest, given)),
                (estimates - self.lowest) % self.periods + self.lowest,
            )
        return values


def unwrapped(rows: np.ndarray, clips: Sequence[Clip]) -> np.ndarray:
    result = rows
    for clip in clips:
        if (angles := Angles.of(rows[clip.rows], clip)).columns:
            result = rows.astype(float) if result is rows else result
            result[clip.rows] = angles.unwrapped(rows[clip.rows])
    return result


def _turns(values: np.ndarray, frames: np.ndarray, period: float) -> np.ndarray:
    """From 0 up. There are none unless most leaps are ordinary steps across the seam."""
    seen, turns = np.flatnonzero(~np.isnan(values)), np.zeros(len(values))
    steps, spans = np.diff(values[seen]), np.diff(frames[seen])
    crossings = np.round(steps / period)
    ways, leaps = np.abs(steps - period * crossings), crossings != 0
    if leaps.all() or not leaps.any():
        return turns
    fastest = np.quantile((ways / spans)[~leaps], 0.99)
    ordinary = ways < np.minimum(2 * fastest * spans, LONGEST_CROSSING * period)
    if fastest < LONGEST_CROSSING * period and ordinary[leaps].mean() > 1 / 2:
        turns[seen[1:]] = -crossings
    return turns.cumsum() - turns.cumsum().min()
