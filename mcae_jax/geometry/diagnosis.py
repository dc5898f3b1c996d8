"""Why the curvature penalty would be idle or wrong for a decoder.

The rule is that of `exact.py`. The curvatures that it compares come from the penalty's estimator,
which sees kinks and whose cost is bounded for any latent dimension.
"""

import warnings
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from mcae_jax.arrays.devices import normal_like, on_mesh_of, replicated, signs_like
from mcae_jax.geometry.derivatives import Decoder, chart_over, context_rows, given, tangents
from mcae_jax.geometry.estimate import Estimator
from mcae_jax.geometry.exact import are_idle, ranked_axes, strong_axes
from mcae_jax.geometry.tangents import MOST_DENSE_DIMENSIONS
from mcae_jax.geometry.tracing import INFERENCE_MODES, Dependence, layer_in_training_mode, traits_of

# They give the length of each column of J to about an eighth.
LENGTH_PROBES = 32
# Draws at each point. Dense ones share a Jacobian, while a matrix-free one has solves of its own.
DENSE_DRAWS, MATRIX_FREE_DRAWS = 16, 2
# With kinks, weak axes are also idle if they raise or lower the estimate by this factor.
KINKED_FACTOR = 3
# A change of c below this, over the variance along the strongest axis, does not count.
NEARLY_FLAT = 0.1
POINTS_CHECKED = 16
MOST_UNITS_NAMED = 32


class Idle(NamedTuple):
    """Over the points that were checked.

    Attributes:
        directions: the median number of idle directions.
        units: the places in the flat latent vector of those that are idle at most points.
        penalty: the mean estimate of curvature.
        curvature: the same with the idle directions held fixed.
    """

    directions: int
    units: list[int]
    penalty: float
    curvature: float


def find_idle(decode: Decoder, zs: Float[Array, "points m"], context: Any) -> Idle | None:
    """For a flat decoder. None unless idle directions change the penalty at most of `zs`."""
    with on_mesh_of(zs):
        first = given(decode, jax.tree.map(lambda leaf: leaf[0], context))
        dependence = traits_of(first, zs[0]).dependence
        heights, strongest = jax.jit(partial(_heights, decode, dependence))(zs, context)
        strong = np.array(jax.vmap(strong_axes)(heights, strongest))
        # Differences stay among the codes, so they measure a slow axis well if the codes go far.
        spread = np.asarray(zs).std(axis=0, keepdims=True)
        moves = np.asarray(heights) * (spread if spread.any() else 1)
        if has_kinks := dependence > Dependence.SMOOTH:
            strong |= np.asarray(jax.vmap(strong_axes)(moves, moves.max(axis=1)))
        if np.mean(~strong.all(axis=1)) <= 1 / 2:
            return None
        estimates = jax.jit(partial(_estimates, decode, zs, context))
        of_all, of_strong = (np.asarray(estimates(free)) for free in (np.ones_like(strong), strong))
        is_idle = np.array(jax.vmap(are_idle)(heights, strongest, of_all / 2, of_strong / 2))
    if has_kinks:
        # An idle axis cuts the steps short. That hides how sharply it bends, and other bends too.
        low, high = np.sort([of_all, of_strong], axis=0) * moves.max(axis=1)[None] ** 2
        is_idle |= high > KINKED_FACTOR * low + NEARLY_FLAT
    if is_idle.mean() <= 1 / 2:
        return None
    held = ~strong[is_idle]
    return Idle(
        directions=round(np.median(held.sum(axis=1))),
        units=np.flatnonzero(held.mean(axis=0) > 1 / 2).tolist(),
        penalty=float(np.mean(of_all)),
        curvature=float(np.where(is_idle, of_strong, of_all).mean()),
    )


def _heights(
    decode: Decoder, dependence: Dependence, zs: Array, context: Any
) -> tuple[Array, Array]:
    """At each point, how far each axis moves the output beyond the stronger ones, and the most."""

    def at(point: tuple[Array, Any]) -> tuple[Array, Array]:
        z, at_row = point[0], given(decode, point[1])
        if dependence != Dependence.REVERSE_MODE_ONLY and z.size <= MOST_DENSE_DIMENSIONS:
            axes, strongest, frame = ranked_axes(tangents(at_row, z))
            return frame.heights @ axes, strongest
        # Without J, a column's length stands in for its height. That misses oblique directions.
        output, pull = jax.vjp(at_row, z)
        keys = jax.random.split(jax.random.key(0), LENGTH_PROBES)
        slopes = jax.lax.map(lambda key: pull(signs_like(key, output))[0], keys)
        lengths = jnp.sqrt(jnp.mean(slopes**2, axis=0))
        return lengths, lengths.max()

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(at, (zs, context))


def _estimates(decode: Decoder, zs: Array, context: Any, free: Array) -> Array:
    """The penalty's mean estimate at each point, along the axes that are `free` there."""

    def restricted(z: Array, row: tuple[Array, Array, Any]) -> Array:
        centre, is_free, own = row
        return given(decode, own)(jnp.where(is_free, z, centre))

    draws = DENSE_DRAWS if zs.shape[1] <= MOST_DENSE_DIMENSIONS else MATRIX_FREE_DRAWS
    step_key, probe_key = jax.random.split(jax.random.key(0))
    # Both readings take the steps of the whole decoder, so that only the axes differ.
    ends, whole = jnp.stack([zs, jnp.roll(zs, 1, axis=0)], axis=1), jnp.ones_like(free)
    estimate = Estimator().prepared(restricted, ends, (zs, whole, context), step_key, 1)

    def at(point: tuple[Array, Any, Array]) -> Array:
        return jax.vmap(estimate, (None, None, 0))(*point).mean()

    keys = jax.random.split(probe_key, (len(zs), draws))
    return jax.lax.map(at, (zs, (zs, free, context), keys))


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
    points = replicated(zs), context_rows(context, len(zs))
    zs, context = jax.tree.map(lambda x: x[::stride], points)
    return decode, zs, context


def _rounded(estimate: float) -> str:
    return f"{float(f'{estimate:.2g}'):,g}"
