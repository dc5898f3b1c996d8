"""Runs many steps per call on several devices. The only module that knows `pmap`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.core.maths.objective import Loss
from mcae_jax.core.training.recipe import Recipe
from mcae_jax.core.training.state import TrainState
from mcae_jax.core.training.step import make_train_step

AXIS = "devices"

Runner = Callable[[TrainState, Any, int, int], tuple[TrainState, dict[str, Array]]]


def make_runner(
    loss: Callable[..., tuple], optimizer: optax.GradientTransformation, devices: Sequence[Any]
) -> Runner:
    """`run(state, batches, start, stop) -> (state, metrics per slot)`.

    Each leaf of `batches` has shape (this process's devices, slots, rows, ...). Only the slots
    from `start` to `stop` are trained on, so one compiled program serves calls of every length,
    and a step's arithmetic does not depend on where a run was stopped.
    """
    build = _reusable_runner if isinstance(loss, Recipe) else _new_runner
    return build(loss, optimizer, tuple(devices))


def _new_runner(loss: Loss, optimizer: optax.GradientTransformation, devices: tuple) -> Runner:
    mapped = mapped_steps(loss, optimizer, devices)

    def run(state: TrainState, batches: Any, start: int, stop: int) -> Any:
        slots = np.arange(jax.tree.leaves(batches)[0].shape[1])
        return mapped(state, batches, (start <= slots) & (slots < stop))

    return run


def mapped_steps(loss: Loss, optimizer: optax.GradientTransformation, devices: tuple) -> Any:
    # Under jit the trace is shared by eval_shape and the scan.
    step = jax.jit(make_train_step(loss, optimizer, AXIS))

    def skip(state: TrainState, batch: Any) -> tuple[TrainState, dict[str, Array]]:
        return state, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, batch)[1])

    def run(state: TrainState, batches: Any, active: Array) -> tuple[TrainState, dict[str, Array]]:
        return jax.lax.scan(
            lambda state, slot: jax.lax.cond(slot[0], step, skip, state, slot[1]),
            state,
            (active, batches),
        )

    return jax.pmap(run, AXIS, in_axes=(None, 0, None), out_axes=None, devices=devices)


_reusable_runner = lru_cache(maxsize=8)(_new_runner)


def first_replica(tree: Any) -> Any:
    """Replicated arrays as ordinary ones on a single device."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).addressable_data(0), tree)
