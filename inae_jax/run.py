"""`inae train`: fits a config in its folder, scores the features and draws the rounds."""

import json
from pathlib import Path

import numpy as np
from scipy.linalg import orthogonal_procrustes
from sklearn.decomposition import PCA

from inae_jax.metrics import can_score, fisher_eigenvalue, svm_errors
from inae_jax.saving import KIND, save_stack
from inae_jax.settings import ModelConfig
from inae_jax.stack import Stack, check_fit, fit_stack, layer_folder
from mcae_jax.core.atomic import replacing, write_text
from mcae_jax.core.data.settings import DataSettings
from mcae_jax.core.data.splits import Splits, load_splits
from mcae_jax.core.report.pictures import POINTS_SHOWN, new_figure, save_figure
from mcae_jax.core.report.tables import markdown_table
from mcae_jax.core.run_folder import claim_folder, fingerprint
from mcae_jax.core.training.history import read_history, write_history

PANELS_PER_ROW = 4


class RunSettings(ModelConfig):
    data: DataSettings


def run(settings: RunSettings, folder: Path) -> None:
    splits = load_splits(settings.data, settings.seed)
    rows = splits.train.noisy
    check_fit(settings.model, rows)
    claim_folder(folder, KIND, settings, data_checksum=fingerprint(rows))

    def keep_view(stack: Stack, number: int) -> None:
        # On disk, because a resumed run does not pass through the earlier rounds.
        with replacing(_view_path(folder, len(stack.layers) - 1, number)) as draft:
            np.save(draft, _plane(stack.transform(rows[:POINTS_SHOWN])))

    stack = fit_stack(settings.model, rows, settings.seed, folder, True, keep_view)
    # The saved model takes rows in the source's own units.
    unit = splits.train.unit
    save_stack(folder, stack._replace(shift=unit * stack.shift, scale=unit * stack.scale))
    depths = range(len(stack.layers))
    history = [
        {"layer": d + 1, **row} for d in depths for row in read_history(layer_folder(folder, d))
    ]
    write_history(folder, history)
    if can_score([rows.labels for rows in splits]):
        _score(stack, splits, folder)
    else:
        print("The features are not scored: that needs labelled rows in two or more classes.")
    _draw(settings, splits, folder)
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


def _view_path(folder: Path, depth: int, number: int) -> Path:
    return layer_folder(folder, depth) / f"round-{number}.npy"


def _plane(rows: np.ndarray) -> np.ndarray:
    """The first two principal components, with zeros for any that the rows lack."""
    flat = rows.reshape(len(rows), -1)
    with np.errstate(invalid="ignore"):
        plane = PCA(min(2, *flat.shape), random_state=0).fit_transform(flat)
    return np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))


def _draw(settings: RunSettings, splits: Splits, folder: Path) -> None:
    """The InAE paper's Figure 2."""
    views = {"input": _plane(splits.train.noisy[:POINTS_SHOWN])}
    for depth in range(len(settings.model.hidden)):
        for number in range(settings.model.rounds + 1):
            if (path := _view_path(folder, depth, number)).exists():
                views[f"layer {depth + 1}, after round {number}"] = np.load(path)
    labels = splits.train.labels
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
