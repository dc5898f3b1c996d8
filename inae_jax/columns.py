"""Splits work on a graph by columns, which are independent where its rows are not."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Float

from mcae_jax.core.maths.sharding import replicated, resharded, sharding_of, varying_with


def by_columns(
    function: Callable[..., Any], h: Float[Array, "nodes columns"], *shared: Any, mesh: Any = None
) -> Any:
    """`function(columns, *shared)` on each device of `mesh`, by default the one that `h` is on.

    Its results are matrices, which are joined side by side. They include those of zero columns
    that fill up the last devices' share.
    """
    mesh = mesh or sharding_of(h).mesh
    axes = tuple(name for name in mesh.axis_names if name not in mesh.abstract_mesh.manual_axes)
    devices = math.prod(mesh.shape[name] for name in axes)
    if not axes:
        # Inside shard_map, a linear solve needs all its inputs to vary over the same devices.
        h = varying_with(h, shared)
        return function(h, *jax.tree.map(lambda leaf: varying_with(leaf, h), shared))
    whole, split = PartitionSpec(), PartitionSpec(None, axes)
    typed = NamedSharding(mesh, PartitionSpec(None, mesh.explicit_axes or None))
    padded = resharded(jnp.pad(replicated(h), [(0, 0), (0, -h.shape[1] % devices)]), typed)
    results = jax.shard_map(
        function,
        mesh=mesh,
        axis_names=set(axes),
        in_specs=(split, *[whole] * len(shared)),
        out_specs=split,
        check_vma=False,
    )(padded, *jax.tree.map(replicated, shared))
    return jax.tree.map(replicated, results)
