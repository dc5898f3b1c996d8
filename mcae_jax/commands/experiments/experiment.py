"""`mcae experiment`: runs a plan, and writes its tables and the MCAE paper's figures."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gaussian_kde

from mcae_jax.commands.data.splits import Splits, load_splits
from mcae_jax.commands.experiments import methods, scoring
from mcae_jax.commands.experiments.plan import Method, expand
from mcae_jax.commands.experiments.runner import Results, Study, run_experiment
from mcae_jax.commands.experiments.scoring import FigureName, McaePlan, McaeSetup, score_cells
from mcae_jax.commands.experiments.tables import draw_scores, write_tables
from mcae_jax.commands.pictures import draw_samples, draw_skeletons, new_figure, save_figure
from mcae_jax.commands.train import check_model, check_room_to_bend
from mcae_jax.errors import InputError
from mcae_jax.files.privacy import private_as

SKELETONS_SHOWN = 3


def scores(results: Results, plan: McaePlan) -> Figure:
    """Figures 6 and 7: PSNR where every condition is a noisy image, and otherwise MSE."""
    if all(scoring.DENOISING_PSNR in results.measured(each) for each in results.conditions):
        return draw_scores(results, [scoring.PSNR, scoring.DENOISING_PSNR])
    return draw_scores(results, [scoring.MSE, scoring.DENOISING_MSE])


def examples(results: Results, plan: McaePlan) -> Figure:
    """Figures 5, 8 and 10: noisy test rows through the first seed's models."""
    conditions = [c for c in results.conditions if c.setups[0].data.noise] or results.conditions
    columns = 1 if plan.joint_parents else min(len(conditions), 3)
    lines = -(-len(conditions) // columns)
    width, height = (12, 3.4) if plan.joint_parents else (3.9, 0.44 * len(results.methods) + 1.2)
    figure = new_figure(width * columns, height * lines)
    panels = figure.subfigures(lines, columns, squeeze=False).flat
    for panel, condition in zip(panels, conditions, strict=False):
        test = load_splits(condition.setups[0].data, seed=0).test
        measure = scoring.DENOISING_MSE if condition.setups[0].data.noise else scoring.MSE
        rows = {"clean": scoring.for_figures(test.clean), "given": scoring.for_figures(test.noisy)}
        for method in results.methods:
            rows[method.name] = results.final(condition, method, measure)[0]["from_noisy"]
        joints = len(plan.joint_parents)
        if test.clean.shape[1:] == (joints, 3) and max(plan.joint_parents) < joints:
            few = {name: poses[:SKELETONS_SHOWN] for name, poses in rows.items()}
            draw_skeletons(panel, few, plan.joint_parents)
        else:
            draw_samples(panel, rows)
        panel.suptitle(str(condition))
    return figure


def manifolds(results: Results, plan: McaePlan) -> Figure:
    """Figures 2, 3a and 4: the first seed's curve at each coefficient, in two coordinates."""
    methods = _swept(results)
    columns = max(len(method.coefficients) for method in methods)
    figure = new_figure(2.2 * columns, 1.75 * len(methods) * len(results.conditions) + 0.3)
    panels = figure.subfigures(len(results.conditions), 1, squeeze=False).flat
    for panel, condition in zip(panels, results.conditions, strict=True):
        splits = load_splits(condition.setups[0].data, seed=0)
        truth, train = (
            x.reshape(len(x), -1).T[:2] for x in (splits.test.clean, splits.train.noisy)
        )
        axes = panel.subplots(len(methods), columns, sharex=True, sharey=True, squeeze=False)
        for row, method in zip(axes, methods, strict=True):
            for axis, coefficient in zip(row, method.coefficients, strict=False):
                learnt = results.searched(condition, method, coefficient)[0]["from_clean"]
                axis.scatter(*truth, s=2, color="0.75")
                axis.scatter(*train, s=5, color="black")
                axis.scatter(*learnt.reshape(len(learnt), -1).T[:2], s=1, color="tab:red")
                axis.set_title(f"{method.name} {coefficient or ''}", fontsize=9)
        for axis in axes.flat:
            axis.set_axis_off()
        panel.suptitle(f"{condition}: true curve grey, training rows black, learnt curve red")
    return figure


def curvature(results: Results, plan: McaePlan) -> Figure:
    """Figure 3b: one point for each coefficient, as the median over the seeds."""
    figure = new_figure(5.5 * len(results.conditions), 4)
    axes = figure.subplots(1, len(results.conditions), squeeze=False)[0]
    for axis, condition in zip(axes, results.conditions, strict=True):
        for method in _swept(results):
            sweep = [results.searched(condition, method, at) for at in method.coefficients]
            points = [[(o["test_curvature"], o["test_mse"]) for o in seeds] for seeds in sweep]
            axis.loglog(*np.median(points, axis=1).T, "o-", label=method.name)
        axis.set(xlabel="mean extrinsic curvature", ylabel="MSE, clean rows in", title=condition)
        axis.invert_xaxis()
        axis.legend()
    return figure


def densities(results: Results, plan: McaePlan) -> Figure:
    """Figure 9: how much the first method's curvature varies from point to point."""
    figure = new_figure(6, 4)
    axis = figure.add_subplot(xlabel="log curvature less its mean", ylabel="density")
    for condition in results.conditions:
        outcomes = results.final(condition, results.methods[0], scoring.MSE)
        logs = [np.log(k[k > 0]) for o in outcomes if (k := o.get("curvatures", np.zeros(1))).any()]
        centred = np.concatenate([[], *(values - values.mean() for values in logs)])
        if centred.any():
            grid = np.linspace(centred.min() - 0.5, centred.max() + 0.5, 200)
            label = f"{condition}, deviation {centred.std():.2f}"
            axis.plot(grid, gaussian_kde(centred)(grid), label=label)
    if axis.lines:
        axis.legend()
    return figure


def _swept(results: Results) -> list[Method]:
    return [m for m in results.methods if m.coefficients != (None,)] or list(results.methods)


FIGURES: dict[FigureName, Callable[[Results, McaePlan], Figure]] = {
    "scores": scores,
    "examples": examples,
    "manifolds": manifolds,
    "curvature": curvature,
    "densities": densities,
}


def experiment(plan: McaePlan, folder: Path) -> None:
    study = Study(
        "MCAE experiment",
        McaeSetup,
        methods,
        scoring.MEASURES,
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
        histories = [o["history"] for o in results.final(condition, plain[0], scoring.MSE)]
        ratios = [h.min() / h[: -(-4 * len(h) // 5)].min() for h in histories if len(h) >= 5]
        if ratios:
            falls.append(f"{1 - np.mean(ratios):.1%} ({condition})")
    opening = "In the last fifth of its steps, the plain AE's lowest validation error fell by "
    return [opening + "; ".join(falls) + "."] if falls else []
