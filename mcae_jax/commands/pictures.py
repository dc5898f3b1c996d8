"""Pictures of reconstructions: curves as curves, images as images, anything else as traces."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, FigureBase

from mcae_jax.storage.atomic import replacing

IMAGES_SHOWN = 12
TRACES_SHOWN = 3
POINTS_SHOWN = 1000


def new_figure(width: float, height: float) -> Figure:
    # Not pyplot, which would pick a backend and keep global state.
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and min(shape[:2]) >= 5 and shape[2:] in ((), (1,), (3,), (4,))


def draw_reconstructions(
    figure: FigureBase,
    train: np.ndarray,
    clean: np.ndarray,
    noisy: np.ndarray,
    models: Mapping[str, Callable[[np.ndarray], np.ndarray]],
) -> None:
    """What each model makes of held-out rows, beside those rows."""
    if clean.shape[1:] in ((2,), (3,)):
        clean = clean[:POINTS_SHOWN]
        draw_points(figure, train[:POINTS_SHOWN], clean, {k: f(clean) for k, f in models.items()})
        return
    clean, noisy = clean[:IMAGES_SHOWN], noisy[:IMAGES_SHOWN]
    rows = {"held-out rows": clean}
    if not np.array_equal(clean, noisy):
        rows["with noise"] = noisy
    rows |= {name: model(noisy) for name, model in models.items()}
    draw_samples(figure, rows)


def draw_samples(figure: FigureBase, rows: Mapping[str, np.ndarray]) -> None:
    first = next(iter(rows.values()))
    (draw_images if is_image(first.shape[1:]) else draw_traces)(figure, rows)


def draw_points(
    figure: FigureBase, train: np.ndarray, clean: np.ndarray, outputs: Mapping[str, np.ndarray]
) -> None:
    """One panel per model. Points in space are seen along their last axis."""
    axes = figure.subplots(1, len(outputs), sharex=True, sharey=True, squeeze=False)[0]
    for axis, (name, output) in zip(axes, outputs.items(), strict=True):
        axis.scatter(*clean.T[:2], s=3, color="0.75", label="held-out rows")
        axis.scatter(*train.T[:2], s=10, color="black", label="training rows")
        axis.scatter(*output.T[:2], s=3, color="tab:red", label="reconstructed")
        axis.set(title=name, aspect="equal")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def draw_images(
    figure: FigureBase, rows: Mapping[str, np.ndarray], scale: np.ndarray | None = None
) -> None:
    """One strip of images per entry, all in the range of `scale`, or else of the first entry."""
    first = next(iter(rows.values())) if scale is None else scale
    low, span = first.min(), np.ptp(first) or 1
    axes = figure.subplots(len(rows), 1, squeeze=False)[:, 0]
    for axis, (name, images) in zip(axes, rows.items(), strict=True):
        strip = np.clip((np.concatenate(list(images), axis=1) - low) / span, 0, 1)
        axis.imshow(strip, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axis.set(xticks=[], yticks=[])
        axis.set_ylabel(name, rotation=0, ha="right", va="center")


def draw_skeletons(
    figure: FigureBase, rows: Mapping[str, np.ndarray], parents: Sequence[int]
) -> None:
    """One column per entry, over the first entry in grey. The parent −1 is the origin."""
    first = next(iter(rows.values()))
    view = np.argsort(first.reshape(-1, 3).var(axis=0))[1:]  # The longest axis stands upright.
    axes = figure.subplots(len(first), len(rows), sharex=True, sharey=True, squeeze=False)
    for column, (name, poses) in zip(axes.T, rows.items(), strict=True):
        column[0].set_title(name, fontsize=9)
        for axis, truth, pose in zip(column, first, poses, strict=True):
            for joints, colour in ((truth, "0.75"), (pose, "tab:red")):
                ends = np.stack([joints, np.vstack([joints, np.zeros(3)])[list(parents)]])
                axis.plot(ends[..., view[0]], ends[..., view[1]], color=colour, linewidth=1.2)
            axis.set_aspect("equal")
            axis.set_axis_off()


def draw_traces(figure: FigureBase, rows: Mapping[str, np.ndarray]) -> None:
    count = min(TRACES_SHOWN, *map(len, rows.values()))
    axes = figure.subplots(count, 1, sharex=True, squeeze=False)[:, 0]
    for index, axis in enumerate(axes):
        for name, values in rows.items():
            axis.plot(values[index].ravel(), linewidth=1, label=name)
    axes[-1].set_xlabel("column")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(rows))
