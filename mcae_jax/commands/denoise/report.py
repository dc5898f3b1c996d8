"""The report, as one HTML page. A user's words go in captions, never into a picture."""

import base64
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps, colors
from matplotlib.figure import Figure
from scipy.ndimage import label

from mcae_jax.commands.denoise.findings import ACTIONS, FILLED, GUESSED, KEPT, Embedded, Findings
from mcae_jax.commands.pictures import IMAGES_SHOWN, draw_images, is_image, new_figure
from mcae_jax.denoiser.clips import Clip
from mcae_jax.denoiser.inference.verdict import LARGEST_MOVE
from mcae_jax.files.numbers import parse_column

BEFORE, AFTER, BAND, MENDED = "#9aa0a6", "#1a5fb4", "#b5d1f3", "#e66100"
INTERVAL = 1.96
TRACES_SHOWN = 3
FEWEST_TRACED_COLUMNS = 10
TRACE_LENGTH = 200
CATEGORIES_SHOWN = 10

LEGEND = (
    (BEFORE, "before"),
    (AFTER, "after"),
    (BAND, "95% interval"),
    (MENDED, "filled or replaced"),
)
# On each side of a moment: two seconds at 30 Hz, and more where frames are denser.
FEWEST_FRAMES, MOST_FRAMES, SECONDS = 60, 300, 1.5
CELLS_LISTED = 10
ROWS_LISTED = 10
COLUMNS_LISTED = 300
JUMPS_LISTED = 1000


class Picture(NamedTuple):
    """`legend` pairs colours with what they stand for."""

    source: str
    caption: str
    legend: tuple[tuple[str, str], ...] = ()


