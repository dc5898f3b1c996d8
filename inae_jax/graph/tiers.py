"""A sparse product made of gathers alone.

Scatters are slow, and degrees are too uneven to pad every row to the largest. So the first tier
holds the first few neighbours of every node, the next holds further ones of the nodes that have
more, and so on. Each tier gathers its sums from the one below.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

GROUP = 8
MAX_UNROLLED = 16


class Tier(NamedTuple):
    """Padding points at an edge past the last one, whose weight is zero."""

    neighbours: Int[Array, "width rows"]
    edges: Int[Array, "width rows"]
    below: Int[Array, " rows"]


def build_tiers(pairs: np.ndarray, nodes: int) -> tuple[Tier, ...]:
    """Every tier after the first ends in one empty row, for the nodes that it does not hold."""
    owners, others = np.concatenate([pairs, pairs[:, ::-1]]).T
    order = np.lexsort((others, owners))
    others = np.append(others[order], 0)
    edges = np.append(np.tile(np.arange(len(pairs)), 2)[order], len(pairs))
    left = np.bincount(owners, minlength=nodes)
    starts = np.cumsum(left) - left
    width = int(np.clip(np.median(left), 1, MAX_UNROLLED))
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
        width = GROUP * 2 ** (len(tiers) - 1)


def spread(tiers: tuple[Tier, ...], weights: Float[Array, " edges"]) -> list[Array]:
    """Edge weights in the layout of the tiers."""
    padded = jnp.append(weights, 0)
    return [padded[tier.edges] for tier in tiers]


def neighbour_sums(
    tiers: tuple[Tier, ...], weights: list[Array], h: Float[Array, "nodes features"]
) -> Float[Array, "nodes features"]:
    """S h, with the weights from `spread`."""

    def add_group(total: Array, group: tuple[Array, Array]) -> tuple[Array, None]:
        # Unrolled, the gathers fuse into one pass and nothing of size edges x features is held.
        for neighbours, weight in zip(*group, strict=True):
            total += weight[:, None] * _rows(h, neighbours)
        return total, None

    total = jnp.zeros((1, h.shape[1]), h.dtype)
    for tier, weight in zip(tiers[::-1], weights[::-1], strict=True):
        total = _rows(total, tier.below)
        if len(weight) <= MAX_UNROLLED:
            total, _ = add_group(total, (tier.neighbours, weight))
        else:
            shape = (-1, GROUP, weight.shape[1])
            groups = tier.neighbours.reshape(shape), weight.reshape(shape)
            total, _ = jax.lax.scan(add_group, total, groups)
    return total


def _rows(array: Array, indices: Array) -> Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
