"""A weight for curvature beside a loss of the user's own."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.core.maths.vectors import at_least_float32, real_parts

# Chosen on the validation rows of five tasks by benchmarks/own_loss.py.
STRENGTH = 4.0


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
