"""The kNN graph under a JAX transformation, where its shape cannot depend on the values."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from inae_jax.graph.graph import Graph
from inae_jax.graph.neighbours import SHRINK, neighbour_distances, traced_centred
from inae_jax.graph.weights import Weights, cosine_weights, gaussian_weights


@partial(jax.jit, static_argnames=("k", "weights", "rule"))
def traced_knn_graph(
    rows: Array, k: int, weights: Weights, rule: str | None, sigma: Array | None
) -> Graph:
    """It has rows x k edges. The width is `sigma`, or else as `gaussian_weights` reads `rule`."""
    points, exponent, sound = traced_centred(rows)
    neighbours, distances = neighbour_distances(points, k)
    if weights == "cosine":
        similarity = cosine_weights(rows, neighbours)
    else:
        if sigma is not None:
            sound &= sigma > 0
            sigma = SHRINK * jnp.ldexp(sigma, -exponent)
        chosen = jnp.ones(neighbours.shape, bool)
        similarity = gaussian_weights(distances, neighbours, chosen, rule or sigma)

    # Where two rows choose each other, the second edge becomes a loop, which L ignores.
    own = jnp.arange(len(rows), dtype=neighbours.dtype)[:, None]
    repeated = (neighbours < own) & (neighbours[neighbours] == own[:, :, None]).any(axis=-1)
    other = jnp.where(repeated, own, neighbours)
    pairs = jnp.stack([jnp.minimum(own, other), jnp.maximum(own, other)], axis=-1)
    similarity = jnp.where(repeated, 0, similarity) * jnp.where(sound, 1, jnp.nan)
    return Graph(pairs.reshape(-1, 2), similarity.ravel(), len(rows))
