"""`inae experiment`: scores each method's features, layer by layer, with a linear SVM."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from inae_jax.commands import methods
from inae_jax.metrics import can_score, fisher_eigenvalue, svm_errors
from inae_jax.settings import TUNED, StackSettings, settings_of
from inae_jax.stack import check_fit
from mcae_jax.commands.data.splits import Splits
from mcae_jax.commands.experiments.plan import Method, Plan, Setup, expand
from mcae_jax.commands.experiments.runner import Cell, Measure, Outcome, Study, run_experiment
from mcae_jax.commands.experiments.tables import draw_scores, write_tables
from mcae_jax.commands.pictures import save_figure
from mcae_jax.errors import InputError
from mcae_jax.files.privacy import private_as

# With fewer, the Fisher eigenvalue measures mostly how singular S_w is.
ROWS_PER_FEATURE = 5


class InaeSetup(Setup):
    model: StackSettings = StackSettings()


def experiment(plan: Plan, folder: Path) -> None:
    setups = [setup for condition in expand(plan, InaeSetup) for setup in condition.setups]
    depths = range(1, max(len(setup.model.hidden) for setup in setups) + 1)
    errors = [Measure(f"error_{d}", f"Error in %, layer {d}", f"error_{d}", 100) for d in depths]
    eigenvalues = [
        Measure(f"eigenvalue_{d}", f"Fisher eigenvalue, layer {d}", f"error_{d}", 1, True)
        for d in depths
    ]
    study = Study(
        "InAE experiment",
        InaeSetup,
        methods,
        errors + eigenvalues,
        _check,
        score_cells,
        packages=("mcae_jax", "inae_jax"),
    )
    with private_as(list({path for setup in setups for path in setup.data.paths}), [folder]):
        results = run_experiment(plan, study, folder)
        print(write_tables(results, plan.title, [], folder))
        save_figure(draw_scores(results, errors), folder / "scores.png")
    print(f"Tables and figure: {folder}")


def score_cells(cells: Sequence[Cell], data: Sequence[Splits]) -> list[Outcome]:
    return list(map(_score, cells, data))


def _score(cell: Cell, splits: Splits) -> Outcome:
    model, method, rows = cell.setup.model, cell.method, splits.train.noisy
    depths = range(1, len(model.hidden) + 1)
    try:
        layers = method.function(rows, model, cell.coefficient, cell.seed, **method.options)
    except FloatingPointError:
        return {f"{part}_error_{d}": np.nan for part in ("validation", "test") for d in depths}
    if not (isinstance(layers, list) and layers and all(map(callable, layers))):
        raise InputError(f"{method.name} must return a list of functions from rows to features")
    scores = [_score_layer(layer, splits) for layer in layers]
    return {
        f"{name}_{depth}": value
        for depth in depths
        for name, value in scores[min(depth, len(scores)) - 1].items()
    }


def _score_layer(layer: Callable[[np.ndarray], np.ndarray], splits: Splits) -> dict[str, float]:
    train, validation, test = ((np.asarray(layer(x.noisy)), np.asarray(x.labels)) for x in splits)
    errors = svm_errors(train, validation, test)
    scores = dict(zip(("validation_error", "test_error"), errors, strict=True))
    if len(test[0]) >= ROWS_PER_FEATURE * test[0][0].size:
        scores["test_eigenvalue"] = fisher_eigenvalue(*test)
    return scores


def _check(setup: InaeSetup, splits: Splits, compared: Sequence[Method]) -> None:
    if not can_score([rows.labels for rows in splits]):
        raise InputError(
            f"{setup.data.source} needs labels of two or more classes; see data.labels"
        )
    for method in compared:
        name = method.function.__name__ if method.function.__module__ == methods.__name__ else ""
        for value in method.coefficients:
            if name in TUNED:
                settings = settings_of(name, setup.model, value, method.options)
                check_fit(settings, splits.train.noisy)
            elif name == "pca" and (not value or value % 1):
                raise InputError(f"{method.name}: a rank is a whole number above 0, not {value}")
