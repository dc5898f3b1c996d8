"""Everything that a training step changes."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mcae_jax.core.storage.leaves import is_key


class TrainState(NamedTuple):
    """A pytree. `key` never changes: each step derives its randomness from it and `step`."""

    params: Any
    opt_state: Any
    step: Array
    key: Array


class StatefulTrainState(NamedTuple):
    """A `TrainState` with a fifth field. That one keeps four, since programs unpack it."""

    params: Any
    opt_state: Any
    step: Array
    key: Array
    model_state: Any


State = TypeVar("State", TrainState, StatefulTrainState)


def init_state(
    params: Any, optimizer: optax.GradientTransformation, key: Array, *, model_state: Any = None
) -> Any:
    """The `TrainState` at step 0. `params` is any pytree of floating-point arrays.

    `model_state` is a pytree that the loss updates itself, such as BatchNorm's statistics. It
    becomes a fifth field of that name, and changes the loss's form: see `make_train_step`.
    """
    # A weakly typed leaf would change type in the first step and force a second trace.
    params, model_state = jax.tree.map(
        lambda leaf: leaf if is_key(leaf) else jnp.asarray(leaf, jnp.result_type(leaf)),
        (params, model_state),
    )
    state = TrainState(params, optimizer.init(params), jnp.zeros((), jnp.int32), key)
    return state if model_state is None else StatefulTrainState(*state, model_state)


def model_of(state: TrainState | StatefulTrainState) -> tuple[Any, ...]:
    """What the loss and `validate` take first: the parameters, and any model state."""
    if isinstance(state, StatefulTrainState):
        return state.params, state.model_state
    return (state.params,)


def with_model(state: TrainState | StatefulTrainState, model: tuple[Any, ...]) -> Any:
    params, *model_state = model
    plain = TrainState(params, state.opt_state, state.step, state.key)
    return StatefulTrainState(*plain, *model_state) if model_state else plain
