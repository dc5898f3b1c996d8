"""What curvature costs and what it gives: the test error against the time of training.

python -m benchmarks.cost_against_quality [--config fashion_mnist] [key=value ...]
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
from matplotlib.ticker import NullFormatter

from mcae_jax import TrainState, auto_alpha, init_state, mcae_objective, train
from mcae_jax.arrays.rows import in_blocks
from mcae_jax.commands.configs import load_shipped
from mcae_jax.commands.data.splits import Splits, load_splits
from mcae_jax.commands.measures import fit_pca, mse, psnr
from mcae_jax.commands.pictures import new_figure, save_figure
from mcae_jax.commands.train import mcae_loss, objective_for
from mcae_jax.display import markdown_table
from mcae_jax.objective.loss import Objective
from mcae_jax.runs import CurvatureSettings, RunSettings, initial_state
from mcae_jax.training.benchmark import machine, median_seconds
from mcae_jax.training.devices import make_runner

TIMED_STEPS, ROUNDS = 24, 5
# Times `auto_alpha`'s value, the true noise, and 1.
ALPHAS, INPUT_NOISES, DECAYS = (2, 8, 32, 128), (0.7, 1, 1.5, 2.2), (0.1, 0.3, 1, 3)
PLAIN = "No penalty"


class Recipe(NamedTuple):
    objective: Objective
    decay: float = 0


class Race:
    """Trains one config's network by any recipe, on one device."""

    def __init__(self, settings: RunSettings, splits: Splits) -> None:
        self.splits, self.rows, self.options = splits, splits.train.noisy, settings.train
        self.network = settings.model.build(self.rows.shape[1:])
        self.start = initial_state(settings, self.network, self.rows.mean(axis=0))
        self.steps = settings.train.steps(len(self.rows))

    def _parts(self, recipe: Recipe) -> tuple:
        rate = optax.cosine_decay_schedule(self.options.learning_rate, self.steps)
        trained = {name: name != "centre" for name in self.start.params}
        optimizer = optax.adamw(rate, weight_decay=recipe.decay, mask=trained)

        loss = mcae_loss(self.network, recipe.objective, self.options.batch_size)
        return loss, init_state(self.start.params, optimizer, self.start.key), optimizer

    def curve(self, recipe: Recipe) -> np.ndarray:
        """Rows of the step, the error on the validation rows and that on the test rows."""
        reconstruct, curve = jax.jit(self.network.reconstruct_rows), []

        def watch(state: TrainState, metrics: dict) -> None:
            denoise = partial(in_blocks, partial(reconstruct, state.params))
            errors = (mse(denoise(part.noisy), part.clean) for part in self.splits[1:])
            curve.append((metrics["step"], *errors))

        loss, state, optimizer = self._parts(recipe)
        train(
            loss,
            state,
            optimizer,
            self.rows,
            steps=self.steps,
            batch_size=self.options.batch_size,
            report_every=self.steps // 60,
            callback=watch,
            progress=False,
        )
        return np.array(curve)

    def best(self, recipes: list[Recipe]) -> tuple[Recipe, np.ndarray]:
        curves = list(map(self.curve, recipes))
        place = int(np.argmin([curve[-1, 1] for curve in curves]))
        print(f"Value {place + 1} of {len(recipes)} is the best", flush=True)
        return recipes[place], curves[place]

    def seconds_per_step(self, recipes: dict[str, Recipe]) -> dict[str, float]:
        shape = 1, TIMED_STEPS, self.options.batch_size, *self.rows.shape[1:]
        calls = {}
        for name, recipe in recipes.items():
            loss, state, optimizer = self._parts(recipe)
            run = make_runner(loss, optimizer, jax.devices()[:1])
            calls[name] = partial(run, state, np.resize(self.rows, shape), 0, TIMED_STEPS)
        return {name: s / TIMED_STEPS for name, s in median_seconds(calls, ROUNDS).items()}


