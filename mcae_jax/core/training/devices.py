"""Runs many steps per call on several devices. The only module that knows `pmap`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.core.objective import Loss, Recipe
from mcae_jax.core.training.state import TrainState
from mcae_jax.core.training.step import make_train_step

AXIS = "devices"

Runner = Callable[[TrainState, Any, int], tuple[TrainState, dict[str, Array]]]


def make_runner(
    loss: Loss, optimizer: optax.GradientTransformation, devices: Sequence[Any]
) -> Runner:
    """`run(state, batches, count) -> (state, metrics per step)`.

    Each leaf of `batches` has shape (devices, slots, rows, ...). Only the first `count` slots
    are trained on, so one compiled program serves calls of every length, and a step's
    arithmetic does not depend on where a run was stopped.
    """
    build = _reusable_runner if isinstance(loss, Recipe) else _new_runner
    return build(loss, optimizer, tuple(devices))


def _new_runner(loss: Loss, optimizer: optax.GradientTransformation, devices: tuple) -> Runner:
    # Under jit the trace is shared by eval_shape and the scan.
    step = jax.jit(make_train_step(loss, optimizer, AXIS))

    def run(state: TrainState, batches: Any, count: Array) -> tuple[TrainState, dict[str, Array]]:
        end = state.step + count

        def skip(state: TrainState, batch: Any) -> tuple[TrainState, dict[str, Array]]:
            return state, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, batch)[1])

        return jax.lax.scan(
            lambda state, batch: jax.lax.cond(state.step < end, step, skip, state, batch),
            state,
            batches,
        )

    mapped = jax.pmap(run, AXIS, in_axes=(None, 0, None), out_axes=None, devices=devices)
    return lambda state, batches, count: mapped(state, batches, np.int32(count))


_reusable_runner = lru_cache(maxsize=8)(_new_runner)


def first_replica(tree: Any) -> Any:
    """Replicated arrays as ordinary ones on a single device."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).addressable_data(0), tree)
