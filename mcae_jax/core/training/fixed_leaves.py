"""The leaves of a model that are not trained, such as an Equinox module's activation function."""

import sys
from dataclasses import dataclass
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp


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
