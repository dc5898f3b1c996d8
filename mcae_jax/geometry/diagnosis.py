"""Why the curvature penalty would be idle or wrong for a decoder."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mcae_jax.geometry.derivatives import (
    Decoder,
    flattened,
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


def check_decoder(decode: Decoder, zs: ArrayLike) -> list[str]:
    """The reasons why the curvature penalty would be idle or wrong; empty if there are none.

    Call it once, outside `jit`, with some encoded rows `zs` of shape (batch, m). Each reason
    is also issued as a warning.

    >>> check_decoder(lambda z: jnp.append(z, jnp.sin(z)), jnp.array([[-1.0], [1.0]]))
    []
    """
    problems = find_problems(decode, zs)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return problems


def find_problems(decode: Decoder, zs: ArrayLike) -> list[str]:
    decode, zs = flattened(decode), latent_batch(zs)
    zs = zs[:: -(-len(zs) // POINTS_CHECKED)]
    latent, ambient = zs.shape[1], jax.eval_shape(decode, zs[0]).size
    if latent >= ambient:
        outcome = "zero" if latent == ambient else "undefined"
        return [
            f"The latent dimension ({latent}) is not below the output dimension ({ambient}), "
            f"so curvature is {outcome}. Use a smaller latent dimension."
        ]
    frames = np.asarray(jax.jit(jax.vmap(partial(tangents, decode)))(zs), np.float64)
    if not np.isfinite(frames).all():
        return ["The decoder's derivatives are not finite at these latent points."]
    return _bending_problems(decode, zs) + _rank_problems(frames)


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


def _bending_problems(decode: Decoder, zs: Array) -> list[str]:
    """Compares how the slope changes along paths with the integral of its derivative."""
    starts, spans = zs[:PATHS_CHECKED], (jnp.roll(zs, 1, axis=0) - zs)[:PATHS_CHECKED]
    spans = jnp.where(spans.any(axis=1, keepdims=True), spans, 1)
    times = jnp.linspace(0, 1, PATH_SAMPLES)

    def walk(path: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        start, span = path
        slopes, _, bends = jax.vmap(
            lambda t: mixed_derivatives(decode, start + t * span, span, span, 0 * span)
        )(times)
        actual = slopes[1:] - slopes[:1]
        seen = jnp.cumsum(bends[1:] + bends[:-1], axis=0) / (2 * (PATH_SAMPLES - 1))
        return jnp.abs(bends).max(), jnp.sum((actual - seen) ** 2), jnp.sum(actual**2)

    bending, unseen, total = map(np.asarray, jax.lax.map(walk, (starts, spans)))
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