def before_and_after(findings: Findings) -> list[Picture]:
    """Of the rows or columns that changed most."""
    if not findings.actions.any():
        return []
    sizes = np.abs(findings.moves)
    by_change = np.lexsort((-np.sum(findings.actions == FILLED, axis=1), -sizes.max(axis=1)))
    if not findings.embedded:
        return [_picture(findings, by_change[0])]
    if is_image(findings.document.values.shape[1:]):
        return [_images(findings, by_change[:IMAGES_SHOWN])]
    noise, names, plotted, pictures = findings.noise, findings.names, findings.embedded.plotted, []
    clarity = findings.denoised.std(axis=0) / np.where(noise > 0, noise, np.inf)
    clearest = [int(column) for column in np.argsort(-clarity) if clarity[column] > 0]
    if len(clearest) > 1:
        pair = _related_pair(findings.denoised[plotted], clearest)
        caption = f"{names[pair[1]]} (up) against {names[pair[0]]} (across), one point per row."
        cells = np.ix_(plotted, np.array(pair))
        pictures.append(_cloud(findings.given[cells], findings.denoised[cells], caption))
    if len(names) < FEWEST_TRACED_COLUMNS:
        columns = np.lexsort((-np.sum(findings.actions == FILLED, axis=0), -sizes.max(axis=0)))
        for column in (c for c in columns[:TRACES_SHOWN] if findings.actions[:, c].any()):
            peak = np.lexsort((findings.actions[:, column] == KEPT, -sizes[:, column]))[0]
            start = np.clip(peak - TRACE_LENGTH // 2, 0, max(len(sizes) - TRACE_LENGTH, 0))
            caption = f"{names[column]}, row by row from {findings.document.labels[start]}."
            part = np.s_[start : start + TRACE_LENGTH, column]
            pictures.append(_trace(findings, part, "row", caption))
        return pictures
    # In very different units, the largest column would flatten the others.
    standardised = findings.spread.max() > 20 * np.median(findings.spread)
    for row in (r for r in by_change[:TRACES_SHOWN] if findings.actions[r].any()):
        caption = f"{findings.document.labels[row]}, column by column"
        caption += ", standardised." if standardised else "."
        pictures.append(_trace(findings, row, "column", caption, standardised))
    return pictures


def embedding(findings: Findings, embedded: Embedded) -> Picture:
    figure, codes = new_figure(6.5, 4.2), embedded.codes
    axis, legend = figure.subplots(), []
    name, cells = embedded.colours or ("curvature", [])
    values, cells = embedded.curvature, [cells[row] for row in embedded.plotted if cells]
    if cells:
        values, words = parse_column([cell.replace(",", ".") for cell in cells], ".", ())
    flat = codes.shape[1] == 1
    points = codes[:, 0], embedded.distances[embedded.plotted] if flat else codes[:, 1]
    if cells and (words or len(set(cells)) <= CATEGORIES_SHOWN):
        common = sorted(cell for cell, _ in Counter(cells).most_common(CATEGORIES_SHOWN))
        palette = {cell: colors.to_hex(colormaps["tab10"](i)) for i, cell in enumerate(common)}
        axis.scatter(*points, s=10, c=[palette.get(cell, "#dddddd") for cell in cells])
        legend = [(colour, cell) for cell, colour in palette.items()]
        legend += [("#dddddd", "others")] * (len(set(cells)) > len(palette))
    elif np.any(np.nan_to_num(values)):
        low, high = np.nanquantile(values, [0.02, 0.98])
        figure.colorbar(axis.scatter(*points, s=10, c=values, vmin=low, vmax=high))
    else:
        axis.scatter(*points, s=10, color=AFTER)
        name = f"{name}, which is zero throughout"
    axis.set(xlabel="coordinate 1", ylabel="distance from the manifold" if flat else "coordinate 2")
    coloured = f", coloured by {name}" * bool(findings.has_manifold or cells)
    caption = f"{len(codes):,} rows{coloured}. Rows that lie close together are alike."
    return as_picture(figure, caption, tuple(legend))


def noise_levels(findings: Findings) -> Picture:
    figure, noise = new_figure(9, 2.2), findings.noise
    axis = figure.subplots()
    spread = findings.spread
    for values, colour in (spread, BEFORE), (noise, AFTER):
        axis.plot(1 + np.arange(len(noise)), np.where(values > 0, values, np.nan), ".", c=colour)
    wide = noise.any() and spread.max() > 30 * noise[noise > 0].min()
    axis.set(xlabel="column", ylabel="standard deviation", yscale="log" if wide else "linear")
    axis.set_ylim(bottom=None if wide else 0)
    axis.locator_params(axis="x", integer=True)
    caption = "Where the two meet, a column holds nothing but noise."
    if (noise > spread).any():
        caption += " The noise can lie above, as when the values were clipped to a range."
    return as_picture(figure, caption, ((BEFORE, "all variation"), (AFTER, "noise")))


def _related_pair(rows: np.ndarray, varied: list[int]) -> list[int]:
    """The clearest column and the one most like it, where a thin shape is likeliest to show."""
    centred = rows[:, varied] - rows[:, varied].mean(axis=0)
    lengths = np.linalg.norm(centred[:, 1:], axis=0).clip(1e-300)
    likeness = np.abs(centred[:, 0] @ centred[:, 1:]) / lengths
    return sorted([varied[0], varied[1 + int(np.argmax(likeness))]])


def _cloud(before: np.ndarray, after: np.ndarray, caption: str) -> Picture:
    figure = new_figure(9, 3.6)
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    panels = (before, BEFORE, "before"), (after, AFTER, "after")
    for axis, (points, colour, title) in zip(axes, panels, strict=True):
        axis.scatter(*points.T, s=8, color=colour)
        axis.set_title(title)
    return as_picture(figure, caption)


def _images(findings: Findings, ids: np.ndarray) -> Picture:
    figure, shape = new_figure(9, 2.6), (-1, *findings.document.values.shape[1:])
    after = findings.denoised[ids]
    strips = {
        "before": np.nan_to_num(findings.given[ids], nan=after.min()),
        "after": after,
        "removed": after.min() + np.ptp(after) * (0.5 - findings.moves[ids] / (2 * LARGEST_MOVE)),
    }
    draw_images(figure, {name: rows.reshape(shape) for name, rows in strips.items()}, after)
    caption = (
        f"The images that changed most. What was removed runs from −{LARGEST_MOVE} to "
        f"{LARGEST_MOVE} deviations of the {findings.move_unit}, and should show no shapes."
    )
    return as_picture(figure, caption)


def _picture(findings: Findings, index: int) -> Picture:
    shape, figure = findings.document.values.shape[1:], new_figure(9, 3.3)
    parts = findings.given[index], findings.denoised[index], findings.moves[index]
    before, after, moves = (part.reshape(*shape[:2], -1) for part in parts)
    low, span = after.min(), np.ptp(after) or 1
    panels = {"before": (before - low) / span, "after": (after - low) / span}
    panels["removed"] = 0.5 - moves / (2 * LARGEST_MOVE)
    for axis, (title, pixels) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        image = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]
        axis.imshow(np.nan_to_num(image).clip(0, 1), cmap="gray", vmin=0, vmax=1)
        axis.set(xticks=[], yticks=[], title=title)
    caption = f"{findings.document.labels[index]}. What was removed should show no shapes."
    return as_picture(figure, caption)


