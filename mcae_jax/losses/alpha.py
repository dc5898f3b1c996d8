"""A weight for curvature that needs no search."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.vectors import for_each_part, real_parts
from mcae_jax.losses.denoising import sample_batch
from mcae_jax.losses.self_supervised import noise_levels

# The axes that hold this share of the signal stand for the manifold's directions.
MAIN_SHARE = 0.9


def auto_alpha(rows: ArrayLike, noise: ArrayLike) -> Float[Array, ""]:
    """A weight α for `curvature_loss`, beside `reconstruction_loss` or `recorruption_loss`.

    α = e² N S / n, where n is the number of rows, and N and S are the total variances of their
    noise and their signal. N / n is what one more degree of freedom gains by fitting noise, and 1 /
    S is the curvature of a bend as large as the data. The same bend is sharper along a short axis,
    so e is the ratio of the geometric to the arithmetic mean of the leading principal variances. α
    scales with the rows' units, and is 0 without noise.

    Args:
        rows: all the rows that are trained on, such as `warm_start`'s, without gaps or repeats.
        noise: the standard deviation of their noise, as one number or one per value of a sample.
            For complex rows it is that of the real and of the imaginary part.

    Examples:
        >>> round(float(auto_alpha(jnp.array([[-3.0], [3.0]]), noise=1)), 3)
        4.0
    """
    rows = jax.lax.stop_gradient(sample_batch(rows))
    centred = real_parts(rows - rows.mean(axis=0, keepdims=True)).reshape(len(rows), -1)
    # Along the principal axes, since the noise may have been taken out of some.
    _, lengths, axes = jnp.linalg.svd(centred, full_matrices=False)
    variances = lengths**2 / len(rows)
    levels = for_each_part(noise_levels(noise, rows), rows).ravel() ** 2
    # With fewer rows than noisy columns, each axis holds the noise of several.
    on_axes = axes**2 @ levels * jnp.maximum(jnp.sum(levels > 0) / len(rows), 1)
    noisy = jnp.minimum(variances, on_axes).sum()
    edge = (1 + jnp.sqrt(jnp.sum(levels > 0) / len(rows))) ** 2 * (axes**2 @ levels)
    evenness = _evenness(jnp.where(variances > edge, variances - on_axes, 0).clip(0))
    return evenness**2 * noisy * (variances.sum() - noisy) / len(rows)


def _evenness(signal: Array) -> Array:
    """1 where the main axes are equally long, or where none stands out from the noise."""
    is_main = (jnp.cumsum(signal) - signal < MAIN_SHARE * signal.sum()) & (signal > 0)
    shares = jnp.where(is_main, signal / signal.mean(where=is_main), 1)
    return jnp.exp(jnp.log(shares).sum() / jnp.maximum(is_main.sum(), 1))