def results(race: Race, settings: RunSettings) -> dict[str, tuple[Recipe, np.ndarray]]:
    """Each tuned method gets four values. The first three with curvature share theirs."""
    dimension, rows = settings.model.latent_dim, race.rows

    def equation_6(alpha: float, **options: object) -> Recipe:
        curvature = CurvatureSettings.model_validate({"alpha": alpha, **options})
        return Recipe(objective_for(curvature, dimension, rows))

    def noised(factor: float) -> Recipe:
        return Recipe(replace(plain.objective, corruption=factor * settings.data.noise))

    start, ours = time.perf_counter(), mcae_objective(rows, dimension)
    print(f"mcae_objective took {time.perf_counter() - start:.1f} s, once", flush=True)
    plain, unit = equation_6(0), float(auto_alpha(rows, settings.data.noise))
    lazy = race.best([equation_6(k * unit, points=8, every=4) for k in ALPHAS])
    alpha = float(lazy[0].objective.alpha)
    others = {
        "Input noise, tuned": race.best(list(map(noised, INPUT_NOISES))),
        "Weight decay, tuned": race.best([plain._replace(decay=decay) for decay in DECAYS]),
    }
    other = min(others, key=lambda name: others[name][1][-1, 1])

    def trained(recipe: Recipe) -> tuple[Recipe, np.ndarray]:
        return recipe, race.curve(recipe)

    return {
        PLAIN: trained(plain),
        "Curvature by Eq. 7": trained(equation_6(alpha, method="paper")),
        "Curvature, our estimator": trained(equation_6(alpha)),
        "The same, 8 points every 4th step": lazy,
        "Curvature in the encoder's frame": race.best(
            [Recipe(replace(equation_6(k * unit).objective, uses_encoder=True)) for k in ALPHAS]
        ),
        other: others[other],
        "mcae_objective, not tuned": trained(Recipe(ours)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="changes to the config")
    parser.add_argument("--config", default="digits")
    parser.add_argument("--out", type=Path, default=Path("out/cost_against_quality.png"))
    options = parser.parse_args()
    settings = load_shipped(RunSettings, "mcae", options.config, options.overrides)
    splits = load_splits(settings.data, settings.seed)
    race = Race(settings, splits)
    found = results(race, settings)
    seconds = race.seconds_per_step({name: recipe for name, (recipe, _) in found.items()})
    pca = fit_pca(race.rows, settings.model.latent_dim, settings.model.output == "sigmoid")
    linear = mse(pca(splits.test.noisy), splits.test.clean)

    figure, table = new_figure(8, 4), []
    axis = figure.subplots()
    for name, (_, curve) in found.items():
        steps, _, errors = curve.T
        axis.plot(steps * seconds[name], errors, "o-", markevery=[-1], label=name)
        times = f"{steps[-1] * seconds[name]:.1f}", f"{seconds[name] / seconds[PLAIN]:.2f}"
        table.append([name, *times, f"{psnr(errors[-1]):.2f}", f"{psnr(errors.min()):.2f}"])
    table.append(["PCA", "", "", f"{psnr(linear):.2f}", ""])
    axis.axhline(linear, color="black", linestyle=":", label="PCA")
    lowest = min(curve[:, 2].min() for _, curve in found.values())
    axis.set(xscale="log", xlabel="training time, s", ylabel="test error, noisy rows in")
    axis.set_ylim(0.95 * lowest, 1.05 * max(found[PLAIN][1][-1, 2], 1.3 * linear))
    axis.xaxis.set_major_formatter("{x:g}")
    axis.xaxis.set_minor_formatter(NullFormatter())
    axis.set_title(f"{len(race.rows):,} noisy rows of {options.config}; {machine()}", fontsize=9)
    figure.legend(loc="outside right center", fontsize=9)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    save_figure(figure, options.out)
    print(markdown_table(["Method", "Seconds", "Plain steps", "Test, dB", "At its peak"], table))
    print(f"Picture: {options.out}")


if __name__ == "__main__":
    main()
