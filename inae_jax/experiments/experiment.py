"""`inae experiment`: scores each method's features, layer by layer, with a linear SVM."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from inae_jax.experiments import methods
from inae_jax.metrics import can_score, fisher_eigenvalue, svm_errors
from inae_jax.settings import StackSettings
from inae_jax.stack import check_fit
from mcae_jax.core.data.splits import Splits
from mcae_jax.core.errors import InputError
from mcae_jax.core.experiments.cells import Cell, Outcome
from mcae_jax.core.experiments.figure import draw_scores
from mcae_jax.core.experiments.plan import Plan, Setup, expand
from mcae_jax.core.experiments.results import Measure
from mcae_jax.core.experiments.runner import Study, run_experiment
from mcae_jax.core.experiments.tables import write_tables
from mcae_jax.core.report.pictures import save_figure


class InaeSetup(Setup):
    model: StackSettings = StackSettings()


def experiment(plan: Plan, folder: Path) -> None:
    deepest = max(len(s.model.hidden) for each in expand(plan, InaeSetup) for s in each.setups)
    depths = range(1, deepest + 1)
    errors = [Measure(f"error_{d}", f"Error in %, layer {d}", f"error_{d}", 100) for d in depths]
    eigenvalues = [
        Measure(f"eigenvalue_{d}", f"Fisher eigenvalue, layer {d}", f"error_{d}", 1, True)
        for d in depths
    ]
    study = Study("InAE experiment", InaeSetup, methods, errors + eigenvalues, _check, score_cells)
    results = run_experiment(plan, study, folder)
    print(write_tables(results, plan.title, [], folder))
    save_figure(draw_scores(results, errors), folder / "scores.png")
    print(f"Tables and figure: {folder}")


def score_cells(cells: Sequence[Cell], data: Sequence[Splits]) -> list[Outcome]:
    return list(map(_score, cells, data))


def _score(cell: Cell, splits: Splits) -> Outcome:
    model, method, outcome = cell.setup.model, cell.method, {}
    layers = method.function(splits.train.noisy, model, cell.given, cell.seed, **method.options)
    if not (isinstance(layers, list) and layers and all(map(callable, layers))):
        raise InputError(f"{method.name} must return a list of functions from rows to features")
    for depth in range(1, len(model.hidden) + 1):
        if depth <= len(layers):
            train, validation, test = (
                (np.asarray(layers[depth - 1](rows.noisy)), np.asarray(rows.labels))
                for rows in splits
            )
            errors, eigenvalue = svm_errors(train, validation, test), fisher_eigenvalue(*test)
        outcome[f"validation_error_{depth}"], outcome[f"test_error_{depth}"] = errors
        outcome[f"test_eigenvalue_{depth}"] = eigenvalue
    return outcome


def _check(setup: InaeSetup, splits: Splits) -> None:
    if not can_score([rows.labels for rows in splits]):
        raise InputError(
            f"{setup.data.source} needs labels of two or more classes; see data.labels"
        )
    check_fit(setup.model, splits.train.noisy)
