"""A decoder of any shapes as a map between real vectors, and its directional derivatives."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from mcae_jax.arrays.devices import on_mesh_of, replicated, rows_like, typed_like
from mcae_jax.arrays.vectors import as_vector, like_one_row, restorer

Decoder = Callable[..., Any]


def flattened(decode: Decoder) -> Decoder:
    """The decoder with its output as one real vector, in float32 or better."""

    def flat(*arguments: Any) -> Array:
        if not (leaves := jax.tree.leaves(decode(*arguments))):
            raise ValueError("decode must return an array or a pytree of arrays, but it gave none")
        return as_vector(leaves)

    return flat


def of_one(network: Decoder, name: str) -> Decoder:
    """A user's function of one sample. If it fails for want of a batch axis, the error says so."""

    def call(*arguments: Any) -> Any:
        try:
            return network(*arguments)
        except Exception as error:
            if not _takes_a_batch(network, arguments):
                raise
            raise ValueError(
                f"{name} takes a batch, but it is called with one sample at a time; pass "
                f"lambda x: {name}(x[None])[0] in its place"
            ) from error

    return call


def _takes_a_batch(network: Decoder, arguments: tuple) -> bool:
    with suppress(Exception):
        jax.eval_shape(lambda: network(*jax.tree.map(lambda leaf: leaf[None], arguments)))
        return True
    return False


def context_rows(context: Any, count: int) -> Any:
    """The leaves as whole arrays, once each is known to have a row for every latent point."""
    context = jax.tree.map(jnp.asarray, context)
    for path, leaf in jax.tree.leaves_with_path(context):
        if leaf.shape[:1] != (count,):
            raise ValueError(
                f"context{jax.tree_util.keystr(path)} must be an array with a row for each of the "
                f"{count} latent points, not of shape {leaf.shape}; let decode close over what "
                "all rows share"
            )
    return jax.tree.map(replicated, context)


def given(decode: Decoder, context_row: Any) -> Decoder:
    """The decoder of the latent point alone. Without a context it is that already."""
    return decode if context_row is None else lambda z: decode(z, context_row)


def tangents(decode: Decoder, z: Float[Array, " m"]) -> Float[Array, "m D"]:
    """Jᵀ: the derivatives of a flat decoder along the latent axes, as rows."""
    rows = jax.vmap(lambda axis: jax.jvp(decode, (z,), (typed_like(axis, z),))[1])(jnp.eye(z.size))
    check_room(*rows.shape)
    return rows


def check_room(latent: int, outputs: int) -> None:
    if latent > outputs:
        raise ValueError(
            f"there is no manifold of {latent} latent dimensions in {outputs} "
            "output dimensions; make the latent dimension smaller than the output's"
        )


def mixed_derivatives(
    decode: Decoder, z: Array, u: Array, v: Array, w: Array | None = None
) -> tuple[Array, Array, Array]:
    """J u, J v and f''[u, v] + J w: the derivatives of f(z + s u + t v + s t w), in one pass."""
    u, v = typed_like(u, z), typed_like(v, z)

    def along(z: Array, u: Array = u) -> tuple[Array, Array]:
        return jax.jvp(decode, (z,), (u,))

    moved = ((z,), (v,)) if w is None else ((z, u), (v, typed_like(w, z)))
    (_, along_u), (along_v, mixed) = jax.jvp(along, *moved)
    return along_u, along_v, mixed


def second_derivative(decode: Decoder, z: Array, u: Array, v: Array) -> Array:
    """f''[u, v]."""
    u, v = typed_like(u, z), typed_like(v, z)
    return jax.jvp(lambda z: jax.jvp(decode, (z,), (u,))[1], (z,), (v,))[1]


def pulled_back(
    decode: Decoder, force: Callable[[Array], Array], z: Float[Array, " m"]
) -> tuple[Array, Array, Array, Array]:
    """f(z), Jᵀ, and the gradient and Hessian in z of a function whose gradient in f is `force`."""

    def with_gradient(z: Array) -> tuple[Array, Array]:
        point, pull = jax.vjp(decode, z)
        return point, pull(force(point).astype(point.dtype))[0]

    def along(axis: Array) -> tuple:
        return jax.jvp(with_gradient, (z,), (typed_like(axis, z),))

    axes = jnp.eye(z.size, dtype=z.dtype)
    (point, gradient), (frame, hessian) = jax.vmap(along, out_axes=(None, 0))(axes)
    return point, frame, gradient, hessian


