"""The nearest point of a decoder's manifold."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from mcae_jax.arrays.devices import varying_with
from mcae_jax.arrays.vectors import as_vector, for_each_part
from mcae_jax.geometry.closed import space_of
from mcae_jax.geometry.derivatives import Decoder, chart_at, pulled_back
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.stiffness import IN_USE, Stiffness, metric_blocks, stiffness_for, times
from mcae_jax.geometry.support import Support, codes_of, support_of
from mcae_jax.geometry.tangents import anywhere
from mcae_jax.solvers.lbfgs import KINKED_TOLERANCE, descend
from mcae_jax.solvers.newton import ROUNDINGS, Expansion, minimise
from mcae_jax.solvers.solution import Failure, Solution, from_finite

MOST_NEWTON_DIMENSIONS = 32
# The share of the codes that lie where a projection is free to go.
COVERED = 0.99
# The pairs of neighbours that give the decoded size of a neighbourhood.
PAIRS = 32
# Shares of the squared distance that is left. Noise in a few outputs can reach the first by chance.
LARGE_GAIN, NEARLY_ALL = 2 / 3, 0.95


class Projection(NamedTuple):
    """The result of `project`.

    Attributes:
        z: the latent point, shaped as `z0`, or after a failure the best one that was found.
        converged: whether it is a local minimum of what `project` minimises.
    """

    z: Any
    converged: Bool[Array, ""]


def project(
    decode: Decoder,
    x: Any,
    z0: Any,
    *,
    weights: Any = None,
    support: Any = None,
    max_iterations: int | None = None,
) -> Projection:
    """The z near `z0` that minimises Σ w |decode(z) − x|², where w is `weights`.

    The result has that point as `z`, and `converged`. Directions that the decoder hardly uses stay
    near `z0`, unless most of the distance lies along them. The optimiser is Newton's method for a
    smooth decoder of up to 32 coordinates without `support`, and L-BFGS otherwise.

    Gradients in `x`, `weights` and whatever `decode` closes over come from implicit
    differentiation. A failed search raises nothing, and warns only outside `jit`. So check
    `converged`; the gradient is meaningless without it.

    Args:
        decode: maps one latent point to an array or a pytree of arrays. It must compute in
            float32 or better.
        x: one sample, shaped as `decode`'s output.
        z0: where to start, such as the encoder's code: an array of any shape, or a pytree of
            them. The minimum is a local one.
        weights: w, real and not negative, with `x`'s structure and shapes that broadcast to its.
            Cells of weight zero are ignored, also by gradients, and may be NaN. `decode(z)` fills
            them.
        support: the codes of the training rows, shaped as `z0` with a first axis of rows. The
            result then keeps to where there are codes. No gradient reaches them.
        max_iterations: the limit on iterations; by default 60 for Newton's method and 500 for
            L-BFGS.

    Examples:
        >>> parabola = lambda z: jnp.array([z[0], z[0] ** 2])
        >>> x = jnp.array([jnp.nan, 4])
        >>> seen = project(parabola, x, jnp.ones(1), weights=jnp.array([0, 1]))
        >>> parabola(seen.z).round(4).tolist(), bool(seen.converged)
        ([2.0, 4.0], True)
    """
    flat, z0, restore = chart_at(decode, z0)
    flat_output, output = jax.eval_shape(lambda z: (flat(z), decode(restore(z))), z0)
    given = [_like_output("x", x, output, _target)]
    if weights is not None:
        given.append(_like_output("weights", weights, output, _weights))
    z0 = z0.astype(jnp.result_type(z0, flat_output, *given))
    codes = None if support is None else codes_of(decode, support, z0, restore(z0))
    found = _nearest(flat, z0, codes, max_iterations, *given).explained("project")
    return Projection(restore(found.value), found.converged)


@reused
def _nearest(
    whole: Decoder,
    z0: Array,
    codes: Array | None,
    max_iterations: int | None,
    target: Array,
    weights: Array | None = None,
) -> Solution:
    weights = jnp.ones_like(target) if weights is None else weights
    posed = Solution(None).require((weights >= 0).all() & weights.any(), Failure.NO_WEIGHT)
    posed = posed.then(from_finite(jnp.where(weights == 0, 0, target)))
    # A NaN would spoil the gradient of a whole batch, even one that masks this point.
    target = jnp.where((weights == 0) | ~jnp.isfinite(target), 0, target)
    plain, flat, is_smooth, groups, _ = space_of(whole, z0)
    target = jnp.where(weights == 0, 0, target - (whole(z0) - plain(z0)))
    if groups is not None:  # A normalised code keeps its length.
        target = jnp.append(target, flat(z0)[-len(groups) :])
        weights = jnp.append(weights, _typical(weights) * groups.any(axis=1))

    def seen(z: Array) -> Array:
        return jnp.where(weights == 0, 0, flat(z))

    data = None if codes is None else support_of(codes)
    if data is not None:
        z0, barrier = _kept_to(data, seen, weights, z0)
        posed = posed.require(data.is_sound, Failure.NO_SUPPORT)
    stiffness = _stiffness(seen, target, weights, z0, data)

    def search(stiffness: Stiffness, start: Array) -> Solution:
        if is_smooth and data is None and z0.size <= MOST_NEWTON_DIMENSIONS:
            return by_newton(seen, target, weights, start, max_iterations, stiffness.matrix[0])

        def cost(z: Array) -> Array:
            held = jnp.sum(weights * (seen(z) - target) ** 2) / 2 + stiffness.energy(z - start)
            return held if data is None else held + barrier(z)

        eps = float(jnp.finfo(z0.dtype).eps)
        rounding = ROUNDINGS * eps * jnp.sqrt(jnp.sum(weights * target**2))
        tolerance = ROUNDINGS * eps if is_smooth else KINKED_TOLERANCE
        guess = stiffness.preconditioner()
        found = descend(cost, guess, start, tolerance, rounding, max_iterations)
        return found.require(stiffness.metric.any(), Failure.CONSTANT)

    z0 = varying_with(z0, stiffness.metric)
    is_held_back = partial(_is_held_back, seen, target, weights)
    return posed.then(_held_then_free(search, is_held_back, stiffness, z0))


def by_newton(
    decode: Decoder,
    target: Array,
    weights: Array,
    z0: Array,
    max_iterations: int | None,
    stiffness: Array | None = None,
) -> Solution:
    """For a smooth decoder of vectors. Without a `stiffness`, no direction is held."""

    def distance(zs: Array) -> Array:
        value = jnp.sum(weights * (decode(zs[0]) - target) ** 2) / 2
        return value if stiffness is None else value + (zs[0] - z0) @ stiffness @ (zs[0] - z0) / 2

    def expand(zs: Array) -> Expansion:
        z = zs[0]
        point, frame, gradient, hessian = pulled_back(decode, lambda f: weights * (f - target), z)
        metric = (frame * weights[None]) @ frame.T
        value = jnp.sum(weights * (point - target) ** 2) / 2
        if stiffness is not None:
            pull = stiffness @ (z - z0)
            value, gradient = value + pull @ (z - z0) / 2, gradient + pull
            metric, hessian = metric + stiffness, hessian + stiffness
        size = jnp.sum(weights * point**2, where=frame.any(axis=0))
        blocks = metric[None], jnp.zeros_like(metric)[None], hessian[None]
        return Expansion(value, jnp.sqrt(size), gradient[None], *blocks)

    zs, status = minimise(distance, expand, z0[None], max_iterations)
    return Solution(zs[0], status)


def _stiffness(
    decode: Decoder, target: Array, weights: Array, z0: Array, support: Support | None
) -> Stiffness:
    """From the start and one step downhill, since a chart may be degenerate at the start alone.

    Unequal weights make no direction idle, so they only scale the stiffness.
    """
    metric = metric_blocks(decode, z0)
    slope = jax.grad(lambda z: jnp.sum((decode(z) - target) ** 2) / 2)(z0)
    bend = slope @ times(metric, slope)
    ahead = z0 - slope * (slope @ slope) / jnp.where(bend > 0, bend, jnp.inf)
    metrics = jnp.stack([metric, metric_blocks(decode, ahead)])
    return stiffness_for(_typical(weights) * metrics, None if support is None else support.spread)


def _typical(weights: Array) -> Array:
    return weights.sum() / jnp.maximum(jnp.count_nonzero(weights), 1)


def _held_then_free(
    search: Callable, is_held_back: Callable[[Array], Array], stiffness: Stiffness, z0: Array
) -> Solution:
    """Searches again without K if that costs too much. The loop compiles `search` once."""
    is_held = jnp.abs(stiffness.matrix).max() > jnp.finfo(z0.dtype).eps * stiffness.metric.max()

    def attempt(last: Solution, is_first: Array) -> tuple[Solution, None]:
        def is_costly() -> Array:
            return is_held & is_held_back(jax.lax.stop_gradient(last.value))

        due = is_first | jax.lax.cond(is_first | ~anywhere(is_held), lambda: is_held, is_costly)

        def again() -> Solution:
            matrix = jnp.where(is_first | ~due, stiffness.matrix, 0)
            found = search(stiffness._replace(matrix=matrix), last.value)
            return jax.tree.map(partial(jnp.where, due), found, last)

        return jax.lax.cond(anywhere(due), again, lambda: last), None

    start = Solution(z0, is_held.astype(jnp.int32))
    return jax.lax.scan(attempt, start, jnp.array([True, False]))[0]


def _is_held_back(decode: Decoder, target: Array, weights: Array, z: Array) -> Array:
    """Whether a free Gauss-Newton step would gain more than one along idle directions does.

    Theirs is long in the latent space, and short on the manifold.
    """

    def residual(z: Array) -> Array:
        return jnp.sqrt(weights) * (decode(z) - target)

    (left, pull), metric = jax.vjp(residual, z), metric_blocks(residual, z)
    move = Stiffness(0 * metric, metric).preconditioner()(pull(left)[0])
    chord = jax.jvp(residual, (z,), (move,))[1]
    share = chord @ left / (chord @ chord)
    removed = share * (chord @ left)
    is_long = jnp.linalg.norm(share * move) > 1
    could_be_idle = is_long & (removed < IN_USE**2 * jnp.trace(metric, axis1=1, axis2=2).sum())
    return removed > jnp.where(could_be_idle, NEARLY_ALL, LARGE_GAIN) * (left @ left)


def _kept_to(
    support: Support, decode: Decoder, weights: Array, z0: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """A start among the codes, and the cost of leaving them, in the units of the distance."""
    level = jnp.quantile(support.levels, COVERED)
    nearest = support.centre + support.codes[support.squared_distances(z0[None]).argmin()]
    start = jnp.where(support.excess(z0[None], level)[0] > 1, nearest, z0)
    chords = support.decoded(decode, slice(PAIRS))
    chords -= support.decoded(decode, support.links[:PAIRS, -2])
    unit = jnp.mean(chords**2, axis=0) @ weights
    return start, lambda z: unit * support.excess(z[None], level)[0] ** 2


def _like_output(name: str, values: Any, output: Any, matched: Callable[..., Array]) -> Array:
    """As one vector, in the order of the decoder's."""
    try:
        return as_vector(jax.tree.map(lambda a, b: matched(jnp.asarray(b), a), output, values))
    except ValueError as error:
        raise ValueError(f"{name} must be shaped as the output of decode: {error}") from None


def _target(leaf: Array, output: jax.ShapeDtypeStruct) -> Array:
    if leaf.shape != output.shape:
        raise ValueError(f"{leaf.shape} is not {output.shape}; use jax.vmap for a batch")
    if jnp.iscomplexobj(output):
        return leaf.astype(jnp.result_type(leaf, output))
    if jnp.iscomplexobj(leaf):
        raise ValueError("it is complex where that is real")
    return leaf


def _weights(leaf: Array, output: jax.ShapeDtypeStruct) -> Array:
    if jnp.iscomplexobj(leaf):
        raise ValueError("give one real weight for both parts of a complex value")
    return for_each_part(jnp.broadcast_to(leaf, output.shape), output)
