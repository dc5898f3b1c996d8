"""`inae train`: fits a config in its folder, scores the features and draws the rounds."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from inae_jax.metrics import can_score, fisher_eigenvalue, svm_errors
from inae_jax.pictures import draw_rounds, keep_view
from inae_jax.saving import KIND, save_stack
from inae_jax.settings import ModelConfig
from inae_jax.stack import Stack, check_fit, fit_stack, layer_folder
from mcae_jax.core.data.data_settings import DataSettings
from mcae_jax.core.data.splits import Splits, load_splits
from mcae_jax.core.parallel.hosts import all_hosts
from mcae_jax.core.report.tables import markdown_table
from mcae_jax.core.storage.atomic import write_text
from mcae_jax.core.storage.fingerprint import fingerprint
from mcae_jax.core.storage.privacy import private_as
from mcae_jax.core.storage.run_folder import as_begun, running_in
from mcae_jax.core.training.history import read_history, write_history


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
