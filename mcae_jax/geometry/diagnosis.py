"""Why the curvature penalty would be idle or wrong for a decoder."""

import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from mcae_jax.core.maths.sharding import normal_like, replicated
from mcae_jax.geometry.derivatives import Decoder, context_rows, given
from mcae_jax.geometry.idle import find_idle
from mcae_jax.geometry.latents import chart_over
from mcae_jax.geometry.training_mode import INFERENCE_MODES, layer_in_training_mode

POINTS_CHECKED = 16
MOST_UNITS_NAMED = 32


def check_decoder(decode: Decoder, zs: Any, *, context: Any = None) -> list[str]:
    """The reasons why the curvature penalty would be idle or wrong; empty if there are none.

    Call it once, outside `jit`, with some encoded rows. `zs` and `context` are as in
    `curvature_loss`. Each reason is also issued as a warning.

    Call it again after some training, since a variational autoencoder's units fall idle only then.
    It reports latent directions that hardly move the output, as `extrinsic_curvature` defines
    them, if they distort the penalty at most points, and gives its value with and without them.
    It checks at most 16 of `zs`.

    Examples:
        >>> import jax.numpy as jnp
        >>> check_decoder(lambda z: jnp.append(z, jnp.sin(z)), jnp.array([[-1.0], [1.0]]))
        []
    """
    problems = find_problems(decode, zs, context) or _report_idle(decode, zs, context)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return problems


def find_problems(decode: Decoder, zs: Any, context: Any = None) -> list[str]:
    """Those that training does not change."""
    decode, zs, context = _some_points(decode, zs, context)
    first = given(decode, jax.tree.map(lambda leaf: leaf[0], context))
    if layer := layer_in_training_mode(first, zs[0]):
        return [
            f"The decoder runs {layer} in training mode, which makes no function of one point. "
            f"Give the penalty a decoder with {INFERENCE_MODES[layer]}, or in NNX one after eval()."
        ]
    latent, ambient = zs.shape[1], jax.eval_shape(first, zs[0]).size
    if latent >= ambient:
        outcome = "zero" if latent == ambient else "undefined"
        return [
            f"The latent dimension ({latent}) is not below the output dimension ({ambient}), "
            f"so curvature is {outcome}. Use a smaller latent dimension."
        ]

    @jax.jit
    def random_slopes(zs: Array, context: Any) -> Array:
        """Jᵀ times a random vector, which any decoder can give at any size."""
        decode_rows = jax.vmap(lambda z, row: given(decode, row)(z))
        points, pull = jax.vjp(lambda zs: decode_rows(zs, context), zs)
        return pull(normal_like(jax.random.key(0), points))[0]

    slopes = np.asarray(random_slopes(zs, context))
    if not np.isfinite(slopes).all():
        return ["The decoder's derivatives are not finite at these latent points."]
    if not slopes.any():
        return [
            "The decoder's output does not change with the latent point, so the penalty does "
            "nothing. A normalisation over the batch, such as BatchNorm in training mode, does "
            "this to a single point, and so do saturated units."
        ]
    return []


def _report_idle(decode: Decoder, zs: Any, context: Any) -> list[str]:
    decode, zs, context = _some_points(decode, zs, context)
    if not (idle := find_idle(decode, zs, context)):
        return []
    count = idle.directions
    units = f" (chiefly units {idle.units})" if 0 < len(idle.units) <= MOST_UNITS_NAMED else ""
    return [
        f"{count} of the {zs.shape[1]} latent directions {'are' if count > 1 else 'is'} "
        f"idle{units}, and hardly {'move' if count > 1 else 'moves'} the output. The penalty "
        f"reads about {_rounded(idle.penalty)} with idle directions and {_rounded(idle.curvature)} "
        "without them, so it does not measure the manifold's curvature. Use a latent dimension of "
        f"{zs.shape[1] - count}, or hold idle units fixed in the penalty's decoder, as in "
        "lambda z: decode(jnp.where(is_active, z, zs.mean(axis=0)))."
    ]


def _some_points(decode: Decoder, zs: Any, context: Any) -> tuple[Decoder, Array, Any]:
    decode, zs, _ = chart_over(decode, zs)
    stride = -(-len(zs) // POINTS_CHECKED)
    zs, context = jax.tree.map(
        lambda x: x[::stride], (replicated(zs), context_rows(context, len(zs)))
    )
    return decode, zs, context


def _rounded(estimate: float) -> str:
    return f"{float(f'{estimate:.2g}'):,g}"
