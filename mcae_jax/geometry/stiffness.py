"""A stiffness K on the latent directions that a decoder hardly uses, such as a VAE's idle units.

Without it a search would go any distance along such a direction for a small gain.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.tangents import MOST_DENSE_DIMENSIONS, WEAK
from mcae_jax.solvers.metric import invert, ridge

# As shares of the typical singular value of J. A direction is idle below IDLE. In a decoder that
# has such directions, those up to WEAK are idle ones too, and otherwise those of a stretched chart.
IDLE, STIFFNESS = WEAK / 2, 1 / 2
# A decoded move that is this share of the others' shows that weak directions are in use.
IN_USE = 1 / 4
# Each round of 3W² − 2W³ moves W's eigenvalues towards 0 or 1.
SHARPENINGS = 8
# The random probes that give the diagonal of a large G.
PROBES = 16

Blocks = Float[Array, "blocks size size"]


class Stiffness(NamedTuple):
    """Both matrices are block diagonal, with one block or with one for each coordinate.

    Attributes:
        matrix: K, which makes an offset d cost dᵀ K d / 2. It is zero on the used directions.
        metric: the mean of G.
    """

    matrix: Blocks
    metric: Blocks

    def energy(self, offsets: Float[Array, "... m"]) -> Float[Array, ""]:
        return jnp.vdot(offsets, times(self.matrix, offsets)) / 2

    def root(self) -> Float[Array, "m m"]:
        """√K, for a K without a `spread`, which is a multiple of a projection."""
        trace = jnp.trace(self.matrix, axis1=1, axis2=2).sum()
        shares = self.matrix / jnp.where(trace > 0, trace, 1)
        squares, size = jnp.sum(shares**2), shares[:, 0].size
        scale = jnp.sqrt(jnp.where(squares > 0, trace, 1) / jnp.where(squares > 0, squares, 1))
        return times(scale * shares, jnp.eye(size, dtype=shares.dtype))

    def preconditioner(self) -> Callable[[Array], Array]:
        """The product with (G + K)⁻¹."""
        blocks = jax.lax.stop_gradient(self.metric + self.matrix)
        lengths = jnp.diagonal(blocks, axis1=1, axis2=2)
        unit = jax.lax.rsqrt(jnp.where(lengths > 0, lengths, 1))
        units = unit[:, :, None] * unit[:, None]
        inverse = units * jax.vmap(lambda block: invert(block + ridge(block), None))(blocks * units)
        return lambda vectors: times(inverse, vectors)


def times(blocks: Blocks, vectors: Float[Array, "... m"]) -> Float[Array, "... m"]:
    parts = vectors.reshape(-1, *blocks.shape[:2])
    return jnp.einsum("bij,nbj->nbi", blocks, parts).reshape(vectors.shape)


def metric_blocks(decode: Decoder, z: Float[Array, " m"]) -> Blocks:
    """G, or for a large m an estimate of its diagonal. The same probes serve every call."""
    if z.size <= MOST_DENSE_DIMENSIONS:
        frame = jax.jacfwd(decode)(z)
        return (frame.T @ frame)[None]
    point, pull = jax.vjp(decode, z)
    probes = jax.random.rademacher(jax.random.key(0), (PROBES, point.size), point.dtype)
    return jnp.mean(jax.vmap(pull)(probes)[0] ** 2, axis=0)[:, None, None]


@jax.jit
def stiffness_for(
    metrics: Float[Array, "points blocks size size"],
    spread: Array | None,
    move: Float[Array, "... m"] | None = None,
) -> Stiffness:
    """For the directions that are idle at all the points, in units of the codes' `spread`.

    There are none if they carry a good part of `move`, a latent move that was asked for.
    """
    metrics = jnp.where(jnp.isfinite(metrics), metrics, 0)
    count, size = metrics.shape[1:3]
    unit = jnp.ones_like(metrics[0, :, 0]) if spread is None else spread.reshape(count, size)
    units = unit[:, :, None] * unit[:, None]
    shapes, scales = jax.vmap(lambda metric: _normalised(metric * units))(metrics)
    shape = _normalised(shapes.mean(axis=0))[0]
    idle, weak = jax.vmap(below, (None, 0))(shape, jnp.array([IDLE, WEAK], shape.dtype))
    is_held = jnp.trace(idle, axis1=1, axis2=2).sum() > 1 / 2
    if move is not None:
        move = move.reshape(-1, unit.size) / unit.reshape(1, -1)
        part, whole = (jnp.vecdot(each, times(shape, each)) for each in (times(weak, move), move))
        is_held &= jnp.all(part <= IN_USE**2 * whole)
    held = jnp.where(is_held, weak, 0)
    return Stiffness(STIFFNESS**2 * scales.mean() * (held @ held.mT) / units, metrics.mean(axis=0))


def below(metric: Blocks, threshold: Array) -> Blocks:
    """The projection on the directions whose singular value is below τ, with no LAPACK routine.

    W = (I + G / τ²)⁻¹ has its eigenvalues above 1/2 on just those.
    """
    identity = jnp.eye(metric.shape[-1], dtype=metric.dtype)
    soft = jax.vmap(lambda block: invert(identity + block / threshold**2, None))(metric)
    return jax.lax.fori_loop(0, SHARPENINGS, lambda _, w: w @ (3 * w - 2 * w @ w), soft)


def _normalised(metric: Blocks) -> tuple[Blocks, Array]:
    """Over tr G² / tr G, a typical eigenvalue that idle directions do not lower; and that value."""
    trace = jnp.trace(metric, axis1=1, axis2=2).sum()
    shares = metric / jnp.where(trace > 0, trace, 1)
    typical = jnp.where(trace > 0, jnp.sum(shares**2), 1)
    return shares / typical, typical * trace
