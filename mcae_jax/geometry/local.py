"""The manifold to second order at one point: its tangents, and how it bends away from them."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from mcae_jax.core.maths.platforms import by_platform
from mcae_jax.core.maths.sharding import on_mesh_of
from mcae_jax.core.maths.vectors import as_vector, restorer
from mcae_jax.geometry.derivatives import Decoder, tangents
from mcae_jax.geometry.exact import COLLAPSED, second_fundamental_form
from mcae_jax.geometry.frames import frame_of
from mcae_jax.geometry.latents import chart_at
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.smoothness import Dependence, traits_of

# Curvatures that differ by under this share of the largest leave their directions undecided.
TIED = 1e-4


class LocalGeometry(NamedTuple):
    """The result of `local_geometry`. Each vector is shaped as the decoder's output, or as `z`.

    There is a tangent for each of the m latent numbers. Where the manifold has fewer dimensions,
    as behind a normalised code or idle units, the last tangents and all their entries are zero.

    Attributes:
        point: the decoded point.
        tangents: orthonormal tangents, along a first axis of m.
        directions: the latent vectors that the decoder's Jacobian takes to them.
        second_fundamental_form: the normal part of the second derivative along each pair of
            `directions`, along two first axes of m.
        mean_curvature: the trace of that form over the manifold's dimension. On a sphere of radius
            r it points to the centre, and is 1 / r long.
    """

    point: Any
    tangents: Any
    directions: Any
    second_fundamental_form: Any
    mean_curvature: Any

    def principal_curvatures(self, normal: Any) -> tuple[Float[Array, " m"], Any]:
        """The curvatures towards a normal, largest first, and their latent directions as rows.

        A curvature is positive where the manifold bends towards `normal`. Only the direction of its
        normal part counts, so `mean_curvature` or a row less `point` will do, and a tangent
        gives NaN. The directions have
        unit length on the manifold. Entries beyond the manifold's dimension are zero.
        """
        point = jax.tree.map(jnp.shape, self.point)
        normal = jnp.asarray(normal) if isinstance(self.point, Array) else normal
        if (given := jax.tree.map(jnp.shape, normal)) != point:
            raise ValueError(f"normal must be shaped as the point, {point}, not {given}")
        if jax.tree.map(lambda leaf: leaf.shape[1:], self.tangents) != point:
            raise ValueError("this is the geometry of a batch; call the method inside jax.vmap")
        normal = jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), normal, self.point)
        rows = jax.vmap(as_vector)
        with on_mesh_of(normal := as_vector(normal)):
            form = jax.vmap(rows)(self.second_fundamental_form)
            values, directions = _principal(
                rows(self.tangents), rows(self.directions), form, normal
            )
            like = jax.tree.map(lambda leaf: leaf[0], self.directions)
            return values, jax.vmap(restorer(like))(directions)


def local_geometry(decode: Decoder, z: Any) -> LocalGeometry:
    """The point, its tangents and the second fundamental form, at one latent point.

    It takes m² exact second derivatives, so it needs a smooth decoder. Idle units are held fixed,
    as in `extrinsic_curvature`, which is twice the form's squared norm.

    Examples:
        >>> cylinder = lambda z: jnp.array([2 * jnp.cos(z[0]), 2 * jnp.sin(z[0]), z[1]])
        >>> local = local_geometry(cylinder, jnp.zeros(2))
        >>> values, directions = local.principal_curvatures(local.mean_curvature)
        >>> values.round(4).tolist(), abs(directions).round(4).tolist()
        ([0.5, 0.0], [[0.5, 0.0], [0.0, 1.0]])
    """
    flat, z, restore = chart_at(decode, z)
    if traits_of(flat, z).dependence > Dependence.SMOOTH:
        message = "decode may have kinks, as ReLU does; the curvatures leave out their bends"
        warnings.warn(message, stacklevel=2)
    point, basis, directions, form, mean = _local(flat, z)
    shaped = restorer(jax.eval_shape(lambda z: decode(restore(z)), z))
    with on_mesh_of(z):
        return LocalGeometry(
            shaped(point),
            jax.vmap(shaped)(basis),
            jax.vmap(restore)(directions),
            jax.vmap(jax.vmap(shaped))(form),
            shaped(mean),
        )


@reused
def _local(flat: Decoder, z: Array) -> tuple[Any, ...]:
    with jax.default_matmul_precision("highest"), on_mesh_of(z):
        rows = tangents(flat, z)
        form = second_fundamental_form(flat, z, rows, is_whole=True)
        # Any move that leaves the output alone could be added to a direction, so take them out.
        left = rows - rows @ form.basis.T @ form.basis
        moves = jnp.eye(z.size, dtype=rows.dtype) - rows @ form.basis.T @ form.directions
        is_null = jnp.sum(left**2, axis=1) <= COLLAPSED**2 * jnp.sum(rows**2, axis=1).max()
        null = frame_of(jnp.where(is_null[:, None], moves, 0), 0.5).basis
        directions = form.directions - form.directions @ null.T @ null
        dimension = form.basis.any(axis=1).sum().clip(1)
        return flat(z), form.basis, directions, form.entries, form.trace / dimension


@jax.jit
def _principal(basis: Array, directions: Array, form: Array, normal: Array) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        whole, normal = normal @ normal, normal - basis @ normal @ basis
        square = jnp.where(normal @ normal < TIED**2 * whole, jnp.nan, normal @ normal)
        shape = form @ normal * jax.lax.rsqrt(jnp.where(square == 0, 1, square))
        values, axes = _eigenvectors((shape + shape.T) / 2, basis.any(axis=1))
        return values, axes.T @ directions


def _eigenvectors(matrix: Array, used: Bool[Array, " m"]) -> tuple[Array, Array]:
    """Falling, with the unused axes last. Unlike `eigh`'s, their derivatives are finite at ties."""
    fixed = jax.lax.stop_gradient(matrix)
    size = jnp.abs(fixed).sum()
    shifted = jnp.diag(jnp.where(used, 0, 2 * size + (size == 0))) - fixed
    # One at a time on a CPU, for the reason that `whitener` gives.
    one_by_one = jax.custom_batching.sequential_vmap(lambda one: jnp.linalg.eigh(one))
    values, axes = by_platform(shifted, cpu=one_by_one, accelerator=jnp.linalg.eigh)
    turned, gaps = axes.T @ matrix @ axes, values[:, None] - values[None]
    change = turned - jax.lax.stop_gradient(turned)
    mixing = change / jnp.where(jnp.abs(gaps) > TIED * size, gaps, jnp.inf)
    return jnp.diagonal(turned), axes + axes @ mixing
