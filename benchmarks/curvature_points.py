"""How few points and steps the curvature penalty needs on the `fashion_mnist` config.

python -m benchmarks.curvature_points data.source=FILE data.test_source=FILE
"""

import argparse
from functools import partial
from pathlib import Path

import jax
import numpy as np

from benchmarks.summary import mean_and_error
from mcae_jax import TrainState, train
from mcae_jax.benchmark.timing import machine, median_seconds
from mcae_jax.core.arrays.blocks import in_blocks
from mcae_jax.core.config.loading import load_shipped
from mcae_jax.core.data.splits import Splits, load_splits
from mcae_jax.core.report.pictures import new_figure, save_figure
from mcae_jax.core.report.tables import markdown_table
from mcae_jax.core.training.devices import make_runner
from mcae_jax.runs.fit import mcae_loss
from mcae_jax.runs.measures import mse, psnr
from mcae_jax.runs.model import initial_state
from mcae_jax.runs.pca import fit_pca
from mcae_jax.runs.run_settings import RunSettings

# A multiple of every period that is tried.
TIMED_STEPS = 48
PLAIN = "no curvature"


def learning_curve(settings: RunSettings, splits: Splits) -> np.ndarray:
    """Rows of (step, PSNR on the validation rows, PSNR on the test rows)."""
    rows = splits.train.noisy
    network = settings.model.build(rows.shape[1:])
    reconstruct, curve = jax.jit(network.reconstruct_rows), []

    def watch(state: TrainState, metrics: dict) -> None:
        denoise = partial(in_blocks, partial(reconstruct, state.params))
        scores = (psnr(mse(denoise(part.noisy), part.clean)) for part in splits[1:])
        curve.append((metrics["step"], *scores))

    train(
        mcae_loss(network, settings.curvature, settings.train.batch_size),
        initial_state(settings, network),
        settings.train.optimizer(),
        rows,
        steps=settings.train.steps(len(rows)),
        batch_size=settings.train.batch_size,
        callback=watch,
    )
    return np.array(curve)


def trainer_call(settings: RunSettings, rows: np.ndarray) -> partial:
    network, size = settings.model.build(rows.shape[1:]), settings.train.batch_size
    loss = mcae_loss(network, settings.curvature, size)
    run = make_runner(loss, settings.train.optimizer(), jax.devices()[:1])
    batches = np.resize(rows, (1, TIMED_STEPS, size, *rows.shape[1:]))
    return partial(run, initial_state(settings, network), batches, 0, TIMED_STEPS)


def linear_psnr(settings: RunSettings, splits: Splits) -> list[float]:
    bounded = settings.model.output == "sigmoid"
    project = fit_pca(splits.train.noisy, settings.model.latent_dim, bounded)
    return [psnr(mse(project(part.noisy), part.clean)) for part in splits[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="changes to the config")
    parser.add_argument("--config", default="fashion_mnist")
    parser.add_argument("--penalties", nargs="+", default=["4/4", "8/4", "100/1"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("out/curvature"))
    options = parser.parse_args()
    changes = {PLAIN: ["curvature.alpha=0"]}
    for points, every in (penalty.split("/") for penalty in options.penalties):
        changes[f"points={points} every={every}"] = [
            f"curvature.points={points}",
            f"curvature.every={every}",
        ]

    def settings_of(name: str, seed: int) -> RunSettings:
        overrides = [*options.overrides, *changes[name], f"seed={seed}"]
        return load_shipped(RunSettings, "mcae", options.config, overrides)

    plain = settings_of(PLAIN, 0)
    data = [load_splits(plain.data, seed) for seed in range(options.seeds)]
    calls = {name: trainer_call(settings_of(name, 0), data[0].train.noisy) for name in changes}
    seconds = median_seconds(calls, rounds=9)
    print(machine(), flush=True)

    figure, table = new_figure(7, 4), []
    axis = figure.subplots()
    for name in changes:
        curves = np.array([learning_curve(settings_of(name, s), x) for s, x in enumerate(data)])
        steps, _, test = curves.mean(axis=0).T
        axis.plot(steps * seconds[name] / TIMED_STEPS, test, label=name)
        cost = f"{seconds[name] / seconds[PLAIN]:.2f}"
        table.append([name, cost, *map(mean_and_error, curves[:, -1, 1:].T)])
        print(*table[-1], curves[:, -1, 2].round(2), sep="  ", flush=True)
    linear = np.array([linear_psnr(plain, splits) for splits in data])
    table.append(["PCA", "", *map(mean_and_error, linear.T)])
    axis.axhline(linear[:, 1].mean(), color="black", linestyle=":", label="PCA")
    axis.set(xlabel="training time, s", xscale="log", ylabel="PSNR of new noisy rows, dB")
    axis.legend(fontsize=8)
    options.out.mkdir(parents=True, exist_ok=True)
    save_figure(figure, options.out / "psnr_against_time.png")
    print(markdown_table(["Model", "Plain steps", "Validation, dB", "Test, dB"], table))


if __name__ == "__main__":
    main()
