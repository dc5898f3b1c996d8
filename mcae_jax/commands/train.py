"""`mcae train`: checks a config, fits it in its folder and reports the result beside its peers."""

import json
import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from matplotlib.figure import FigureBase

from mcae_jax.arrays.devices import Dtype, computed_in
from mcae_jax.arrays.rows import in_blocks, sample_ids
from mcae_jax.commands.data.splits import Splits, load_splits
from mcae_jax.commands.measures import fit_pca, mean_curvature, mse, psnr
from mcae_jax.commands.pictures import draw_reconstructions, new_figure, save_figure
from mcae_jax.display import markdown_table
from mcae_jax.errors import (
    MOST_PARAMETERS,
    MOST_STEPS,
    MOST_VALUES_IN_MEMORY,
    InputError,
    check_limit,
)
from mcae_jax.files.privacy import private_as
from mcae_jax.geometry.diagnosis import find_problems
from mcae_jax.geometry.estimate import ITERATIONS
from mcae_jax.losses.terms import Loss
from mcae_jax.networks.dense import Autoencoder
from mcae_jax.noise.axes import spectrum
from mcae_jax.objective.fit import mcae_objective
from mcae_jax.objective.loss import Objective
from mcae_jax.parallel import all_hosts
from mcae_jax.runs import KIND, CurvatureSettings, ModelSettings, RunSettings, initial_state
from mcae_jax.storage.atomic import write_text
from mcae_jax.storage.leaves import fingerprint
from mcae_jax.storage.run_folder import running_in
from mcae_jax.training.devices import ConfiguredLoss
from mcae_jax.training.feeds import Batches
from mcae_jax.training.settings import TrainSettings
from mcae_jax.training.train import train

VARIANCE_ROWS = 256
Reconstruct = Callable[[np.ndarray], np.ndarray]


def check_model(model: ModelSettings, rows: np.ndarray) -> None:
    params = jax.eval_shape(model.build(rows.shape[1:]).init, jax.random.key(0))
    count = sum(leaf.size for leaf in jax.tree.leaves(params))
    check_limit("the model has {} parameters", count, MOST_PARAMETERS)
    flat = rows.reshape(len(rows), -1)
    # The margins leave room for data that arrives noisy.
    if model.output == "sigmoid" and np.abs(flat.mean(axis=0) - 0.5).max() > 1:
        raise InputError(
            f"the data lies in [{flat.min():.4g}, {flat.max():.4g}], which a sigmoid output cannot "
            "reach; scale it to [0, 1] or set model.output=linear"
        )
    if model.output == "sphere" and abs(np.linalg.norm(flat, axis=1).mean() - 1) > 0.5:
        raise InputError("the rows are far from unit length; set model.output=linear")


def check_room_to_bend(model: ModelSettings, rows: np.ndarray) -> None:
    if model.latent_dim >= rows[0].size:
        raise InputError(
            f"model.latent_dim must be below the {rows[0].size} values of a row, "
            "or the curvature is zero"
        )


def check_setup(settings: RunSettings, splits: Splits) -> list[str]:
    """Raises for a run that cannot work, and returns warnings about one that can."""
    rows, model = splits.train.clean, settings.model
    if settings.train.patience and not len(splits.validation.clean):
        raise InputError("train.patience needs data.validation_rows above 0")
    check_model(model, rows)
    warnings = _check_schedule(settings.train, len(splits.train.all_noisy), rows[0].size)
    if not settings.curvature.alpha:
        return warnings
    check_room_to_bend(model, rows)
    network = model.build(rows.shape[1:])
    params = initial_state(settings, network).params
    zs = jax.jit(network.encode_rows)(params, splits.train.noisy[:64])
    return warnings + find_problems(partial(network.decode, params), zs)


