"""Columns of a recording that are angles, and wrap around at the ends of their range."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mcae_jax.core.arrays.clips import Clip

# The lowest value and the period, in degrees and in radians.
RANGES = (-180, 360), (0, 360), (-np.pi, 2 * np.pi), (0, 2 * np.pi)
# In periods: how far noise or rounding may take an angle beyond its range, and the longest way
# across the seam that is still told from a leap.
OVERSHOOT, LONGEST_CROSSING = 0.02, 0.3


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
