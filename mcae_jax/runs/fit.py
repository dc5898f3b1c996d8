"""Trains the autoencoder that a config describes."""

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from mcae_jax.core.arrays.blocks import in_blocks
from mcae_jax.core.arrays.rows import sample_ids
from mcae_jax.core.data.splits import Splits
from mcae_jax.core.maths.objective import Loss
from mcae_jax.core.maths.precision import Dtype, computed_in
from mcae_jax.core.parallel.hosts import all_hosts
from mcae_jax.core.training.recipe import Configured
from mcae_jax.core.training.train import train
from mcae_jax.geometry.estimate import ITERATIONS
from mcae_jax.networks.dense import Autoencoder
from mcae_jax.noise.axes import spectrum
from mcae_jax.objective.fit import mcae_objective
from mcae_jax.objective.loss import Objective
from mcae_jax.runs.measures import mse
from mcae_jax.runs.model import initial_state
from mcae_jax.runs.run_settings import CurvatureSettings, RunSettings

VARIANCE_ROWS = 256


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
        Configured(loss),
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
