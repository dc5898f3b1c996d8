"""Everything that a training step changes."""

from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mcae_jax.core.storage.leaves import is_key
from mcae_jax.core.training.fixed_leaves import FixedLeaves, static_leaves, untrained_leaves


class TrainState(NamedTuple):
    """The state of training: a named tuple of `params`, `opt_state`, `step` and `key`.

    `key` never changes. Each step derives its randomness from it and `step`.
    """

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


def _with_static_leaves(plain: Any) -> Any:
    """A subclass whose pytree has the parameters' static leaves in its structure, as jit needs."""

    def flatten(state: Any) -> tuple[list, FixedLeaves]:
        fields = state.static.removed_from(state.params), *state[1:]
        keys = map(jax.tree_util.GetAttrKey, state._fields)
        return list(zip(keys, fields, strict=True)), state.static

    def unflatten(static: FixedLeaves, fields: Any) -> Any:
        params, *others = fields
        state = kind(static.put_into(params), *others)
        # They cannot be told apart again once a map has put axes or shardings in the arrays' place.
        state.static = static
        return state

    static = cached_property(lambda state: static_leaves(state.params))
    kind = type(f"Module{plain.__name__}", (plain,), {"static": static, "__module__": __name__})
    jax.tree_util.register_pytree_with_keys(kind, flatten, unflatten)
    return kind


ModuleTrainState = _with_static_leaves(TrainState)
ModuleStatefulTrainState = _with_static_leaves(StatefulTrainState)


def init_state(
    params: Any, optimizer: optax.GradientTransformation, key: Array, *, model_state: Any = None
) -> Any:
    """The `TrainState` at step 0. `params` is any pytree, such as an Equinox model.

    Its floating-point arrays are trained, and its other leaves stay as they are. A Python number
    counts as an array, except inside an Equinox module.

    `model_state` is a pytree that the loss updates itself, such as BatchNorm's statistics. It
    becomes a fifth field of that name, and changes the loss's form: see `make_train_step`.
    """
    static = static_leaves(params)
    params = static.put_into(_strongly_typed(static.removed_from(params)))
    opt_state = _strongly_typed(optimizer.init(untrained_leaves(params).removed_from(params)))
    model = (params,) if model_state is None else (params, _strongly_typed(model_state))
    return with_model(TrainState(params, opt_state, jnp.zeros((), jnp.int32), key), model)


def model_of(state: TrainState | StatefulTrainState) -> tuple[Any, ...]:
    """What the loss and `validate` take first: the parameters, and any model state."""
    if isinstance(state, StatefulTrainState):
        return state.params, state.model_state
    return (state.params,)


def with_model(state: TrainState | StatefulTrainState, model: tuple[Any, ...]) -> Any:
    params, *model_state = model
    fields = params, state.opt_state, state.step, state.key, *model_state
    if static_leaves(params).leaves:
        return (ModuleStatefulTrainState if model_state else ModuleTrainState)(*fields)
    return (StatefulTrainState if model_state else TrainState)(*fields)


def _strongly_typed(tree: Any) -> Any:
    """A weakly typed leaf would change type in the first step and force a second trace."""
    return jax.tree.map(
        lambda leaf: leaf if is_key(leaf) else jnp.asarray(leaf, jnp.result_type(leaf)), tree
    )