def _trace(
    findings: Findings, part: Any, axis: str, caption: str, standardised: bool = False
) -> Picture:
    """The values, and below them the moves, which are too small to see beside the values."""
    before, after, moves = findings.given[part], findings.denoised[part], findings.moves[part]
    rows, columns = part if isinstance(part, tuple) else (slice(part, part + 1), slice(None))
    reach = INTERVAL * findings.errors(rows)[:, columns].ravel()
    if standardised:
        mean, spread = findings.denoised.mean(axis=0), findings.spread
        before, after = ((x - mean) / np.where(spread > 0, spread, 1) for x in (before, after))
        reach = reach / np.where(spread > 0, spread, 1)
    mended, places = findings.actions[part] >= FILLED, 1 + np.arange(len(before))
    figure = new_figure(9, 2.8 if moves.any() else 1.9)
    panels = figure.subplots(1 + moves.any(), sharex=True, squeeze=False)[:, 0]
    panels[0].fill_between(places, after - reach, after + reach, color=BAND, linewidth=0)
    panels[0].plot(places, before, ".-", color=BEFORE, linewidth=0.7, markersize=4)
    panels[0].plot(places, after, color=AFTER, linewidth=1.3)
    panels[0].plot(places[mended], after[mended], "o", color=MENDED, markersize=4)
    if moves.any():
        panels[1].vlines(places, 0, moves, colors=np.where(mended, MENDED, AFTER))
        panels[1].set_ylabel("move")
        caption += f" Below, each move in deviations of the {findings.move_unit}."
    if moves.any() and findings.noise.any():
        panels[1].set_ylim(-1.2 * LARGEST_MOVE, 1.2 * LARGEST_MOVE)
    panels[-1].set_xlabel(axis)
    return as_picture(figure, caption, LEGEND[: 3 + mended.any()])


def as_picture(figure: Figure, caption: str, legend: tuple[tuple[str, str], ...] = ()) -> Picture:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, metadata={"Software": None})
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return Picture(source, caption, legend)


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
            leaps = np.where(jumps, np.abs(before - np.where(before == after, median, after)), 0)
            moves = np.abs(speeds) * ~np.isnan(before)
            for title, sizes in ("The largest jump", leaps), ("The fastest movement", moves):
                yield title, Moment(sizes.max() / units[column], clip, column, int(sizes.argmax()))


def _draw(findings: Findings, title: str, moment: Moment) -> Picture:
    _, clip, column, place, length = moment
    times, around = findings.timing.timeline.times, FEWEST_FRAMES
    if times is not None and clip.length > 1:
        rate = clip.frames[-1] / np.ptp(times[clip.rows])
        around = int(np.clip(SECONDS * rate, FEWEST_FRAMES, MOST_FRAMES))
    near = slice(max(place - around, 0), place + length + around)
    rows, frames = clip.rows[near], (clip.frames + clip.late)[near] - clip.frames[place]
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


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b": what denoising did</title>" in file.read(4096)


def render(findings: Findings) -> str:
    labels, done = findings.document.labels, findings.actions

    def cells(places: np.ndarray) -> list[tuple]:
        parts = findings.given, findings.denoised, findings.moves
        return [
            (labels[row], findings.name(c), *(x[row, c] for x in parts), ACTIONS[done[row, c]])
            for row, c in zip(*np.unravel_index(places, done.shape), strict=True)
        ]

    sizes = np.abs(findings.moves).ravel()
    counts = findings.tally.counts
    listed = (np.arange(len(ACTIONS)) < GUESSED) | counts.any(axis=0)
    least = np.sort(sizes.reshape(done.shape).max(axis=1))[-CELLS_LISTED:][0]
    largest = np.flatnonzero(sizes >= max(least, 1e-300))
    counts = counts[:, listed]
    environment = Environment(
        loader=PackageLoader("mcae_jax.commands", "denoise"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    return environment.get_template("page.html").render(
        findings=findings,
        report=findings.report,
        changes=findings.tally.changes,
        comparison=_comparison(findings.report.gain),
        totals=list(zip(ACTIONS[listed], counts.sum(axis=0), strict=True)),
        largest=cells(largest[np.argsort(-sizes[largest])][:CELLS_LISTED]),
        kept_jumps=cells(np.flatnonzero(findings.jumps & (done == KEPT))[:JUMPS_LISTED]),
        sampled=len(done) < counts[0].sum(),
        filled=cells(np.flatnonzero((done == FILLED) | (done == GUESSED))[:CELLS_LISTED]),
        before_and_after=(moments if findings.timing.clips else before_and_after)(findings),
        **_by_sample(findings, counts),
    )


def _by_sample(findings: Findings, counts: np.ndarray) -> dict[str, Any]:
    if not (embedded := findings.embedded):
        return {}
    labels, distances = findings.document.labels, embedded.distances
    return {
        "embedding": embedding(findings, embedded),
        "noise_levels": noise_levels(findings) if findings.noise.any() else None,
        "columns": list(zip(findings.names, findings.noise, counts, strict=True))[:COLUMNS_LISTED],
        "furthest": [(labels[row], distances[row]) for row in np.argsort(-distances)[:ROWS_LISTED]],
        "typical_distance": np.median(distances),
    }


def _comparison(estimate: tuple[float, float] | None) -> str:
    gain, margin = estimate or (0, 0)
    if gain <= 2 * margin:
        return "no clear gain"
    return f"{1 - 10 ** (-gain / 10):.0%} less squared error, a clear gain"
