"""Runs many steps per call on several devices. The only module that knows `pmap`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mcae_jax.losses.terms import Loss
from mcae_jax.training.state import TrainState
from mcae_jax.training.step import make_train_step, run_steps

AXIS = "devices"

Runner = Callable[[TrainState, Any, int, int], tuple[TrainState, dict[str, Array]]]


@dataclass(frozen=True)
class ReusableLoss:
    """The loss `build(settings)`, equal to any other from equal settings.

    The trainer compiles it once for all its runs. It cannot do that for any callable, which may
    read variables that have changed since.
    """

    build: Callable[[Any], Loss]
    settings: Hashable

    def __call__(self, *args: Any) -> tuple[Array, dict[str, Array]]:
        return self.build(self.settings)(*args)


class ConfiguredLoss(partial):
    """A loss whose run folder stores the config that it was made from.

    That config is compared when the run resumes, so a release that draws otherwise can resume it.
    """


def make_runner(
    loss: Callable[..., tuple], optimizer: optax.GradientTransformation, devices: Sequence[Any]
) -> Runner:
    """`run(state, batches, start, stop) -> (state, metrics per slot)`.

    Each leaf of `batches` has shape (this process's devices, slots, rows, ...).
    """
    build = _reusable_runner if isinstance(loss, ReusableLoss) else mapped_steps
    return build(loss, optimizer, tuple(devices))


def mapped_steps(loss: Loss, optimizer: optax.GradientTransformation, devices: tuple) -> Runner:
    run = partial(run_steps, make_train_step(loss, optimizer, AXIS))
    return jax.pmap(run, AXIS, in_axes=(None, 0, None, None), out_axes=None, devices=devices)


_reusable_runner = lru_cache(maxsize=8)(mapped_steps)


def first_replica(tree: Any) -> Any:
    """Replicated arrays as ordinary ones on a single device."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).addressable_data(0), tree)
