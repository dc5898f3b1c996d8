"""The minimum-curvature penalty."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.sharding import replicated, share_out, varying_with
from mcae_jax.geometry.derivatives import Decoder, context_rows, given, latent_batch
from mcae_jax.geometry.estimate import (
    NEWTON_SCHULZ_ITERATIONS,
    Inverse,
    Method,
    estimate_curvature,
)
from mcae_jax.losses.mixup import MIXUP_ETA, draw_pairs


def curvature_loss(
    decode: Decoder,
    zs: ArrayLike,
    key: Array,
    *,
    context: Any = None,
    weights: ArrayLike | None = None,
    points: int | None = None,
    eta: float = MIXUP_ETA,
    method: Method = "fast",
    inverse: Inverse = "direct",
    iterations: int = NEWTON_SCHULZ_ITERATIONS,
) -> Float[Array, ""]:
    """The mean estimated curvature over mix-up points: C in the MCAE paper's Eq. 6.

    Gradients reach the decoder's parameters and, through `zs`, the encoder's.

    Args:
        decode: maps one latent point of shape (m,) to an array of any shape, or a pytree of them.
        zs: the encoded batch, shape (batch, m).
        key: the source of the pairs, the mixing and the probes. Use a new one at every step.
        context: what else the decoder takes, such as labels: a pytree of arrays with a row for each
            of `zs`. The call is then `decode(z, row)`, with the row of a point's nearer end.
        weights: a local α for each row, shape (batch,). A mix-up point's weight lies between those
            of its two ends, and is the nearer one's beyond them.
        points: look at this many random points at most, instead of one per row. The mean stays
            the same and the cost falls in proportion.
        eta: how far beyond the two ends of a pair a mix-up point may lie.
        method, inverse, iterations: as in `estimate_curvature`.

    >>> circle = lambda z: 2 * jnp.concatenate([jnp.cos(z), jnp.sin(z)])
    >>> round(float(curvature_loss(circle, jnp.array([[0.0], [1.0]]), jax.random.key(0))), 4)
    0.5
    """
    mixup_key, probe_key = jax.random.split(key)
    zs = latent_batch(zs)
    if weights is not None and (shape := jnp.asarray(weights).shape) != zs.shape[:1]:
        raise ValueError(f"weights must have shape ({len(zs)},), one per row, not {shape}")
    context = context_rows(context, len(zs))
    pairs = draw_pairs(zs, mixup_key, eta, points)
    count = len(pairs.first)

    def estimate(z: Array, row: Any, key: Array) -> Array:
        return estimate_curvature(
            given(decode, row), z, key, method=method, inverse=inverse, iterations=iterations
        )

    rows = jax.tree.map(lambda leaf: leaf[pairs.nearer], context)
    drawn = share_out(
        (varying_with(pairs.mix(zs), rows), rows, jax.random.split(probe_key, count)), zs
    )
    curvatures = replicated(jax.vmap(estimate)(*drawn))[:count]
    if weights is None:
        return curvatures.mean()
    # Extrapolating could make a weight negative, and so reward bending.
    between = pairs._replace(share=pairs.share.clip(0, 1))
    return jnp.mean(between.mix(jnp.asarray(weights)[:, None])[:, 0] * curvatures)
