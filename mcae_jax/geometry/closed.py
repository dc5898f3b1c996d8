"""Latent spaces that close on themselves: codes that the decoder normalises, and angles.

The length of a normalised code is idle, in a direction that turns along a path. With its logarithm
as one more output, the decoder has full rank, and its manifold is the product of the user's with a
line. So the geodesics are the user's, and the solvers need to know nothing more.
"""

from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from mcae_jax.arrays.devices import typed_like
from mcae_jax.arrays.vectors import as_vector
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.stiffness import below
from mcae_jax.geometry.tangents import MOST_DENSE_DIMENSIONS
from mcae_jax.geometry.tracing import Dependence, traits_of, without_offset

# Scaling leaves the output alone if it moves it under this share as far as the other moves do.
UNMOVED = 1 / 300
# Both ways round are tried for this many of a path's widest turns, at this many points.
MOST_CHOICES, TRIAL_POINTS = 3, 17
# The share of a whole turn's length by which its decoded ends may differ.
PERIOD_MISS = 1e-3


class Space(NamedTuple):
    """A flat decoder, less any offset, and how its latent space is closed.

    Attributes:
        groups: each row marks the coordinates that are normalised together, or is zero.
        period: infinite for a coordinate that is no angle.
        decode: gives the outputs of `plain`, and then the groups' logarithmic lengths.
    """

    plain: Decoder
    decode: Decoder
    is_smooth: bool
    groups: Float[Array, "k m"] | None = None
    period: Float[Array, " m"] | None = None

    def line(self, a: Array, b: Array, steps: int) -> Float[Array, "steps m"]:
        """The latent space's own straight path, the way round that decodes to the shorter one."""
        if self.groups is None and self.period is None:
            return jnp.linspace(a, b, steps)
        ends = jax.lax.stop_gradient((a, b))
        turns = jnp.abs(self._turns(*ends))
        widest = jax.lax.top_k(turns, count := min(MOST_CHOICES, turns.size))[1]
        choices = np.array(list(product([0, 1], repeat=count)), bool)
        is_chosen = (widest[:, None] == jnp.arange(turns.size)[None]) & (turns > 0)[None]
        flips = jnp.any(choices[:, :, None] & is_chosen[None], axis=1)

        def length(are_long: Array) -> Array:
            points = jax.vmap(self.plain)(self.arc(*ends, TRIAL_POINTS, are_long))
            return jnp.linalg.norm(jnp.diff(points, axis=0), axis=1).sum()

        lengths = jnp.nan_to_num(jax.lax.stop_gradient(jax.vmap(length)(flips)), nan=jnp.inf)
        is_best = jnp.arange(len(flips)) == lengths.argmin()
        return self.arc(a, b, steps, jnp.any(flips & is_best[:, None], axis=0))

    def arc(
        self, a: Array, b: Array, steps: int, are_long: Bool[Array, " turns"] | None = None
    ) -> Float[Array, "steps m"]:
        """Angles and normalised codes turn evenly. It ends whole periods away from `b`."""
        if self.groups is None and self.period is None:
            return jnp.linspace(a, b, steps)
        start, end = jax.lax.stop_gradient((a, b))
        turns = self._turns(start, end)
        if are_long is not None:
            turns -= are_long * jnp.sign(turns) * 2 * jnp.pi
        if self.period is not None:
            windings = jnp.round(turns[-a.size :] / (2 * jnp.pi) - (end - start) / self.period)
            b += _finite(self.period) * windings
        line = jnp.linspace(a, b, steps)
        if (groups := self.groups) is None:
            return line
        times = jnp.linspace(0, 1, steps, dtype=a.dtype)[1:-1, None]
        angles = times * (turns[: len(groups)] @ groups)[None]
        first, last = (_lengths(groups, each) @ groups for each in (start, end))
        along, across = _plane(groups, start, end)
        radii = first[None] ** (1 - times) * last[None] ** times
        turned = radii * (jnp.cos(angles) * along[None] + jnp.sin(angles) * across[None])
        return jnp.vstack([a, jnp.where(groups.any(axis=0)[None], turned, line[1:-1]), b])

    def repeats(self, z: Array) -> Array | bool:
        """Whether a whole period of the angles leads back to the same point."""
        if self.period is None:
            return True
        turn = jnp.linspace(z, z + _finite(self.period), TRIAL_POINTS)
        points = jax.lax.stop_gradient(jax.vmap(self.plain)(turn))
        length = jnp.linalg.norm(jnp.diff(points, axis=0), axis=1).sum()
        return jnp.linalg.norm(points[-1] - points[0]) <= PERIOD_MISS * length

    def _turns(self, a: Array, b: Array) -> Float[Array, " turns"]:
        """In radians, the short way: of each group, and then of each coordinate."""
        turns = []
        if (groups := self.groups) is not None:
            along, across = _plane(groups, a, b)
            turns.append(jnp.arctan2(groups @ (across * b), groups @ (along * b)))
        if self.period is not None:
            turns.append(2 * jnp.pi * wrapped(b - a, self.period) / self.period)
        return jnp.concatenate(turns)


