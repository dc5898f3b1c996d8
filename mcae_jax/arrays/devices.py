"""What depends on the devices: the code path, the precision of products and the sharding.

On explicit mesh axes a sharding is part of an array's type, and is set here. On automatic ones the
compiler chooses, and gets a hint. Inside `pmap` and `shard_map` there is nothing to divide.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

Result = TypeVar("Result")

# Small models compile for as long as they train, and this halves it. XLA refuses a retired option.
QUICK_COMPILING = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
Dtype = Literal["float32", "bfloat16"]


def by_platform(
    *operands: Any, cpu: Callable[..., Result], accelerator: Callable[..., Result]
) -> Result:
    """Both are traced, and only the one for the program's device is compiled."""
    return jax.lax.platform_dependent(*operands, cpu=cpu, default=accelerator)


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


def sharding_of(array: Array) -> NamedSharding:
    return jax.typeof(array).sharding


def resharded(array: Array, like: NamedSharding) -> Array:
    """It changes nothing unless the mesh has explicit axes."""
    return jax.sharding.reshard(array, like) if like.mesh.explicit_axes else array


def replicated(array: Array) -> Array:
    """Whole on every device, so that it can be indexed and contracted along any axis."""
    own = sharding_of(array)
    return resharded(array, own.update(spec=PartitionSpec())) if any(own.spec) else array


def typed_like(values: Array, point: Array) -> Array:
    """With the type, sharding and varying axes of `point`, as a tangent there must have them."""
    return jnp.zeros_like(point) + values.astype(point.dtype)


def varying_with(array: Array, *others: Any) -> Array:
    """Inside `shard_map`, free to differ between the devices wherever one of `others` does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return array
    for leaf in jax.tree.leaves(others):
        typed_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        zeros = jnp.zeros_like(jax.random.key_data(leaf) if typed_key else leaf, array.dtype)
        array += zeros.sum(dtype=array.dtype)
    return array


def normal_like(key: Array, like: Array) -> Array:
    """Each device draws its own part of what one device would."""
    return jax.random.normal(key, like.shape, like.dtype, out_sharding=_division_of(like))


def signs_like(key: Array, like: Array) -> Array:
    """The same for random signs, which can be a tangent at `like`."""
    heads = jax.random.bernoulli(key, 0.5, like.shape, out_sharding=_division_of(like))
    return typed_like(2 * heads.astype(like.dtype) - 1, like)


def _division_of(array: Array) -> NamedSharding | None:
    sharding = sharding_of(array)
    return sharding if any(sharding.spec) else None


def on_mesh_of(array: Array) -> AbstractContextManager:
    """Without `jax.set_mesh`, new constants would have no mesh, and `vmap` could not join them."""
    mesh = sharding_of(array).mesh.abstract_mesh
    unset = mesh.explicit_axes and jax.sharding.get_abstract_mesh().empty
    return jax.sharding.use_abstract_mesh(mesh) if unset else nullcontext()


def rows_like(array: Array, batch: Array) -> Array:
    """With its rows divided as those of `batch` are, and each row whole."""
    sharding = sharding_of(batch)
    return resharded(array, sharding.update(spec=PartitionSpec(sharding.spec[0])))


def share_out(rows: Any, batch: Array) -> Any:
    """Divides a pytree of whole arrays, with at most as many rows as `batch`, as that is divided.

    `batch` is a matrix. Where the rows do not divide evenly, the first are repeated at the end.
    """
    sharding = sharding_of(batch)
    if sharding.spec[0] is None:
        return jax.tree.map(lambda leaf: _tied(leaf, batch), rows)
    devices = math.prod(sharding.mesh.shape[axis] for axis in jax.tree.leaves(sharding.spec[0]))

    def divided(leaf: Array) -> Array:
        return rows_like(leaf[jnp.arange(len(leaf) + -len(leaf) % devices) % len(leaf)], batch)

    return jax.tree.map(divided, rows)


def _tied(leaf: Array, batch: Array) -> Array:
    """After a gather, the compiler would otherwise give every device all the rows.

    It divides the operands of a choice alike, and only then sees that both branches are the same.
    """
    either = replicated(batch)[: len(leaf), 0] > 0
    return jnp.where(jnp.expand_dims(either, range(1, leaf.ndim)), leaf, leaf)
