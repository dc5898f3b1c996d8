"""The minimum-curvature penalty, and the latent points at which it is taken."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from mcae_jax.arrays.devices import replicated, share_out
from mcae_jax.geometry.derivatives import Decoder, chart_over, context_rows, flat_encoder
from mcae_jax.geometry.estimate import ITERATIONS, SPREAD_PAIRS, Estimator, Inverse, Method

MIXUP_ETA = 0.2


class Pairs(NamedTuple):
    first: Int[Array, " points"]
    second: Int[Array, " points"]
    share: Float[Array, "points 1"]

    @property
    def nearer(self) -> Int[Array, " points"]:
        return jnp.where(self.share[:, 0] >= 0.5, self.first, self.second)

    def mix(self, rows: Float[Array, "batch m"]) -> Float[Array, "points m"]:
        rows = replicated(rows)
        firsts = rows if len(self.first) == len(rows) else rows[self.first]
        return self.share * firsts + (1 - self.share) * rows[self.second]


def count_points(rows: int, points: int | None) -> int:
    if points is not None and points < 1:
        raise ValueError(f"points must be at least 1, or None for the whole batch, not {points}")
    return min(points or rows, rows)


def draw_pairs(zs: Float[Array, "batch m"], key: Array, eta: float, points: int | None) -> Pairs:
    """For δ z₁ + (1 − δ) z₂ with δ uniform on [−η, 1 + η].

    Each z₁ comes from its own stretch of the batch, and z₂ from all of it. On average that is the
    paper's pairing with a permutation, but it takes one draw and no sort.
    """
    rows, count = len(zs), count_points(len(zs), points)
    own, other, share = jax.random.uniform(key, (3, count), zs.dtype)
    first = jnp.arange(rows) if count == rows else _below(rows, (np.arange(count) + own) / count)
    return Pairs(first, _below(rows, other), (1 + 2 * eta) * share[:, None] - eta)


def distinct_pairs(rows: int, key: Array, count: int) -> Int[Array, "count 2"]:
    """The numbers of two different rows, unless there is only one."""
    own, other = jax.random.uniform(key, (2, count))
    first = _below(rows, (np.arange(count) + own) / count)
    return jnp.stack([first, (first + 1 + _below(rows - 1, other)) % rows], axis=1)


def _below(count: int, shares: Array) -> Array:
    return jnp.minimum((count * shares).astype(int), count - 1)


def curvature_loss(
    decode: Decoder,
    zs: Any,
    key: Array,
    *,
    encode: Decoder | None = None,
    context: Any = None,
    weights: ArrayLike | None = None,
    points: int | None = None,
    eta: float = MIXUP_ETA,
    scale: ArrayLike | None = None,
    method: Method = "fast",
    inverse: Inverse = "direct",
    iterations: int = ITERATIONS,
) -> Float[Array, ""]:
    """The mean estimated curvature over mix-up points: C in the MCAE paper's Eq. 6.

    A mix-up point is a random point on the line through two of `zs`. Gradients reach the decoder's
    parameters and, through `zs`, the encoder's.

    Args:
        decode: maps one latent point to an array of any shape, or a pytree of them.
        zs: the encoded batch: an array of shape (batch, ...), or a pytree of them.
        key: the source of the pairs, the mixing and the probes. Use a new one at every step.
        encode: maps one output of `decode` back to its latent point, such as a posterior's mean.
            Its Jacobian then stands in for the inverse of the decoder's, at a cost that does not
            grow with the latent dimension. The result is a loss to train with, not a measurement.
        context: what else the decoder takes, such as labels: a pytree of arrays with a row for each
            of `zs`. The call is then `decode(z, row)`, with the row of a point's nearer end.
            `encode` gets the row too, if it needs a second argument.
        weights: a local α for each row, shape (batch,). A mix-up point's weight lies between those
            of its two ends, and is the nearer one's beyond them.
        points: the most mix-up points to use; by default one per row. The expected value stays the
            same, and the cost falls in proportion.
        eta: how far beyond the two ends of a pair a mix-up point may lie.
        scale: the step of finite differences, as a length in the decoder's output. 0 asks for exact
            derivatives, which a smooth decoder gets by default. For one that has kinks, as with
            ReLU, or only reverse mode, the default is a quarter of the decoded batch's standard
            deviation along one direction.
        method: as in `estimate_curvature`.
        inverse: as in `estimate_curvature`.
        iterations: as in `estimate_curvature`.

    Examples:
        >>> circle = lambda z: 2 * jnp.concatenate([jnp.cos(z), jnp.sin(z)])
        >>> compiled = jax.jit(curvature_loss, static_argnums=0)
        >>> round(float(compiled(circle, jnp.array([[0.0], [1.0]]), jax.random.key(0))), 4)
        0.5
    """
    chart = chart_over(decode, zs)
    context = context_rows(context, len(chart.z))
    back = None if encode is None else flat_encoder(encode, decode, chart, context)
    estimator, (decode, zs, _) = Estimator(method, inverse, iterations, scale, back), chart
    if weights is not None and (shape := jnp.asarray(weights).shape) != zs.shape[:1]:
        raise ValueError(f"weights must have shape ({len(zs)},), one per row, not {shape}")
    count = count_points(len(zs), points)
    keys = jax.random.split(key, count + 3)  # Each split would be two more kernels on a GPU.
    probe_keys, (mixup_key, spread_key, step_key) = keys[:count], keys[count:]
    pairs = draw_pairs(zs, mixup_key, eta, points)

    def context_at(ids: Array) -> Any:
        return jax.tree.map(lambda leaf: leaf[ids], context)

    ends = distinct_pairs(len(zs), spread_key, SPREAD_PAIRS)
    estimate = estimator.prepared(
        decode, replicated(zs)[ends], context_at(ends[:, 0]), step_key, count
    )
    drawn = pairs.mix(zs), context_at(pairs.nearer), probe_keys
    curvatures = replicated(jax.vmap(estimate)(*share_out(drawn, zs)))[:count]
    if weights is None:
        return curvatures.mean()
    # Extrapolating could make a weight negative, and so reward bending.
    between = pairs._replace(share=pairs.share.clip(0, 1))
    return jnp.mean(between.mix(jnp.asarray(weights)[:, None])[:, 0] * curvatures)
