"""The report's pictures. A user's words go in captions, never into a picture."""

import base64
import io
from collections import Counter
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.figure import Figure

from mcae_jax.cleaning.findings import Findings
from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.files.numbers import parse_column
from mcae_jax.core.report.pictures import IMAGES_SHOWN, draw_images, is_image, new_figure

BEFORE, AFTER, MENDED = "#9aa0a6", "#1a5fb4", "#e66100"
TRACES_SHOWN = 3
FEWEST_TRACED_COLUMNS = 10
TRACE_LENGTH = 200
CATEGORIES_SHOWN = 10


class Picture(NamedTuple):
    """`legend` pairs colours with what they stand for."""

    source: str
    caption: str
    legend: tuple[tuple[str, str], ...] = ()


_LEGEND = (BEFORE, "before"), (AFTER, "after"), (MENDED, "filled or flagged")


def before_and_after(findings: Findings) -> list[Picture]:
    before, after, document = findings.document.values, findings.denoised, findings.document
    if is_image(before.shape[1:]):
        figure, ids = new_figure(9, 2.6), sample_ids(len(before), IMAGES_SHOWN)
        shown = np.nan_to_num(before[ids], nan=after.min())
        removed = shown - after[ids] + (after[ids].min() + after[ids].max()) / 2
        draw_images(figure, {"before": shown, "after": after[ids], "removed": removed}, after[ids])
        return [_picture(figure, "What was removed should look like noise, with no shapes in it.")]
    mended = (np.isnan(before) | findings.jumps).reshape(len(before), -1)
    before, after = before.reshape(mended.shape), after.reshape(mended.shape)
    names = document.names or [f"value {index}" for index in range(before.shape[1])]
    spread, unit = findings.spread, findings.unit
    clearest = [int(c) for c in np.argsort(-after.std(axis=0) / unit) if spread[c] > 0]
    pictures = []
    if len(clearest) > 1:
        pair = _related_pair(after[findings.plotted], clearest)
        caption = f"{names[pair[1]]} (up) against {names[pair[0]]} (across), one point per row."
        cells = np.ix_(findings.plotted, np.array(pair))
        pictures.append(_cloud(before[cells], after[cells], caption))
    if findings.in_order or len(clearest) < FEWEST_TRACED_COLUMNS:
        for column in clearest[:TRACES_SHOWN] if findings.in_order or len(clearest) != 2 else ():
            part, caption = np.s_[:TRACE_LENGTH, column], f"{names[column]}, row by row."
            pictures.append(_trace(before[part], after[part], mended[part], "row", caption))
        return pictures
    how = "column by column"
    # In very different units, the largest column would flatten the others.
    if spread.max() > 20 * np.median(spread):
        mean, unit, how = (
            after.mean(axis=0),
            np.where(spread > 0, spread, 1),
            f"{how}, standardised",
        )
        before, after = (before - mean) / unit, (after - mean) / unit
    for row in sample_ids(len(before), TRACES_SHOWN):
        caption = f"{document.labels[row]}, {how}."
        pictures.append(_trace(before[row], after[row], mended[row], "column", caption))
    return pictures


def embedding(findings: Findings) -> Picture:
    figure, codes = new_figure(6.5, 4.2), findings.codes
    axis, legend = figure.subplots(), []
    name, cells = findings.colours or ("curvature", [])
    values, cells = findings.curvature, [cells[row] for row in findings.plotted if cells]
    if cells:
        values, words = parse_column([cell.replace(",", ".") for cell in cells], ".", ())
    flat = codes.shape[1] == 1
    points = codes[:, 0], findings.distances[findings.plotted] if flat else codes[:, 1]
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
    caption = f"{len(codes):,} rows, coloured by {name}. Rows that lie close together are alike."
    return _picture(figure, caption, tuple(legend))


def noise_levels(findings: Findings) -> Picture:
    figure, noise = new_figure(9, 2.2), findings.noise.ravel()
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
    return _picture(figure, caption, ((BEFORE, "all variation"), (AFTER, "noise")))


def _related_pair(rows: np.ndarray, varied: list[int]) -> list[int]:
    """The clearest column and the one most like it, where a thin shape is likeliest to show."""
    centred = rows[:, varied] - rows[:, varied].mean(axis=0)
    likeness = np.abs(centred[:, 0] @ centred[:, 1:]) / np.linalg.norm(centred[:, 1:], axis=0).clip(
        1e-300
    )
    return sorted([varied[0], varied[1 + int(np.argmax(likeness))]])


def _cloud(before: np.ndarray, after: np.ndarray, caption: str) -> Picture:
    figure = new_figure(9, 3.6)
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    for axis, points, colour, title in zip(
        axes, (before, after), (BEFORE, AFTER), ("before", "after"), strict=True
    ):
        axis.scatter(*points.T, s=8, color=colour)
        axis.set_title(title)
    return _picture(figure, caption)


def _trace(
    before: np.ndarray, after: np.ndarray, mended: np.ndarray, axis: str, caption: str
) -> Picture:
    figure, places = new_figure(9, 1.9), 1 + np.arange(len(before))
    panel = figure.subplots()
    panel.plot(places, before, ".-", color=BEFORE, linewidth=0.7, markersize=4)
    panel.plot(places, after, color=AFTER, linewidth=1.3)
    panel.plot(places[mended], after[mended], "o", color=MENDED, markersize=4)
    panel.set_xlabel(axis)
    return _picture(figure, caption, _LEGEND[: 2 + mended.any()])


def _picture(figure: Figure, caption: str, legend: tuple[tuple[str, str], ...] = ()) -> Picture:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, metadata={"Software": None})
    return Picture(
        f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}", caption, legend
    )
