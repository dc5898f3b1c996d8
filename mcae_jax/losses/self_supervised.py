"""The error against clean rows, from noisy rows and their noise level alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.objective import reconstruction_loss
from mcae_jax.core.maths.sharding import normal_like, signs_like, varying_with
from mcae_jax.core.maths.sums import guarded_sum
from mcae_jax.core.maths.vectors import drawn_by_parts
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.losses.denoising import Encoder, real_noise, sample_batch


def recorruption_loss(
    encode: Encoder,
    decode: Decoder,
    rows: ArrayLike,
    key: Array,
    *,
    noise: ArrayLike,
    strength: float = 1.0,
) -> Float[Array, ""]:
    """A whole loss that aims at the clean rows without seeing them (Pang et al. 2021).

    With fresh noise e, the network is fed x + a e and aims at x − e / a. The two noises are
    independent, so on average that is aiming at the clean row, even without a bottleneck. The mean
    is the error on rows with √(1 + a²) times the noise, plus a constant. −e is used too, which
    steadies the gradient.

    Args:
        encode, decode: each takes one sample, and the latent between them is any array or pytree.
        rows: the noisy batch.
        key: the source of e. Use a new one at every step.
        noise: the deviation of the rows' Gaussian noise: one number, or one per value of a sample.
            For complex rows it is that of each part.
        strength: a. A smaller one has less bias, and a gradient that scatters more.

    >>> same, rows = lambda x: x, jnp.ones((4, 3))
    >>> float(recorruption_loss(same, same, rows, jax.random.key(0), noise=0))
    0.0
    """
    rows = sample_batch(rows)
    fresh = noise_levels(noise, rows) * drawn_by_parts(normal_like, key, rows)
    denoise = jax.vmap(lambda x: decode(encode(x)))
    up, down = (
        reconstruction_loss(denoise(rows + strength * e), rows - e / strength)
        for e in (fresh, -fresh)
    )
    return (up + down) / 2


def stein_risk(
    denoise: Callable[[Array], Array], rows: ArrayLike, key: Array, *, noise: ArrayLike
) -> Float[Array, ""]:
    """Stein's unbiased estimate of `reconstruction_loss` against the clean rows.

    It is a validation score: the rows must be ones that `denoise` did not learn from. Compare
    scores with one key; they can be negative. Too high a `noise` favours the denoiser that follows
    its input less, but shifts alike the scores of projections of equal dimension.

    Args:
        denoise: maps one noisy sample to its estimate, without a jump.
        rows, noise: as in `recorruption_loss`.
        key: the source of one probe per row.

    >>> float(stein_risk(lambda x: x, jnp.ones((4, 3)), jax.random.key(0), noise=2))
    12.0
    """
    rows = varying_with(sample_batch(rows), key)
    probes = noise_levels(noise, rows) * drawn_by_parts(signs_like, key, rows)
    estimates, changes = jax.jvp(jax.vmap(denoise), (rows,), (probes,))
    misfit = reconstruction_loss(estimates, rows)
    return misfit + guarded_sum(jnp.real(probes.conj() * (2 * changes - probes))) / len(rows)


def noise_levels(noise: ArrayLike, rows: Array) -> Array:
    """In the shape of a batch of one."""
    levels, shape = real_noise(noise).astype(rows.real.dtype), rows.shape[1:]
    if levels.shape not in ((), shape):
        raise ValueError(f"noise must be one number or have shape {shape}, not {levels.shape}")
    return jnp.broadcast_to(levels, (1, *shape))
