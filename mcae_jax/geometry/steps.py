"""The equation of one step along a geodesic, in the metric G + K that `geodesic` uses.

K is the stiffness of the springs on idle directions. The equation is written in decoded chords, so
its solution does not depend on the chart.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg
from jaxtyping import Bool, Float

from mcae_jax.geometry.broyden import Map
from mcae_jax.geometry.closed import Space
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.springs import Springs, metric_blocks, springs_for, times

# A path of fewer roundings than this is taken as straight, if its velocity changes by under this
# share on the way.
SHORTEST, STRAIGHT = 4096, 0.04
# Among kinks, tangents are averaged over this share of the path's length to either side.
REACH = 1 / 12
# Idle directions are sought at pairs of latent points around the start, with this deviation.
PAIRS, NEARBY = 8, 1.0
# The relative residual of a solve with G + K, which only preconditions.
ROUGHLY = 1e-3


class Step(NamedTuple):
    """A move of the latent point, and the move of the output that goes with it."""

    move: Array
    chord: Array


class Manifold(NamedTuple):
    """As seen from a path's start. `rounding` is the length of a decoded point's error."""

    decode: Decoder
    is_smooth: bool
    springs: Springs
    rounding: Array

    def tangent(self, z: Array, move: Array) -> Step:
        return Step(move, jax.jvp(self.decode, (z,), (move,))[1])

    def length(self, step: Step) -> Array:
        return _sqrt(self._square(step))

    def with_speed(self, z: Array, move: Array, speed: Array) -> Array:
        """The multiple of `move` whose tangent has this length, without the springs."""
        return move * _over(speed, _sqrt(jnp.sum(self.tangent(z, move).chord ** 2)))

    def momentum(self, z: Array, step: Step) -> Array:
        """Jᵀ chord + K move: a step's part in the tangent space at z, as a covector."""
        return jax.vjp(self.decode, z)[1](step.chord)[0] + times(self.springs.stiffness, step.move)

    def arc(self, last: Step, step: Step, is_first: Array) -> tuple[Array, Array]:
        """The length of the arc over a step, and the square of the angle by which it turns."""
        length, before = self.length(step), self.length(last)
        swing = jax.tree.map(lambda x, y: _over(x, length) - _over(y, before), step, last)
        # The first chord follows a tangent, and turns from that by half the angle.
        turn = jnp.where(is_first, 4, 1) * self._square(swing)
        return length * (1 + turn / 24 + 3 * turn**2 / 640), turn

    def equation(self, z: Array, last: Step, count: int) -> Callable[..., Array]:
        """`imbalance(step, arc, pace)` for the step after `last`, on a path of `count` steps.

        It is zero if both steps have parallel momenta at z, and the arc is as long as the pace.
        """
        exact = partial(self.momentum, z)
        momentum = exact if self.is_smooth else self._across_kinks(z, REACH * count * last.move)
        before = momentum(last)

        def imbalance(step: Step, arc: Array, pace: Array) -> Array:
            after = momentum(step)
            return after - _over(pace, arc) * _over(after @ last.move, before @ last.move) * before

        return imbalance

    def inverse_at(self, z: Array) -> Map:
        """Nearly the product with (G + K)⁻¹. For a large m, G is never formed."""
        blocks = metric_blocks(self.decode, z)
        rough = Springs(self.springs.stiffness, blocks).preconditioner()
        if len(blocks) == 1:
            return rough

        def product(move: Array) -> Array:
            return self.momentum(z, self.tangent(z, move))

        return lambda covector: cg(product, covector, tol=ROUGHLY, maxiter=z.size, M=rough)[0]

    def is_short(self, z: Array, move: Array) -> Bool[Array, ""]:
        """Whether the chords along a move would be noise, and the tangents show it straight."""
        first, last = (self.tangent(at, move) for at in (z, z + move))
        length, swing = self.length(first), jnp.linalg.norm(last.chord - first.chord)
        return (length <= SHORTEST * self.rounding) & (swing <= STRAIGHT * length)

    def _square(self, step: Step) -> Array:
        return step.chord @ step.chord + 2 * self.springs.energy(step.move)

    def _across_kinks(self, z: Array, reach: Array) -> Callable[[Step], Array]:
        """`momentum` by central differences. Those of single facets would make the path jump."""
        metric = self.springs.metric + self.springs.stiffness
        widths = _over(_sqrt(reach @ times(metric, reach)), _sqrt(_diagonal(metric)))
        ahead, behind = (jax.vmap(self.decode)(z[None] + jnp.diag(w)) for w in (widths, -widths))
        frame = _over(ahead - behind, 2 * widths[:, None])
        return lambda step: frame @ step.chord + times(self.springs.stiffness, step.move)


def around(space: Space, z: Float[Array, " m"], heading: Float[Array, "... m"]) -> Manifold:
    """The springs are those of z, so that a path's end moves smoothly with its velocity.

    A direction is held only if it is idle nearby too, as it is not at the pole of a chart.
    """
    offsets = NEARBY * np.random.default_rng(0).normal(size=(PAIRS, z.size))
    nearby = z[None] + jnp.asarray(np.vstack([0 * offsets[0], offsets, -offsets]), z.dtype)
    metrics = jax.vmap(partial(metric_blocks, space.decode))(nearby)
    size = jnp.sum(space.decode(z) ** 2) + z**2 @ _diagonal(metrics[0])
    rounding = jnp.finfo(z.dtype).eps * jnp.sqrt(jax.lax.stop_gradient(size))
    return Manifold(space.decode, space.is_smooth, springs_for(metrics, None, heading), rounding)


def _diagonal(blocks: Array) -> Array:
    return jnp.diagonal(blocks, axis1=1, axis2=2).ravel()


def _sqrt(square: Array) -> Array:
    return jnp.where(square <= 0, 0, jnp.sqrt(jnp.where(square <= 0, 1, square)))


def _over(numerator: Array, denominator: Array) -> Array:
    return numerator / jnp.where(denominator == 0, 1, denominator)
