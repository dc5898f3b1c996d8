"""The precision of products. docs/accelerators.md says which need full float32, and why."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

Dtype = Literal["float32", "bfloat16"]


def full_precision_by_default() -> AbstractContextManager:
    """For the products in a callable, unless the user has chosen a precision for them."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def cast(tree: Any, dtype: Dtype) -> Any:
    return tree if dtype == "float32" else jax.tree.map(lambda leaf: leaf.astype(dtype), tree)


def computed_in(dtype: Dtype, network: Callable[..., Array]) -> Callable[..., Array]:
    """Flax computes in the type of its arguments. The result is float32 again."""
    if dtype == "float32":
        return network
    return lambda *arguments: network(*cast(arguments, dtype)).astype(jnp.float32)