def space_of(decode: Decoder, z: Array, period: Array | None = None) -> Space:
    """It looks for normalised codes around z, if the decoder could have any."""
    plain = jax.jit(without_offset(decode))
    traits = traits_of(plain, z)
    is_smooth = traits.dependence <= Dependence.SMOOTH
    if not traits.divides or z.size == 1:
        return Space(plain, plain, is_smooth, None, period)
    groups, speeds = jax.lax.stop_gradient(_normalised_groups(plain, jax.lax.stop_gradient(z)))

    def with_lengths(z: Array) -> Array:
        return jnp.concatenate([plain(z), speeds * jnp.log(_lengths(groups, z))])

    return Space(plain, jax.jit(with_lengths), is_smooth, groups, period)


def periods_of(period: Any, point: Any) -> Float[Array, " m"] | None:
    """A user's `period`, for latent points shaped as `point`."""
    if period is None:
        return None
    z = as_vector(point)
    given = jax.tree.map(lambda x: np.inf if x is None else x, period, is_leaf=lambda x: x is None)
    if isinstance(point, dict | tuple) and isinstance(given, type(point)):
        given = jax.tree.map(
            lambda x, own: jnp.broadcast_to(jnp.asarray(own), x.shape), point, given
        )
    periods = as_vector(given).astype(z.dtype)
    is_known = not isinstance(periods, jax.core.Tracer)
    if periods.size not in (1, z.size) or (is_known and not (np.asarray(periods) >= 0).all()):
        raise ValueError(
            f"period must be one positive number, or one for each of the {z.size} latent "
            f"coordinates with None for those that are no angles, not {period}"
        )
    return jnp.broadcast_to(jnp.where(periods == 0, np.inf, periods), z.shape)


def wrapped(moves: Float[Array, "... m"], period: Array | None) -> Float[Array, "... m"]:
    """The shortest moves that end at the same angles."""
    return moves if period is None else moves - whole_periods(moves, period)


def whole_periods(moves: Float[Array, "... m"], period: Array | None) -> Float[Array, "... m"]:
    """The nearest multiples, which have a derivative in the period alone."""
    if period is None:
        return jnp.zeros_like(moves)
    period = jnp.broadcast_to(period, moves.shape)
    return _finite(period) * jnp.round(jax.lax.stop_gradient(moves / period))


def rolled_up(zs: Float[Array, "n m"], period: Array | None) -> Float[Array, "n size"]:
    """Points whose distances see each angle as a circle of that circumference."""
    if period is None:
        return zs
    radii, angles = _finite(period)[None] / (2 * jnp.pi), 2 * jnp.pi * zs / period[None]
    return jnp.hstack([jnp.where(radii > 0, radii * jnp.sin(angles), zs), radii * jnp.cos(angles)])


def _normalised_groups(decode: Decoder, z: Array) -> tuple[Array, Array]:
    """`Space.groups`, and for each about how far the output moves when it turns by a radian.

    Scaling a group changes nothing, so its indicator is a null vector of z ∘ ∇f at every point.
    """
    is_small, random = z.size <= MOST_DENSE_DIMENSIONS, np.random.default_rng(0)
    offsets = random.normal(size=(4 * z.size + 8 if is_small else 8, z.size))
    zs = z[None] + jnp.sqrt(jnp.mean(z**2)) / 2 * jnp.asarray(offsets, z.dtype)

    def slope(z: Array, key: Array) -> Array:
        point, pull = jax.vjp(decode, z)
        return pull(typed_like(jax.random.rademacher(key, point.shape), point))[0]

    slopes = jax.vmap(slope)(zs, jax.random.split(jax.random.key(0), len(zs)))
    slopes = jnp.where(jnp.isfinite(slopes).all(axis=1, keepdims=True), slopes, 0)
    # Each point counts alike, though the slopes grow without bound towards a group's origin.
    scalings = zs * slopes
    scalings /= jnp.linalg.norm(scalings, axis=1, keepdims=True).clip(jnp.finfo(z.dtype).tiny)
    if is_small:
        null = below((scalings.T @ scalings / len(zs))[None], jnp.asarray(UNMOVED, z.dtype))[0]
        share = jnp.diagonal(null)[:, None]
        together = null > share / 2
        count = together.sum(axis=1)
        is_group = (count > 1) & (jnp.abs(null * count[:, None] - together).max(axis=1) < 0.1)
        is_first = is_group & (together.argmax(axis=1) == jnp.arange(z.size))
        rows = is_first[None] & (jnp.cumsum(is_first)[None] == 1 + jnp.arange(z.size // 2)[:, None])
        groups = rows.astype(z.dtype) @ together.astype(z.dtype)
    else:
        is_group = scalings.any() & (jnp.abs(scalings.sum(axis=1)).max() < UNMOVED)
        groups = is_group * jnp.ones_like(z)[None]
    squares = jnp.mean((zs**2 @ groups.T) * (slopes**2 @ groups.T), axis=0)
    return groups, jnp.sqrt(squares / (groups.sum(axis=1) - 1).clip(1))


def _lengths(groups: Array, z: Array) -> Array:
    squares = groups @ z**2
    return jnp.sqrt(jnp.where(squares > 0, squares, 1))


def _plane(groups: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """For each group, orthonormal vectors along `a` and towards `b`."""

    def unit(vector: Array) -> Array:
        return vector * ((1 / _lengths(groups, vector)) @ groups)

    along = unit(a)
    # Opposite points have no plane of their own.
    across = unit(b) + 1e-4 * jnp.asarray(np.random.default_rng(0).normal(size=a.size), a.dtype)
    for _ in range(2):
        across -= along * ((groups @ (across * along)) @ groups)
    return along, unit(across)


def _finite(period: Array) -> Array:
    return jnp.where(jnp.isfinite(period), period, 0)
