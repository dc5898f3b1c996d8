"""The features round by round, as in the InAE paper's Figure 2."""

from pathlib import Path

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA

from inae_jax.settings import StackSettings
from inae_jax.stack import Stack, layer_folder
from mcae_jax.core.data.splits import Rows
from mcae_jax.core.report.pictures import POINTS_SHOWN, new_figure, save_figure
from mcae_jax.core.storage.atomic import replacing

PANELS_PER_ROW = 4


def keep_view(folder: Path, rows: np.ndarray, stack: Stack, number: int) -> None:
    """On disk, because a resumed run does not pass through the earlier rounds."""
    with replacing(_view_path(folder, len(stack.layers) - 1, number)) as draft:
        np.save(draft, _plane(stack.transform(rows[:POINTS_SHOWN])))


def draw_rounds(settings: StackSettings, train: Rows, folder: Path) -> None:
    views = {"input": _plane(train.noisy[:POINTS_SHOWN])}
    for depth in range(len(settings.hidden)):
        for number in range(settings.rounds + 1):
            if (path := _view_path(folder, depth, number)).exists():
                views[f"layer {depth + 1}, after round {number}"] = np.load(path)
    labels = train.labels
    classes = np.zeros(len(views["input"])) if labels is None else labels[:POINTS_SHOWN]
    colours = np.unique(classes, return_inverse=True)[1] % 10
    lines, columns = -(-len(views) // PANELS_PER_ROW), min(len(views), PANELS_PER_ROW)
    figure = new_figure(2.8 * columns, 2.6 * lines + 0.4)
    figure.suptitle("Training rows: first two principal components")
    for index, (title, view) in enumerate(views.items()):
        axis = figure.add_subplot(lines, columns, index + 1, title=title, xticks=[], yticks=[])
        # Principal axes have arbitrary signs, so turn each view to face as the input does.
        view = view @ orthogonal_procrustes(view, views["input"])[0]
        axis.scatter(view[:, 0], view[:, 1], c=colours, s=5, cmap="tab10", vmin=-0.5, vmax=9.5)
    save_figure(figure, folder / "result.png")


def _view_path(folder: Path, depth: int, number: int) -> Path:
    return layer_folder(folder, depth) / f"round-{number}.npy"


def _plane(rows: np.ndarray) -> np.ndarray:
    """The first two principal components, with zeros for any that the rows lack."""
    flat = rows.reshape(len(rows), -1)
    with np.errstate(invalid="ignore"):
        plane = PCA(min(2, *flat.shape), random_state=0).fit_transform(flat)
    return np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))
