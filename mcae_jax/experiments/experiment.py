"""`mcae experiment`: runs a plan and writes its tables and figures."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mcae_jax.core.data.splits import Splits
from mcae_jax.core.errors import InputError
from mcae_jax.core.experiments.methods import Method
from mcae_jax.core.experiments.plan import expand
from mcae_jax.core.experiments.results import Results
from mcae_jax.core.experiments.runner import Study, run_experiment
from mcae_jax.core.experiments.tables import write_tables
from mcae_jax.core.report.pictures import save_figure
from mcae_jax.core.storage.privacy import private_as
from mcae_jax.experiments import methods
from mcae_jax.experiments.experiment_settings import McaePlan, McaeSetup
from mcae_jax.experiments.figures import FIGURES
from mcae_jax.experiments.scoring import MEASURES, MSE, score_cells
from mcae_jax.runs.checks import check_model, check_room_to_bend


def experiment(plan: McaePlan, folder: Path) -> None:
    study = Study(
        "MCAE experiment",
        McaeSetup,
        methods,
        MEASURES,
        partial(_check, plan),
        score_cells,
        together=lambda setup: setup.train.together,
    )
    setups = [setup for condition in expand(plan, McaeSetup) for setup in condition.setups]
    _warn_of_idle_penalties(plan, setups)
    with private_as(list({path for setup in setups for path in setup.data.paths}), [folder]):
        results = run_experiment(plan, study, folder)
        print(write_tables(results, plan.title, _levelling_off(results), folder))
        for name in plan.figures:
            save_figure(FIGURES[name](results, plan), folder / f"{name}.png")
    print(f"Tables and figures: {folder}")


def _check(plan: McaePlan, setup: McaeSetup, splits: Splits, compared: Sequence[Method]) -> None:
    rows = splits.train.clean
    check_model(setup.model, rows)
    if len(rows) < 2:
        raise InputError("an experiment needs at least two training rows")
    check_room_to_bend(setup.model, rows)
    if {"curvature", "densities"} & set(plan.figures) and not setup.model.curvature_points:
        raise InputError("figures of curvature need model.curvature_points")
    if unused := {"checkpoint_every", "keep_checkpoints"} & setup.train.model_fields_set:
        raise InputError(f"train.{min(unused)}: an experiment keeps only finished cells")


def _warn_of_idle_penalties(plan: McaePlan, setups: Sequence[McaeSetup]) -> None:
    models = [setup.model for setup in setups]
    has_no_bends = any(model.activation == "relu" and model.output == "linear" for model in models)
    if has_no_bends and "dhae" in plan.compared():
        print("warning: a ReLU decoder is piecewise linear, so dhae is idle", file=sys.stderr)


def _levelling_off(results: Results) -> list[str]:
    """Shows whether the steps were enough for the comparison to mean something."""
    plain = [method for method in results.methods if method.function is methods.ae]
    falls = []
    for condition in results.conditions if plain else ():
        histories = [outcome["history"] for outcome in results.final(condition, plain[0], MSE)]
        ratios = [h.min() / h[: -(-4 * len(h) // 5)].min() for h in histories if len(h) >= 5]
        if ratios:
            falls.append(f"{1 - np.mean(ratios):.1%} ({condition})")
    opening = "In the last fifth of its steps, the plain AE's lowest validation error fell by "
    return [opening + "; ".join(falls) + "."] if falls else []
