"""Between pytrees and flat dictionaries of host arrays, which restore on any devices."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Leaves = dict[str, np.ndarray]


def to_leaves(tree: Any) -> Leaves:
    """By their dotted paths, with keys as their integers."""
    return {path: np.asarray(_raw(leaf)) for path, leaf in _named(tree).items()}


def from_leaves(leaves: Leaves, like: Any) -> Any:
    """`like` may hold arrays or `ShapeDtypeStruct`s, and must have the leaves' layout."""

    def revive(path: str, leaf: Any) -> jax.Array:
        array = jnp.asarray(leaves[path])
        if not is_key(leaf):
            return array
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(jnp.zeros((), leaf.dtype)))

    revived = [revive(*item) for item in _named(like).items()]
    return jax.tree.unflatten(jax.tree.structure(like), revived)


def layout_of(leaves: dict[str, Any]) -> dict[str, str]:
    return {path: f"{leaf.dtype}{list(leaf.shape)}" for path, leaf in leaves.items()}


def layout_like(tree: Any) -> dict[str, str]:
    return layout_of(jax.eval_shape(lambda named: jax.tree.map(_raw, named), _named(tree)))


def _named(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    named = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        raise ValueError("two leaves have the same dotted path; rename the key that holds a dot")
    return {path or "value": leaf for path, leaf in named.items()}


def is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if is_key(leaf) else jnp.asarray(leaf)


def fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]
