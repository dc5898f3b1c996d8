"""Finds what is wrong with a config and its data before anything is trained."""

from functools import partial

import jax
import numpy as np

from mcae_jax.core.data.splits import Splits
from mcae_jax.core.errors import InputError
from mcae_jax.core.limits import MOST_PARAMETERS, MOST_STEPS, MOST_VALUES_IN_MEMORY, check_limit
from mcae_jax.core.training.batches import Batches
from mcae_jax.core.training.train_settings import TrainSettings
from mcae_jax.geometry.diagnosis import find_problems
from mcae_jax.runs.model import initial_state
from mcae_jax.runs.run_settings import ModelSettings, RunSettings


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
