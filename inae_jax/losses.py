"""The InAE paper's Eq. 11, whole and as two kinds of minibatch term."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from inae_jax.diffusion import by_columns, node_features
from inae_jax.graph.graph import Graph, weights_without_loops
from mcae_jax.arrays.devices import replicated
from mcae_jax.arrays.vectors import real_parts
from mcae_jax.losses.terms import reconstruction_loss


class Edges(NamedTuple):
    """A sample of edges. The weights are scaled so that any part of it is an unbiased sample."""

    first: Int[Array, " count"]
    second: Int[Array, " count"]
    weights: Float[Array, " count"]


def diffusion_loss(
    graph: Graph, h: ArrayLike, previous: ArrayLike, tau: ArrayLike
) -> Float[Array, ""]:
    """(‖H − previous‖² + τ tr(HᵀLH)) / nodes: Eq. 11 per node, which `diffuse` minimises.

    The trace is Σ S_ij ‖h_i − h_j‖² with each edge counted once, half of the paper's double sum.

    Examples:
        >>> pair, h = Graph.from_scipy([[0, 1], [1, 0]]), jnp.array([[2.0], [1.0]])
        >>> float(diffusion_loss(pair, h, jnp.array([[3.0], [0.0]]), 1.0))
        1.5
    """
    h = node_features(graph, h)
    energies = by_columns(_energies, real_parts(replicated(h)).reshape(graph.nodes, -1), graph)
    return reconstruction_loss(h, jnp.asarray(previous)) + tau * energies.sum() / graph.nodes


def _energies(h: Float[Array, "nodes columns"], graph: Graph) -> Float[Array, "1 columns"]:
    """hᵀLh for each column."""
    order = graph._layout.order
    # L ignores an offset, which would cost digits in the difference below.
    centred = (h - h.mean(axis=0, keepdims=True))[order]
    sums = graph._layout.product(weights_without_loops(graph).astype(h.dtype))(centred)
    return jnp.sum(centred * (graph.degrees[order, None] * centred - sums), axis=0, keepdims=True)


def solve_form_loss(h: ArrayLike, target: ArrayLike) -> Float[Array, ""]:
    """The mean ‖h − target‖² over a batch, where `target` holds its rows of `diffuse` (Eq. 10).

    No gradient flows into the target.
    """
    return reconstruction_loss(h, jax.lax.stop_gradient(target))


def sample_edges(graph: Graph, count: int, key: Array) -> Edges:
    """`count` edges drawn uniformly with replacement, for `penalty_form_loss`. It can be jitted."""
    edges = len(graph.weights)
    if count < 1 or edges == 0:
        raise ValueError(f"cannot draw {count} edges from a graph with {edges}")
    drawn = jax.random.randint(key, (count,), 0, edges)
    first, second = graph.pairs[drawn].T
    weights = jnp.where(first == second, 0, graph.weights[drawn])
    return Edges(first, second, weights * (edges / graph.nodes))


def penalty_form_loss(
    h: ArrayLike,
    previous: ArrayLike,
    h_first: ArrayLike,
    h_second: ArrayLike,
    weights: ArrayLike,
    tau: ArrayLike,
) -> Float[Array, ""]:
    """An unbiased minibatch estimate of `diffusion_loss` and its gradient (Eq. 12).

    Args:
        h: the features of a batch of rows.
        previous: those rows' features at the start of the round. No gradient flows into them.
        h_first: the features of the rows `first` from `sample_edges`.
        h_second: the features of its rows `second`.
        weights: that sample's weights.
        tau: the step's length.
    """
    h_first, h_second, weights = map(jnp.asarray, (h_first, h_second, weights))
    if h_first.shape != h_second.shape or weights.shape != h_first.shape[:1]:
        raise ValueError(
            "h_first, h_second and weights must have one row per sampled edge, "
            f"not shapes {h_first.shape}, {h_second.shape} and {weights.shape}"
        )
    gaps = jnp.sum(real_parts(h_first - h_second).reshape(len(weights), -1) ** 2, axis=1)
    return solve_form_loss(h, previous) + tau * jnp.sum(weights * gaps) / len(gaps)
