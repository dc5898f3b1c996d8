"""The part of `curvature_cost` that plots denoising quality against training time."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.timing import median_seconds
from mcae_jax import train
from mcae_jax.core.blocks import in_blocks
from mcae_jax.core.config_files import load_shipped
from mcae_jax.core.data.splits import Splits, load_splits
from mcae_jax.core.linear import fit_pca
from mcae_jax.core.measures import mse, psnr
from mcae_jax.core.report.pictures import new_figure, save_figure
from mcae_jax.core.report.tables import markdown_table
from mcae_jax.core.training.devices import make_runner
from mcae_jax.runs.fit import mcae_loss
from mcae_jax.runs.model import initial_state
from mcae_jax.runs.settings import RunSettings

TIMED_STEPS = 30


def learning_curve(settings: RunSettings, splits: Splits) -> np.ndarray:
    """Rows of (seconds spent training, PSNR on the test rows), compiling included."""
    rows, clean, noisy = splits.train.noisy, splits.test.clean, splits.test.noisy
    network = settings.model.build(rows.shape[1:])
    reconstruct, curve = jax.jit(network.reconstruct_rows), [(0.0, np.nan)]
    resumed = time.perf_counter()

    def watch(params: Any) -> float:
        nonlocal resumed
        seconds = curve[-1][0] + time.perf_counter() - resumed
        curve.append((seconds, psnr(mse(in_blocks(partial(reconstruct, params), noisy), clean))))
        resumed = time.perf_counter()
        return 0.0  # Without patience the score steers nothing.

    train(
        mcae_loss(network, settings.curvature, settings.train.batch_size),
        initial_state(settings, network),
        settings.train.optimizer(),
        rows,
        steps=settings.train.steps(len(rows)),
        batch_size=settings.train.batch_size,
        validate=watch,
    )
    return np.array(curve[1:])


def trainer_call(settings: RunSettings, rows: np.ndarray) -> partial:
    network, size = settings.model.build(rows.shape[1:]), settings.train.batch_size
    loss = mcae_loss(network, settings.curvature, size)
    run = make_runner(loss, settings.train.optimizer(), jax.devices()[:1])
    batches = np.resize(rows, (1, TIMED_STEPS, size, *rows.shape[1:]))
    return partial(run, initial_state(settings, network), batches, 0, TIMED_STEPS)


def points_table(overrides: Sequence[str], counts: Sequence[int], folder: Path) -> str:
    changes = {"no curvature": "curvature.alpha=0"}
    changes |= {f"{count} points": f"curvature.points={count}" for count in counts}
    variants = {
        name: load_shipped(RunSettings, "mcae", "fashion_mnist", [*overrides, change])
        for name, change in changes.items()
    }
    plain = variants["no curvature"]
    splits = load_splits(plain.data, plain.seed)
    calls = {
        name: trainer_call(settings, splits.train.noisy) for name, settings in variants.items()
    }
    seconds = median_seconds(calls, rounds=9)

    figure, table = new_figure(7, 4), []
    axis = figure.subplots()
    for name, settings in variants.items():
        curve = learning_curve(settings, splits)
        axis.plot(*curve.T, label=name)
        cost = seconds[name] / seconds["no curvature"]
        table.append([name, f"{cost:.2f}", f"{curve[-1, 0]:.0f}", f"{curve[-1, 1]:.2f}"])
    project = fit_pca(splits.train.noisy, plain.model.latent_dim, bounded=True)
    linear = psnr(mse(project(splits.test.noisy), splits.test.clean))
    axis.axhline(linear, color="black", linestyle=":", label="PCA")
    axis.set(xlabel="training time, s", ylabel="PSNR of new noisy rows, dB")
    axis.legend()
    save_figure(figure, folder / "psnr_against_time.png")
    table.append(["PCA", "", "", f"{linear:.2f}"])
    return markdown_table(["Model", "Plain steps per step", "Training, s", "PSNR, dB"], table)
