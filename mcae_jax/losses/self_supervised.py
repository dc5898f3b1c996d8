"""The error against clean rows, from noisy rows and their noise level alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.arrays.devices import normal_like, signs_like, varying_with
from mcae_jax.arrays.vectors import drawn_by_parts
from mcae_jax.geometry.derivatives import Decoder, of_one
from mcae_jax.losses.baselines import Encoder, checked_pair, real_noise, sample_batch
from mcae_jax.losses.terms import reconstruction_loss


def recorruption_loss(
    encode: Encoder,
    decode: Decoder,
    rows: ArrayLike,
    key: Array,
    *,
    noise: ArrayLike,
    strength: float = 1.0,
) -> Float[Array, ""]:
    """The squared error against the clean rows, from noisy ones alone (Pang et al. 2021).

    For a noisy row x and fresh noise e of the same level, the input is x + a e and the target is x
    − e / a, where a is `strength`. The noises of input and target are then independent, so the
    expected loss is, up to a constant, the error against the clean row for inputs with √(1 + a²)
    times the noise. It is a whole loss, and needs no bottleneck. The antithetic draw −e is used
    too, to reduce the gradient's variance.

    Args:
        encode: maps one sample to its latent point, which is any array or pytree.
        decode: maps that back to a sample.
        rows: the noisy batch.
        key: the source of e. Use a new one at every step.
        noise: the standard deviation of the rows' Gaussian noise, as one number or one per value of
            a sample. For complex rows it is that of the real and of the imaginary part.
        strength: a smaller value gives less bias, and a gradient of higher variance.

    Examples:
        >>> same, rows = lambda x: x, jnp.ones((4, 3))
        >>> float(recorruption_loss(same, same, rows, jax.random.key(0), noise=0))
        0.0
    """
    rows, (encode, decode) = sample_batch(rows), checked_pair(encode, decode)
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
    """Stein's unbiased estimate of `reconstruction_loss` against the clean rows (SURE).

    It is the mean over the rows x of ‖d(x) − x‖² + Σ_i σ_i² (2 ∂d_i/∂x_i − 1), where d is `denoise`
    and σ is `noise`. One random probe per row estimates the sum.

    Use it as a validation score, on rows that `denoise` did not learn from. Scores can be negative,
    and should be compared under one key. Too high a `noise` favours the denoiser that follows its
    input less, but shifts alike the scores of projections of equal dimension.

    Args:
        denoise: maps one noisy sample to its estimate. It must be continuous.
        rows: the noisy held-out rows.
        key: the source of the probes.
        noise: as in `recorruption_loss`.

    Examples:
        >>> float(stein_risk(lambda x: x, jnp.ones((4, 3)), jax.random.key(0), noise=2))
        12.0
    """
    rows = varying_with(sample_batch(rows), key)
    probes = noise_levels(noise, rows) * drawn_by_parts(signs_like, key, rows)
    estimates, changes = jax.jvp(jax.vmap(of_one(denoise, "denoise")), (rows,), (probes,))
    misfit = reconstruction_loss(estimates, rows)
    return misfit + jnp.sum(jnp.real(probes.conj() * (2 * changes - probes))) / len(rows)


def noise_levels(noise: ArrayLike, rows: Array) -> Array:
    """In the shape of a batch of one."""
    levels, shape = real_noise(noise).astype(rows.real.dtype), rows.shape[1:]
    if levels.shape not in ((), shape):
        raise ValueError(f"noise must be one number or have shape {shape}, not {levels.shape}")
    return jnp.broadcast_to(levels, (1, *shape))
