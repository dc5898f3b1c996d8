"""A sparse product made of gathers alone.

Scatters are slow, and degrees are too uneven to pad every row to the largest. So the first tier
holds the first few neighbours of every node, the next holds further ones of the nodes that have
more, and so on. Each tier gathers its sums from the one below.

The product is bound by memory, so it works on nodes renumbered to bring neighbours close together.
The tiers' shapes depend on the edges, so edges that are traced get a plain list and a scatter.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

MAX_FIRST_WIDTH = 16
SECOND_WIDTH = 8
GROUP = 8


class Tier(NamedTuple):
    """Padding points at an edge past the last one, whose weight is zero."""

    neighbours: Int[Array, "width rows"]
    edges: Int[Array, "width rows"]
    below: Int[Array, " rows"]


class Layout(NamedTuple):
    """`h[order]` is in the numbering of the tiers, and indexing by `rank` undoes that."""

    order: Int[Array, " nodes"]
    rank: Int[Array, " nodes"]
    tiers: tuple[Tier, ...]

    def product(self, weights: Float[Array, " edges"]) -> Callable[[Array], Array]:
        """h ↦ S h, in the numbering of the tiers."""
        padded = jnp.append(weights, 0)
        return partial(_neighbour_sums, self.tiers, [padded[tier.edges] for tier in self.tiers])


class EdgeList(NamedTuple):
    """Stands in for a `Layout`, and keeps the nodes' numbers."""

    order: Int[Array, " nodes"]
    rank: Int[Array, " nodes"]
    pairs: Int[Array, "edges 2"]

    def product(self, weights: Float[Array, " edges"]) -> Callable[[Array], Array]:
        owners, others = jnp.concatenate([self.pairs, self.pairs[:, ::-1]]).T
        both = jnp.tile(weights, 2)[:, None]
        return lambda h: jnp.zeros_like(h).at[owners].add(both * h[others])


def build_layout(pairs: np.ndarray, nodes: int) -> Layout:
    pattern = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(nodes, nodes))
    order = reverse_cuthill_mckee(pattern)
    rank = np.argsort(order).astype(np.int32)
    return Layout(jnp.asarray(order), jnp.asarray(rank), _build_tiers(rank[pairs], nodes))


def _build_tiers(pairs: np.ndarray, nodes: int) -> tuple[Tier, ...]:
    """Every tier after the first ends in one empty row, for the nodes that it does not hold."""
    owners, others = np.concatenate([pairs, pairs[:, ::-1]]).T
    order = np.lexsort((others, owners))
    others = np.pad(others[order], (0, 1))
    edges = np.append(np.tile(np.arange(len(pairs)), 2)[order], len(pairs))
    left = np.bincount(owners, minlength=nodes)
    starts = np.cumsum(left) - left
    width = int(np.clip(np.median(left), 1, MAX_FIRST_WIDTH))
    tiers: list[Tier] = []
    while True:
        slots = np.arange(width)[:, None]
        entries = np.where(slots < left, starts + slots, -1)
        more = left > width
        below = np.where(more, np.cumsum(more) - 1, more.sum())
        tiers.append(
            Tier(*(jnp.asarray(a, jnp.int32) for a in (others[entries], edges[entries], below)))
        )
        if not more.any():
            return tuple(tiers)
        starts, left = np.append(starts[more] + width, 0), np.append(left[more] - width, 0)
        width = SECOND_WIDTH * 2 ** (len(tiers) - 1)


def _neighbour_sums(
    tiers: tuple[Tier, ...], weights: list[Array], h: Float[Array, "nodes features"]
) -> Float[Array, "nodes features"]:
    def add_group(total: Array, group: tuple[Array, Array]) -> tuple[Array, None]:
        # Unrolled, the gathers fuse into one pass and nothing of size edges x features is held.
        for neighbours, weight in zip(*group, strict=True):
            total += weight[:, None] * _rows(h, neighbours)
        return total, None

    total = jnp.zeros_like(h[:1])
    for tier, weight in zip(tiers[:0:-1], weights[:0:-1], strict=True):
        # At least two turns of a loop, or XLA would fuse this tier into every row of the first.
        shape = (-1, min(GROUP, len(weight) // 2), weight.shape[1])
        groups = tier.neighbours.reshape(shape), weight.reshape(shape)
        total, _ = jax.lax.scan(add_group, _rows(total, tier.below), groups)
    return add_group(_rows(total, tiers[0].below), (tiers[0].neighbours, weights[0]))[0]


def _rows(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
