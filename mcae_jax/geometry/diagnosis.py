"""Why the curvature penalty would be idle or wrong for a decoder."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mcae_jax.core.maths.precision import full_precision_by_default
from mcae_jax.core.maths.sharding import replicated
from mcae_jax.geometry.batch_norm import uses_batch_statistics
from mcae_jax.geometry.derivatives import (
    Decoder,
    context_rows,
    flattened,
    given,
    latent_batch,
    mixed_derivatives,
    tangents,
)

POINTS_CHECKED = 16
PATHS_CHECKED = 4
PATH_SAMPLES = 256
# From here on the estimators' ridge biases them by several per cent.
CONDITION_LIMIT = 300
# Quadrature error stays far below this share for smooth activations.
UNSEEN_BENDING_LIMIT = 0.2


def check_decoder(decode: Decoder, zs: ArrayLike, *, context: Any = None) -> list[str]:
    """The reasons why the curvature penalty would be idle or wrong; empty if there are none.

    Call it once, outside `jit`, with some encoded rows `zs` of shape (batch, m). Each reason
    is also issued as a warning. `context` is as in `curvature_loss`.

    >>> check_decoder(lambda z: jnp.append(z, jnp.sin(z)), jnp.array([[-1.0], [1.0]]))
    []
    """
    problems = find_problems(decode, zs, context)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return problems


def find_problems(decode: Decoder, zs: ArrayLike, context: Any = None) -> list[str]:
    decode, zs = flattened(decode), replicated(latent_batch(zs))
    stride = -(-len(zs) // POINTS_CHECKED)
    zs, context = jax.tree.map(lambda x: x[::stride], (zs, context_rows(context, len(zs))))
    first = given(decode, jax.tree.map(lambda leaf: leaf[0], context))
    if uses_batch_statistics(first, zs[0]):
        return [
            "The decoder runs BatchNorm in training mode, which makes no function of one point. "
            "Give the penalty a decoder that uses the running averages (use_running_average=True)."
        ]
    latent, ambient = zs.shape[1], jax.eval_shape(first, zs[0]).size
    if latent >= ambient:
        outcome = "zero" if latent == ambient else "undefined"
        return [
            f"The latent dimension ({latent}) is not below the output dimension ({ambient}), "
            f"so curvature is {outcome}. Use a smaller latent dimension."
        ]
    with full_precision_by_default():
        frame = jax.jit(jax.vmap(lambda z, row: tangents(given(decode, row), z)))
        frames = np.asarray(frame(zs, context), np.float64)
        if not np.isfinite(frames).all():
            return ["The decoder's derivatives are not finite at these latent points."]
        if not frames.any():
            return [
                "The decoder's output does not change with the latent point, so the penalty does "
                "nothing. A normalisation over the batch, such as BatchNorm in training mode, does "
                "this to a single point, and so do saturated units."
            ]
        return _bending_problems(decode, zs, context) + _rank_problems(frames)


def _rank_problems(frames: np.ndarray) -> list[str]:
    stretches = np.linalg.svd(frames, compute_uv=False)
    collapsed = (stretches * CONDITION_LIMIT <= stretches[:, :1]).sum(axis=1)
    if not collapsed.any():
        return []
    return [
        f"Up to {collapsed.max()} of the {frames.shape[1]} latent directions are collapsed at "
        f"{np.count_nonzero(collapsed)} of {len(frames)} points checked, so curvature estimates "
        "are biased and their gradients large. Use a smaller latent dimension or wider layers, "
        "and clip gradients."
    ]


def _bending_problems(decode: Decoder, zs: Array, context: Any) -> list[str]:
    """Compares how the slope changes along paths with the integral of its derivative."""
    starts, spans = zs[:PATHS_CHECKED], (jnp.roll(zs, 1, axis=0) - zs)[:PATHS_CHECKED]
    spans = jnp.where(spans.any(axis=1, keepdims=True), spans, 1)
    times = jnp.linspace(0, 1, PATH_SAMPLES)

    def walk(path: tuple[Array, Array, Any]) -> tuple[Array, Array, Array]:
        start, span, row = path
        slopes, _, bends = jax.vmap(
            lambda t: mixed_derivatives(given(decode, row), start + t * span, span, span, 0 * span)
        )(times)
        actual = slopes[1:] - slopes[:1]
        seen = jnp.cumsum(bends[1:] + bends[:-1], axis=0) / (2 * (PATH_SAMPLES - 1))
        return jnp.abs(bends).max(), jnp.sum((actual - seen) ** 2), jnp.sum(actual**2)

    rows = jax.tree.map(lambda leaf: leaf[:PATHS_CHECKED], context)
    bending, unseen, total = map(np.asarray, jax.lax.map(walk, (starts, spans, rows)))
    advice = "Use a smooth activation, such as ELU, softplus or tanh."
    if not bending.any():
        return [
            "The decoder is linear or piecewise linear, so its second derivatives are zero and "
            f"the penalty does nothing. {advice}"
        ]
    if unseen.sum() > UNSEEN_BENDING_LIMIT**2 * total.sum():
        return [
            "The decoder bends at kinks, as piecewise linear activations such as ReLU make it, "
            f"and the penalty sees only its smooth parts. {advice}"
        ]
    return []
