"""The report's pictures of a recording: the moments at which cleaning is likeliest to be wrong."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import label

from mcae_jax.cleaning.changes import FILLED, KEPT
from mcae_jax.cleaning.figures import (
    AFTER,
    BAND,
    BEFORE,
    INTERVAL,
    LEGEND,
    MENDED,
    Picture,
    as_picture,
)
from mcae_jax.cleaning.findings import Findings
from mcae_jax.core.arrays.clips import Clip
from mcae_jax.core.report.pictures import new_figure

# On each side of a moment: two seconds at 30 Hz, and more where frames are denser.
FEWEST_FRAMES, MOST_FRAMES, SECONDS = 60, 300, 1.5


class Moment(NamedTuple):
    """It begins at the `place` among the clip's rows, and lasts `length` rows."""

    size: float
    clip: Clip
    column: int
    place: int
    length: int = 1


def moments(findings: Findings) -> list[Picture]:
    largest: dict[str, Moment] = {}
    for title, moment in _candidates(findings):
        if moment.size > (largest[title].size if title in largest else 0):
            largest[title] = moment
    return [_draw(findings, title, moment) for title, moment in sorted(largest.items())[::-1]]


def _candidates(findings: Findings) -> Iterator[tuple[str, Moment]]:
    units = np.where(findings.noise > 0, findings.noise, findings.spread)
    for clip in findings.timing.clips:
        for column in np.flatnonzero(units).tolist():
            before, after = findings.given[clip.rows, column], findings.denoised[clip.rows, column]
            runs, _ = label(np.isnan(before) & (findings.actions[clip.rows, column] != KEPT))
            lengths = np.bincount(runs)[runs] * (runs > 0)
            length, place = int(lengths.max()), int(lengths.argmax())
            yield "The longest gap", Moment(length, clip, column, place, length)
            jumps, median = findings.jumps[clip.rows, column], np.median(after)
            speeds = np.diff(after, prepend=after[0]) / np.diff(clip.frames, prepend=-1)
            for title, sizes in (
                (
                    "The largest jump",
                    np.where(jumps, np.abs(before - np.where(before == after, median, after)), 0),
                ),
                ("The fastest movement", np.abs(speeds) * ~np.isnan(before)),
            ):
                yield title, Moment(sizes.max() / units[column], clip, column, int(sizes.argmax()))


def _draw(findings: Findings, title: str, moment: Moment) -> Picture:
    _, clip, column, place, length = moment
    times, around = findings.timing.timeline.times, FEWEST_FRAMES
    if times is not None and clip.length > 1:
        rate = clip.frames[-1] / np.ptp(times[clip.rows])
        around = int(np.clip(SECONDS * rate, FEWEST_FRAMES, MOST_FRAMES))
    shown = slice(max(place - around, 0), place + length + around)
    rows, frames = clip.rows[shown], (clip.frames + clip.late)[shown] - clip.frames[place]
    done, before = findings.actions[rows, column], findings.given[rows, column]
    after = np.where(findings.unwritten[rows, column], np.nan, findings.denoised[rows, column])
    figure, mended = new_figure(9, 3.4), done >= FILLED
    position, velocity = figure.subplots(2, sharex=True)
    speeds = [np.diff(values) / np.diff(frames) for values in (before, after)]
    reach = INTERVAL * findings.errors(rows)[:, column]
    position.fill_between(frames, after - reach, after + reach, color=BAND, linewidth=0)
    position.plot(frames, before, ".-", color=BEFORE, linewidth=0.7, markersize=4)
    position.plot(frames, after, color=AFTER, linewidth=1.3)
    position.plot(frames[mended], after[mended], "o", color=MENDED, markersize=3)
    for values, colour, width in zip(speeds, (BEFORE, AFTER), (0.7, 1.3), strict=True):
        velocity.plot((frames[1:] + frames[:-1]) / 2, values, color=colour, linewidth=width)
    position.set_ylabel("value")
    velocity.set(ylabel="change per frame", xlabel="frames from there")
    where = findings.document.labels[clip.rows[place]]
    return as_picture(figure, f"{title}: {findings.names[column]}, at {where}.", LEGEND)