def _check_schedule(train: TrainSettings, rows: int, row_size: int) -> list[str]:
    check_limit("the run has {} steps", train.steps(rows), MOST_STEPS)
    batch, devices = min(train.batch_size, rows), jax.device_count()
    check_limit("a batch has {} values", batch * row_size, MOST_VALUES_IN_MEMORY)
    used = Batches(rows, batch, devices, jax.random.key(0)).size
    if batch - used <= batch / 10:
        return []
    return [
        f"{devices} devices cut the batch of {batch} to {used} rows, so the run has "
        "fewer epochs; make train.batch_size a multiple of their number"
    ]


def objective_for(curvature: CurvatureSettings, latent_dim: int, rows: Any) -> Objective:
    alpha, noise = (None if x == "auto" else float(x) for x in (curvature.alpha, curvature.noise))
    if alpha is not None and noise == 0:
        sample = rows[sample_ids(len(rows), VARIANCE_ROWS)]
        flat = sample.reshape(len(sample), -1)
        objective = Objective(
            weight=np.float32(alpha),
            variance=np.float32(flat.var(axis=0).sum() or 1),
            explained=np.float32(_explained_share(flat, latent_dim) if alpha else 0),
        )
    else:
        objective = mcae_objective(rows, latent_dim, noise=noise, alpha=alpha)
    options = curvature.model_dump(exclude={"alpha", "noise", "points", "every"})
    if options["scale"] and objective.adapter:
        options["scale"] /= float(objective.adapter.unit)
    is_default = (curvature.method, curvature.iterations) == ("fast", ITERATIONS)
    if uses_encoder := curvature.method == "encoder" or (is_default and objective.uses_encoder):
        del options["method"]
    return replace(
        objective,
        uses_encoder=uses_encoder,
        weight=objective.weight or None,
        points=curvature.points or objective.points,
        every=curvature.every,
        options=tuple(options.items()),
    )


def _explained_share(rows: np.ndarray, latent_dim: int) -> np.float64:
    """Of the variance of flat rows, by PCA."""
    variances = spectrum(rows - rows.mean(axis=0))[0]
    return np.float64(variances[:latent_dim].sum() / (variances.sum() or 1))


def mcae_loss(
    network: Autoencoder, objective: Objective, batch_size: int, dtype: Dtype = "float32"
) -> Loss:
    """The curvature points are shared out among the devices, as the batch is.

    Curvature sees the decoder in float32: second derivatives need its digits.
    """

    def loss(params: Any, rows: Array, key: Array, *, step: Array) -> tuple[Array, dict]:
        encode, decode = (
            partial(computed_in(dtype, half), params) for half in (network.encode, network.decode)
        )
        points = objective.points and math.ceil(objective.points * len(rows) / batch_size)
        return replace(objective, points=points)(
            encode, decode, rows, key, step=step, measured=partial(network.decode, params)
        )

    return loss


def fit(settings: RunSettings, splits: Splits, folder: Path) -> Any:
    """The trained parameters. Training and validation see only noisy rows."""
    rows, validation, options = splits.train.all_noisy, splits.validation.noisy, settings.train
    network = settings.model.build(rows.shape[1:])
    reconstruct = jax.jit(network.reconstruct_rows)

    def validate(params: Any) -> float:
        return mse(in_blocks(partial(reconstruct, params), validation), validation)

    objective = objective_for(settings.curvature, network.latent_dim, rows)
    if settings.curvature.noise == "auto" and all_hosts().first:
        print(f"Measured {objective}", file=sys.stderr)
    loss = mcae_loss(network, objective, min(options.batch_size, len(rows)), settings.model.dtype)
    return train(
        ConfiguredLoss(loss),
        initial_state(settings, network, splits.train.noisy.mean(axis=0)),
        options.optimizer(len(rows)),
        rows,
        steps=options.steps(len(rows)),
        batch_size=options.batch_size,
        folder=folder,
        validate=validate if len(validation) else None,
        patience=options.patience,
        report_every=options.report_every,
        checkpoint_every=options.checkpoint_every,
        keep_checkpoints=options.keep_checkpoints,
    ).params


