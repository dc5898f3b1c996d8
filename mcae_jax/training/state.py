"""Everything that a training step changes, and the leaves of a model that it does not."""

import sys
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mcae_jax.storage.leaves import is_key


@dataclass(frozen=True)
class FixedLeaves:
    """Some leaves of a pytree, each with its index among the leaves of `structure`."""

    structure: Any
    leaves: tuple[tuple[int, Any], ...]

    def removed_from(self, tree: Any) -> Any:
        """With None in their places."""
        return self._replaced(tree, {index: None for index, _ in self.leaves})

    def put_into(self, tree: Any) -> Any:
        return self._replaced(tree, dict(self.leaves))

    def _replaced(self, tree: Any, new: dict[int, Any]) -> Any:
        if not new:
            return tree
        old = self.structure.flatten_up_to(tree)
        return self.structure.unflatten(new.get(index, leaf) for index, leaf in enumerate(old))


def static_leaves(params: Any) -> FixedLeaves:
    """Those that are neither traced nor saved."""
    return _chosen(params, _are_static(params))


def untrained_leaves(params: Any) -> FixedLeaves:
    """The static leaves, and arrays of integers, booleans or keys."""
    pairs = zip(_are_static(params), jax.tree.leaves(params), strict=True)
    return _chosen(params, [static or not _is_inexact(leaf) for static, leaf in pairs])


def check_trainable(params: Any) -> None:
    """NNX changes its variables in place, which a pure step would lose without any sign."""
    if 0 < len(untrained_leaves(params).leaves) == len(jax.tree.leaves(params)):
        raise ValueError("params holds no floating-point array to train")
    if not (nnx := sys.modules.get("flax.nnx")):
        return
    for path, node in jax.tree.leaves_with_path(params, lambda x: isinstance(x, nnx.Variable)):
        if isinstance(node, nnx.Variable) and not isinstance(node, nnx.Param):
            raise ValueError(
                f"params{jax.tree_util.keystr(path)} is an NNX {type(node).__name__}, whose "
                "updates would be lost; take `graph, params, rest = nnx.split(model, nnx.Param, "
                "...)`, give `rest` to init_state as model_state, and merge them in the loss"
            )


def _chosen(params: Any, flags: list[bool]) -> FixedLeaves:
    leaves, structure = jax.tree.flatten(params)
    return FixedLeaves(structure, tuple((i, leaf) for i, leaf in enumerate(leaves) if flags[i]))


def _are_static(params: Any) -> list[bool]:
    """A Python number stands for an array, except in a module, where it is a setting."""
    return [
        not (_is_array(leaf) or (isinstance(leaf, Number) and not _is_equinox_module(part)))
        for part in jax.tree.leaves(params, is_leaf=_is_equinox_module)
        for leaf in jax.tree.leaves(part)
    ]


def _is_equinox_module(node: Any) -> bool:
    return isinstance(node, getattr(sys.modules.get("equinox"), "Module", ()))


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct) or hasattr(type(leaf), "__array__")


def _is_inexact(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)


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
