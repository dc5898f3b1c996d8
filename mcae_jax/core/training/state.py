"""Everything that a training step changes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array


class TrainState(NamedTuple):
    """A pytree. `key` never changes: each step derives its randomness from it and `step`."""

    params: Any
    opt_state: Any
    step: Array
    key: Array


def init_state(params: Any, optimizer: optax.GradientTransformation, key: Array) -> TrainState:
    """The state at step 0. `params` is any pytree of floating-point arrays."""
    # A weakly typed leaf would change type in the first step and force a second trace.
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), params)
    return TrainState(params, optimizer.init(params), jnp.zeros((), jnp.int32), key)