class Chart(NamedTuple):
    """The user's decoder and latents in the form that the maths takes.

    Attributes:
        decode: maps a vector of m real numbers, and any context, to one of D.
        z: one such vector, or a batch of them as rows.
        restore: gives one vector the shape and structure of the user's latent point.
    """

    decode: Decoder
    z: Array
    restore: Callable[[Array], Any]


def chart_at(decode: Decoder, z: Any) -> Chart:
    """For one latent point."""
    z = _as_arrays(z, batch_axes=0)
    if not sum(leaf.size for leaf in jax.tree.leaves(z)):
        raise ValueError("z must be one latent point, an array or a pytree of them, but is empty")
    return _chart(decode, as_vector(z), z, "use jax.vmap for a batch")


def chart_of_pair(
    decode: Decoder, first: Any, second: Any, names: str
) -> tuple[Decoder, Array, Array, Callable[[Array], Any]]:
    """As `chart_at`, with two vectors and a decoder of one type.

    `names` are those of the user's arguments.
    """
    (flat, x, restore), (_, y, restore_y) = chart_at(decode, first), chart_at(decode, second)
    forms = [jax.tree.map(_form, each) for each in (restore(x), restore_y(y))]
    if forms[0] != forms[1]:
        raise ValueError(f"{names} must have one shape, not {forms[0]} and {forms[1]}")
    dtype = jnp.result_type(x, y, jax.eval_shape(flat, x))
    return lambda z: flat(z).astype(dtype), x.astype(dtype), y.astype(dtype), restore


def chart_over(decode: Decoder, zs: Any) -> Chart:
    """For a batch of latent points, which every leaf holds along its first axis."""
    zs = _as_arrays(zs, batch_axes=1)
    leaves = jax.tree.leaves(zs)
    lengths = {leaf.shape[:1] for leaf in leaves}
    if len(lengths) != 1 or () in lengths or not sum(leaf.size for leaf in leaves):
        raise ValueError(
            "zs must hold latent points as rows: an array of shape (batch, ...), or a pytree of "
            f"such arrays, not {jax.tree.map(jnp.shape, zs)}"
        )
    first = leaves[0]
    with on_mesh_of(first):
        rows = jax.vmap(as_vector)(jax.tree.map(lambda leaf: rows_like(leaf, first), zs))
    advice = "zs must hold latent points as rows, such as (batch, m)"
    return _chart(decode, rows, like_one_row(zs), advice)


def flat_encoder(encode: Decoder, decode: Decoder, chart: Chart, context: Any) -> Decoder:
    """The way back for `chart_over(decode, ...)`. It passes a context on, if `encode` needs one."""
    row = () if context is None else (jax.tree.map(lambda leaf: leaf[0], context),)
    z = like_one_row(chart.z)
    sample = jax.eval_shape(lambda z, *row: decode(chart.restore(z), *row), z, *row)
    restore = restorer(sample)

    def of_vector(vector: Array, *row: Any) -> Array:
        point = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), restore(vector), sample)
        try:
            code = of_one(encode, "encode")(point)
        except TypeError:
            if not row:
                raise
            code = of_one(encode, "encode")(point, *row)
        if (flat := as_vector(code)).shape != z.shape:
            raise ValueError(
                f"encode must give one latent point of {z.size} numbers, such as a posterior's "
                f"mean, not {jax.tree.map(jnp.shape, code)}"
            )
        return flat.astype(z.dtype)

    return of_vector


def _chart(decode: Decoder, z: Array, point: Any, advice: str) -> Chart:
    restore = restorer(point)

    def of_vector(vector: Array, *context: Any) -> Any:
        try:
            return of_one(decode, "decode")(restore(vector), *context)
        except (IndexError, TypeError, ValueError) as error:
            shapes = jax.tree.map(jnp.shape, point)
            error.add_note(f"decode was given one latent point of shape {shapes}; {advice}")
            raise

    return Chart(flattened(of_vector), z, restore)


def _form(leaf: Array) -> str:
    return f"complex {leaf.shape}" if jnp.iscomplexobj(leaf) else str(leaf.shape)


def _as_arrays(latents: Any, batch_axes: int) -> Any:
    """Sequences of plain numbers are arrays, and so is a list of coordinates or of plain rows."""

    def is_one_array(node: Any) -> bool:
        if type(node) not in (list, tuple) or any(isinstance(item, dict) for item in node):
            return False
        leaves = jax.tree.leaves(node)
        if all(np.isscalar(leaf) for leaf in leaves):
            return True
        return isinstance(node, list) and all(np.ndim(leaf) <= batch_axes for leaf in leaves)

    return jax.tree.map(jnp.asarray, latents, is_leaf=is_one_array)
