"""Runs many steps per call on several devices. The only module that knows `pmap`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mcae_jax.core.maths.objective import Loss
from mcae_jax.core.training.recipe import Recipe
from mcae_jax.core.training.state import TrainState
from mcae_jax.core.training.step import make_train_step, run_steps

AXIS = "devices"

Runner = Callable[[TrainState, Any, int, int], tuple[TrainState, dict[str, Array]]]


def make_runner(
    loss: Callable[..., tuple], optimizer: optax.GradientTransformation, devices: Sequence[Any]
) -> Runner:
    """`run(state, batches, start, stop) -> (state, metrics per slot)`.

    Each leaf of `batches` has shape (this process's devices, slots, rows, ...).
    """
    build = _reusable_runner if isinstance(loss, Recipe) else mapped_steps
    return build(loss, optimizer, tuple(devices))


def mapped_steps(loss: Loss, optimizer: optax.GradientTransformation, devices: tuple) -> Runner:
    run = partial(run_steps, make_train_step(loss, optimizer, AXIS))
    return jax.pmap(run, AXIS, in_axes=(None, 0, None, None), out_axes=None, devices=devices)


_reusable_runner = lru_cache(maxsize=8)(mapped_steps)


def first_replica(tree: Any) -> Any:
    """Replicated arrays as ordinary ones on a single device."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).addressable_data(0), tree)
