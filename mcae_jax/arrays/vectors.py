"""Arrays of any shape, and pytrees of them, as real vectors; and arithmetic guarded at zero."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mcae_jax.arrays.devices import replicated


def at_least_float32(values: ArrayLike) -> Array:
    values = jnp.asarray(values)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def safe_sqrt(squares: Array) -> Array:
    """With a value and a gradient of zero at or below zero. NaN stays NaN."""
    return jnp.where(squares <= 0, 0, jnp.sqrt(jnp.where(squares <= 0, 1, squares)))


def safe_divide(numerator: Array, denominator: Array) -> Array:
    """A denominator of zero counts as 1."""
    return numerator / jnp.where(denominator == 0, 1, denominator)


def real_parts(values: Array) -> Array:
    """A complex array gains a last axis, which holds the real and the imaginary part."""
    return jnp.stack([values.real, values.imag], axis=-1) if jnp.iscomplexobj(values) else values


def from_real_parts(parts: Array, like: Any) -> Array:
    """The inverse of `real_parts`, if `like` is complex."""
    return jax.lax.complex(parts[..., 0], parts[..., 1]) if jnp.iscomplexobj(like) else parts


def for_each_part(values: Array, like: Any) -> Array:
    """Real values, one for each number of `like`, laid out as `real_parts(like)` is."""
    return jnp.stack([values, values], axis=-1) if jnp.iscomplexobj(like) else values


def drawn_by_parts(draw: Callable[[Array, Array], Array], key: Array, like: Array) -> Array:
    """`draw(key, like)`, where the real and the imaginary part each get a real draw."""
    return from_real_parts(draw(key, real_parts(like)), like)


def as_vector(tree: Any) -> Array:
    """The leaves' real numbers in one row, in float32 or better."""
    leaves = (replicated(real_parts(at_least_float32(leaf))) for leaf in jax.tree.leaves(tree))
    return jnp.concatenate([leaf.ravel() for leaf in leaves])


def like_one_row(rows: Any) -> Any:
    """The shapes and types of a pytree's leaves, without their first axis."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), rows)


def restorer(like: Any) -> Callable[[Array], Any]:
    """The inverse of `as_vector`, for trees with the shapes of `like`, whose values are unused."""
    leaves, structure = jax.tree.flatten(like)
    forms = [(jnp.shape(leaf), jnp.iscomplexobj(leaf)) for leaf in leaves]

    def restore(vector: Array) -> Any:
        parts, start = [], 0
        for shape, is_complex in forms:
            stop = start + math.prod(shape) * (1 + is_complex)
            part, start = vector[start:stop], stop
            part = jax.lax.complex(part[::2], part[1::2]) if is_complex else part
            parts.append(part.reshape(shape))
        return jax.tree.unflatten(structure, parts)

    return restore
