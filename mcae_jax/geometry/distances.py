"""The lengths of the shortest paths between all pairs of many latent points.

Each round finds paths from every code to a few partners, and joins all known paths end to end. A
new path starts from those already known, so it seldom stays in a poor local minimum. The partners
are a random sample of the pairs, so a round that shortens hardly any shows that few are too long.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy.interpolate import CubicSpline

from mcae_jax.arrays.devices import replicated
from mcae_jax.errors import check_limit
from mcae_jax.geometry.closed import Space, periods_of, space_of, wrapped
from mcae_jax.geometry.derivatives import Decoder, chart_over
from mcae_jax.geometry.exponential import MOST_TURN
from mcae_jax.geometry.geodesics import (
    checked_steps,
    chords_and_turns,
    ending_as,
    is_rounding,
    path_length,
    relaxed,
)
from mcae_jax.geometry.reuse import reused
from mcae_jax.geometry.support import squared_distances
from mcae_jax.solvers.solution import Failure, Solution, replaced

MOST_CODES, PARTNERS, PAIRS_AT_ONCE, CHECKED_CODES = 5000, 16, 64, 32
# The rounds end when at most this share of the new paths is shorter by more than this share.
FEW, GAIN = 0.05, 0.01
# A path is optimised at every second of its points. Its length settles long before its points do.
COARSER, LEGS, ITERATIONS = 2, 4, 12
# Of a step. Points at even steps could fall on the same side of every turn of a coil.
JITTER = 0.2


def geodesic_distances(
    decode: Decoder, codes: Any, *, period: Any = None, steps: int = 33
) -> Float[Array, "n n"]:
    """The distance on the manifold between each pair of latent points.

    Every entry is the length of a path that was found, and the matrix is symmetric and obeys the
    triangle inequality. The search goes on until 95% of a sample of the pairs gain under 1% from a
    path of their own. That takes a few rounds on a curve or a surface. In many dimensions, where
    few codes lie between two others, it takes a path for every pair.

    An entry is NaN if a code is not finite, or if no path to it was resolved. Gradients reach
    `codes` and whatever `decode` closes over, and cost a path for every pair.

    Args:
        decode: maps one latent point to an array or a pytree of arrays.
        codes: up to 5,000 latent points, with a first axis of rows.
        period: as in `geodesic`.
        steps: the number of points at which one path is measured, ends included.

    Examples:
        >>> circle = lambda z: z / jnp.linalg.norm(z)
        >>> codes = jnp.array([[1.0, 0.0], [0.0, 2.0], [-1.0, 0.0]])
        >>> [round(float(x), 2) for x in geodesic_distances(circle, codes)[0]]
        [0.0, 1.57, 3.14]
    """
    flat, codes, restore = chart_over(decode, codes)
    check_limit("there are {} codes", len(codes), MOST_CODES)
    codes = replicated(codes)
    dtype = jnp.result_type(codes, jax.eval_shape(flat, first := codes[0]))
    periods, codes = periods_of(period, restore(first)), codes.astype(dtype)
    found = _distances(
        lambda z: flat(z).astype(dtype), codes[0], codes, periods, steps=checked_steps(steps)
    )
    return found.explained("geodesic_distances").value


@reused
def _distances(
    decode: Decoder, first: Array, codes: Array, period: Array | None, *, steps: int
) -> Solution:
    is_finite = jnp.isfinite(jnp.hstack([codes, jax.vmap(decode)(codes)])).all(axis=1)
    some = jax.lax.stop_gradient(codes[is_finite.argmax()])
    space = space_of(decode, some, period)
    usable = jnp.where(is_finite[:, None], codes, some[None])
    lengths = partial(_lengths, jax.jit(partial(_length_between, space, usable, steps)))
    known = _by_rounds(lengths, jax.lax.stop_gradient(jax.vmap(space.plain)(usable)))
    # Only a derivative computes these. By the envelope theorem it need not move the paths.
    direct = lengths(known, _partners(len(codes), np.arange(1, len(codes) // 2 + 1)))
    direct *= jnp.where(jnp.isfinite(direct), 1, jnp.nan)
    is_found = is_finite[:, None] & is_finite[None] & jnp.isfinite(known)
    found = Solution(replaced(direct, jnp.where(is_found, known, jnp.nan), jnp.array(True)))
    repeats = jax.vmap(space.repeats)(usable[:: len(codes) // CHECKED_CODES + 1])
    found = found.require(jnp.all(repeats), Failure.NOT_PERIODIC).or_nan()
    found = found.require(is_finite.all(), Failure.NOT_FINITE)
    return found.require(is_found.all(), Failure.COARSE)


def _by_rounds(lengths: Callable, points: Float[Array, "n D"]) -> Float[Array, "n n"]:
    """The first partners are the nearest decoded points."""
    count = len(points)
    width = min(PARTNERS, max(count // 2, 1))
    squares = squared_distances(*[points - points.mean(axis=0, keepdims=True)] * 2)
    nearest = jax.lax.top_k(-jnp.where(np.eye(count, dtype=bool), jnp.inf, squares), width)[1]

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        known, done, _ = state
        sampled = _partners(count, (done - 1) * width + jnp.arange(1, width + 1))
        new = jax.lax.stop_gradient(lengths(known, jnp.where(done == 0, nearest, sampled)))
        share = jnp.sum(new < (1 - GAIN) * known) / (2 * count * width)
        is_open = (share > FEW) | jnp.isinf(known).any()
        return _joined(jnp.minimum(known, new)), done + 1, is_open

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        return state[2] & ((state[1] - 1) * width < count // 2)

    unknown = jnp.where(np.eye(count, dtype=bool), 0, jnp.full_like(squares, jnp.inf))
    start = unknown, jnp.array(0), jnp.isinf(unknown).any()
    return jax.lax.while_loop(goes_on, improve, start)[0]


def _partners(count: int, offsets: Any) -> Int[Array, "n k"]:
    """Those that many places on in a shuffled ring. The offsets up to n / 2 give every pair."""
    order = np.random.default_rng(0).permutation(count)
    return jnp.asarray(order)[(order.argsort()[:, None] + offsets[None]) % count]


def _lengths(measure: Callable, known: Array, partners: Int[Array, "n k"]) -> Float[Array, "n n"]:
    """A symmetric matrix, which is infinite for the other pairs."""
    count, rows = len(known), np.arange(len(known)).repeat(partners.shape[1])
    pairs = jnp.stack([rows, partners.ravel()], axis=1)
    # Whole batches, because a remainder would compile the search a second time.
    size = min(PAIRS_AT_ONCE, count)
    batches = jnp.resize(pairs, (-(-len(pairs) // size), size, 2))
    found = jax.lax.map(jax.checkpoint(jax.vmap(partial(measure, known))), batches).ravel()
    matrix = jnp.full_like(known, jnp.inf).at[*pairs.T].min(found[: len(pairs)])
    return jnp.where(np.eye(count, dtype=bool), 0, jnp.minimum(matrix, matrix.T))


def _length_between(
    space: Space, codes: Array, steps: int, known: Array, pair: Int[Array, " 2"]
) -> Float[Array, ""]:
    """Infinite if the path winds too much for its steps."""
    (a, b), leg = codes[pair], max(round((steps - 1) / (COARSER * LEGS)), 1)
    line = space.line(a, b, LEGS * leg + 1)
    by_codes = _through_codes(space, codes, known, pair, leg)
    energies = jnp.stack([_energy(space, zs) for zs in (line, by_codes)])
    start = jax.lax.stop_gradient(jnp.where(energies[1] < energies[0], by_codes, line))
    line = ending_as(start, line, space.period)
    # A length needs neither Newton's method nor more digits than a path among kinks has.
    rough = relaxed(space._replace(is_smooth=False), line, start, None, ITERATIONS)
    zs = jax.lax.stop_gradient(rough.value)
    spline = jnp.asarray(_spline(len(zs), steps), zs.dtype)
    # The ends carry the inner points along, so that a derivative does not kink the path.
    points = jax.vmap(space.plain)(spline @ (zs + (line - jax.lax.stop_gradient(line))))
    chords, turns = chords_and_turns(points)
    is_resolved = chords @ turns <= MOST_TURN**2 * chords.sum()
    is_resolved |= is_rounding(chords.max(), space, a)
    return jnp.where(is_resolved, path_length(points), jnp.inf)


def _through_codes(space: Space, codes: Array, known: Array, pair: Array, leg: int) -> Array:
    """A path by way of the codes that lie nearest to even shares of the known shortest one."""
    shares = np.linspace(0, 1, LEGS + 1, dtype=known.dtype)[1:-1, None]
    costs = known[pair[0]][None] ** 2 / shares + known[pair[1]][None] ** 2 / (1 - shares)
    corners = codes[jnp.concatenate([pair[:1], costs.argmin(axis=1), pair[1:]])]
    sides = wrapped(jnp.diff(corners, axis=0), space.period)
    corners = jnp.cumsum(jnp.vstack([corners[0], sides]), axis=0)
    legs = jax.vmap(lambda a, b: space.arc(a, b, leg + 1)[1:])(corners[:-1], corners[1:])
    return jnp.vstack([corners[0], legs.reshape(-1, codes.shape[1])])


def _energy(space: Space, zs: Array) -> Array:
    return jnp.sum(jnp.diff(jax.vmap(space.decode)(zs), axis=0) ** 2)


def _spline(knots: int, steps: int) -> np.ndarray:
    """The matrix that takes the knots of a cubic spline to its points."""
    shifts = np.random.default_rng(0).uniform(-1, 1, steps - 2)
    places = np.arange(steps) + np.pad(shifts, 1) * JITTER
    return CubicSpline(np.linspace(0, steps - 1, knots), np.eye(knots))(places)


def _joined(lengths: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """By Floyd and Warshall's method. A symmetric matrix has row k as its column k."""

    def through(k: int, lengths: Array) -> Array:
        return jnp.minimum(lengths, lengths[k][:, None] + lengths[k][None])

    return jax.lax.fori_loop(0, len(lengths), through, lengths)