@dataclass(frozen=True)
class Outcome:
    splits: Splits
    models: dict[str, Reconstruct]

    def draw(self, figure: FigureBase) -> None:
        clean, noisy = self.splits.test.clean, self.splits.test.noisy
        draw_reconstructions(figure, self.splits.train.noisy, clean, noisy, self.models)


def train_config(settings: RunSettings, folder: Path) -> Outcome:
    """Every process trains, and the first reports."""
    splits, first = load_splits(settings.data, settings.seed, may_stream=True), all_hosts().first
    warnings = check_setup(settings, splits)
    with private_as(settings.data.paths, [folder]), _running(folder, settings, splits):
        for warning in warnings if first else ():
            print(f"warning: {warning}", file=sys.stderr)
        name = "MCAE" if settings.curvature.alpha else "AE"
        trained = {name: _trained(name, settings, splits, folder)}
        if settings.compare and settings.curvature.alpha:
            flat = settings.curvature.model_copy(update={"alpha": 0.0, "noise": 0.0})
            plain = settings.model_copy(update={"curvature": flat})
            with _running(folder / "ae", plain, splits):
                trained["AE"] = _trained("AE", plain, splits, folder / "ae")
        network = settings.model.build(splits.train.clean.shape[1:])
        reconstruct = jax.jit(network.reconstruct_rows)
        models: dict[str, Reconstruct] = {
            name: partial(in_blocks, partial(reconstruct, params))
            for name, params in trained.items()
        }
        outcome = Outcome(splits, models)
        if first:
            bounded = settings.model.output == "sigmoid"
            models["PCA"] = fit_pca(splits.train.noisy, settings.model.latent_dim, bounded)
            compared = trained if len(trained) > 1 else {}
            curvatures = {
                name: mean_curvature(network, params, splits.train.noisy)
                for name, params in compared.items()
            }
            _report(outcome, settings.data.noise > 0, curvatures, folder)
    return outcome


def _running(folder: Path, settings: RunSettings, splits: Splits) -> AbstractContextManager:
    shape = splits.train.clean.shape[1:]
    checksum = fingerprint(splits.train.noisy, splits.validation.noisy)
    return running_in(folder, KIND, settings, sample_shape=shape, data_checksum=checksum)


def _trained(name: str, settings: RunSettings, splits: Splits, folder: Path) -> Any:
    if all_hosts().first:
        print(f"Training {name} on {len(splits.train.all_noisy):,} rows", file=sys.stderr)
    return fit(settings, splits, folder)


def _report(outcome: Outcome, denoising: bool, curvatures: dict[str, float], folder: Path) -> None:
    clean, noisy = outcome.splits.test.clean, outcome.splits.test.noisy
    scores, table = {}, []
    for name, model in outcome.models.items():
        scores[name] = {"mse": mse(model(clean), clean)}
        table.append([name, f"{scores[name]['mse']:.3g}"])
        if denoising:
            error = mse(model(noisy), clean)
            scores[name] |= {"denoising_mse": error, "denoising_psnr": psnr(error)}
            table[-1] += [f"{error:.3g}", f"{psnr(error):.2f} dB"]
        if name in curvatures:
            scores[name]["curvature"] = curvatures[name]
    write_text(folder / "result.json", json.dumps(scores, indent=2) + "\n")
    figure = new_figure(10, 4.5)
    outcome.draw(figure)
    save_figure(figure, folder / "result.png")

    header = ["MSE, clean rows in", "MSE, noisy rows in", "PSNR, noisy rows in"]
    print(f"Errors on {len(clean):,} held-out rows:")
    print(markdown_table(["Method", *(header if denoising else ["Reconstruction MSE"])], table))
    if curvatures:
        print("Mean curvature: " + ", ".join(f"{name} {c:.3g}" for name, c in curvatures.items()))
    print(f"Picture: {folder / 'result.png'}")
