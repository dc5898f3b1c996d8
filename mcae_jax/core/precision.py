"""Networks that train in half precision while their parameters stay in float32."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

Dtype = Literal["float32", "bfloat16"]


def cast(tree: Any, dtype: Dtype) -> Any:
    return tree if dtype == "float32" else jax.tree.map(lambda leaf: leaf.astype(dtype), tree)


def computed_in(dtype: Dtype, network: Callable[..., Array]) -> Callable[..., Array]:
    """Flax computes in the type of its arguments. The result is float32 again."""
    if dtype == "float32":
        return network
    return lambda *arguments: network(*cast(arguments, dtype)).astype(jnp.float32)
