"""Weights for curvature that need no search, from the rows or from a loss of the user's own."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.arrays.vectors import at_least_float32, for_each_part, real_parts
from mcae_jax.losses.baselines import sample_batch
from mcae_jax.losses.self_supervised import noise_levels

# The axes that hold this share of the signal stand for the manifold's directions.
MAIN_SHARE = 0.9
# Chosen on the validation rows of five tasks by benchmarks/own_loss.py.
STRENGTH = 4.0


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


def alpha_from_losses(
    losses: ArrayLike,
    outputs: Any,
    *,
    dataset_size: ArrayLike,
    latent_dim: int,
    strength: ArrayLike = STRENGTH,
    axis_name: Hashable | None = None,
) -> Float[Array, ""]:
    """A weight α for `losses.mean() + α * curvature_loss(...)`, whatever the loss is.

    α = k d S / (n m), where k is `strength`, d is the mean absolute deviation of the rows' losses,
    S is the total variance of the outputs, n is `dataset_size` and m is `latent_dim`. d stands for
    the error that is left, and unlike the loss itself it ignores a constant. So d / n is of the
    order of what one more degree of freedom gains by overfitting, and m / S is the curvature of a
    bend as large as the data.

    Call it inside the loss, at every step. It has no gradient, and it follows the scale of the loss
    and the unit of the outputs. It is small while a new decoder's outputs still lie close together.

    Args:
        losses: the reconstruction loss of each row of the batch, shape (batch,), such as a negative
            log-likelihood with its normalising terms. Leave out a KL term and other penalties.
        outputs: the decoded batch, as the `decode` that `curvature_loss` gets would give it: an
            array of shape (batch, ...), or a pytree of them.
        dataset_size: the number of different rows that are trained on, in all batches together.
        latent_dim: the number of values in one latent point.
        strength: a factor without units. To tune it, try a quarter and four times the default.
        axis_name: under `pmap` or `shard_map`, the axis over which to pool the batch. Without it,
            each device takes α from its own rows.

    Examples:
        >>> losses, outputs = jnp.array([7.0, 9.0]), jnp.array([[0.0, -5.0], [0.0, 5.0]])
        >>> float(alpha_from_losses(losses, outputs, dataset_size=200, latent_dim=1))
        0.5
    """
    losses = jax.lax.stop_gradient(at_least_float32(losses))
    leaves = [at_least_float32(leaf) for leaf in jax.tree.leaves(jax.lax.stop_gradient(outputs))]
    if losses.ndim != 1:
        raise ValueError(
            f"losses must have shape (batch,), not {losses.shape}; reduce the loss over the values "
            "of each row, but not over the batch"
        )
    if {leaf.shape[:1] for leaf in leaves} != {losses.shape}:
        raise ValueError(
            f"outputs must hold a row for each of the {len(losses)} losses, but has shape "
            f"{jax.tree.map(jnp.shape, outputs)}"
        )
    if len(losses) < 2 and axis_name is None:
        raise ValueError("α needs a batch of two rows or more; under pmap, pass axis_name")
    _check_at_least(1, dataset_size=dataset_size, latent_dim=latent_dim)
    _check_at_least(0, strength=strength)

    def mean(rows: Array) -> Array:
        own = rows.mean(axis=0, keepdims=True)
        return own if axis_name is None else jax.lax.pmean(own, axis_name)

    deviation = mean(jnp.abs(losses - mean(losses))).sum()
    variance = sum(mean((rows - mean(rows)) ** 2).sum() for rows in map(real_parts, leaves))
    return deviation / dataset_size / latent_dim * variance * strength


def _check_at_least(least: int, **values: Any) -> None:
    for name, value in values.items():
        if jnp.ndim(value) or not (isinstance(value, jax.core.Tracer) or float(value) >= least):
            raise ValueError(f"{name} must be one number, {least} or more, not {value}")
