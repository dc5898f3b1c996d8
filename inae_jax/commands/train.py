"""`inae train`: fits a config in its folder, scores the features and draws the rounds."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA

from inae_jax.metrics import can_score, fisher_eigenvalue, svm_errors
from inae_jax.settings import ModelConfig, StackSettings
from inae_jax.stack import KIND, Stack, check_fit, fit_stack, layer_folder, save_stack
from mcae_jax.commands.data.splits import Rows, Splits, load_splits
from mcae_jax.commands.pictures import POINTS_SHOWN, new_figure, save_figure
from mcae_jax.display import markdown_table
from mcae_jax.files.privacy import private_as
from mcae_jax.parallel import all_hosts
from mcae_jax.settings import DataSettings
from mcae_jax.storage.atomic import replacing, write_text
from mcae_jax.storage.leaves import fingerprint
from mcae_jax.storage.run_folder import as_begun, running_in
from mcae_jax.training.record import read_history, write_history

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


class RunSettings(ModelConfig):
    data: DataSettings


def run(settings: RunSettings, folder: Path) -> None:
    settings = as_begun(folder, KIND, settings)
    splits = load_splits(settings.data, settings.seed)
    rows = splits.train.noisy
    check_fit(settings.model, rows)
    first = all_hosts().first
    with (
        private_as(settings.data.paths, [folder]),
        running_in(folder, KIND, settings, data_checksum=fingerprint(rows)),
    ):
        after_round = partial(keep_view, folder, rows) if first else None
        stack = fit_stack(settings.model, rows, settings.seed, folder, True, after_round)
        if first:
            _report(stack, settings, splits, folder)


def _report(stack: Stack, settings: RunSettings, splits: Splits, folder: Path) -> None:
    # The saved model takes rows in the source's own units.
    unit = splits.train.unit
    shift, scale, means = unit * stack.shift, unit * stack.scale, unit * stack.means
    save_stack(folder, Stack(shift, scale, stack.layers, means))
    depths = range(len(stack.layers))
    history = [
        {"layer": d + 1, **row} for d in depths for row in read_history(layer_folder(folder, d))
    ]
    write_history(folder, history)
    if can_score([rows.labels for rows in splits]):
        _score(stack, splits, folder)
    else:
        print("The features are not scored: that needs labelled rows in two or more classes.")
    draw_rounds(settings.model, splits.train, folder)
    print(f"Picture: {folder / 'result.png'}")


def _score(stack: Stack, splits: Splits, folder: Path) -> None:
    scores = {}
    for depth in range(len(stack.layers) + 1):
        lower = stack.lowest(depth)
        train, validation, test = ((lower.transform(p.noisy), np.asarray(p.labels)) for p in splits)
        scores[f"layer {depth}" if depth else "input"] = {
            "svm_error": svm_errors(train, validation, test)[1],
            "fisher_eigenvalue": fisher_eigenvalue(*train),
        }
    write_text(folder / "result.json", json.dumps(scores, indent=2) + "\n")
    table = [
        [k, f"{s['svm_error']:.2%}", f"{s['fisher_eigenvalue']:.3g}"] for k, s in scores.items()
    ]
    print(markdown_table(["Features", "Linear SVM, test error", "Fisher eigenvalue"], table))
