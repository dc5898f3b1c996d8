"""A weighted, undirected graph as a pytree."""

import operator
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.tree_util import GetAttrKey
from jaxtyping import Float, Int
from scipy import sparse

from inae_jax.graph.layout import EdgeList, Layout, build_layout
from mcae_jax.arrays.vectors import at_least_float32


@dataclass(frozen=True, eq=False, init=False)
class Graph:
    """The symmetric similarity matrix S, whose Laplacian is L = D − S.

    Make one with `Graph(pairs, weights, nodes)`, `knn_graph`, `adaptive_graph` or
    `Graph.from_scipy`. To change the weights, use `dataclasses.replace(graph, weights=...)`.
    Under `jit` values cannot be refused, so a negative weight or a node that does not exist gives
    a weight of NaN.

    Attributes:
        pairs: the two nodes of each undirected edge, in either order. List an edge once, since
            the weights of repeats add up. An edge from a node to itself is ignored, so such
            edges can pad a list to a fixed length.
        weights: each edge's entry of S, not negative.
        nodes: their number, by default one more than the largest in `pairs`. Where `pairs` is
            traced it must be given, as a Python integer.

    Examples:
        >>> Graph([[0, 1], [2, 1]], [1.0, 0.5]).degrees.tolist()
        [1.0, 1.5, 0.5]
    """

    pairs: Int[Array, "*graphs edges 2"]
    weights: Float[Array, "*graphs edges"]
    nodes: int
    # A layout with the pairs it was built for. `replace` hands it on, so it is not built again.
    _built: tuple[Array, Layout | EdgeList] = field(repr=False)

    def __init__(
        self, pairs: Any, weights: Any, nodes: int | None = None, *, _built: Any = None
    ) -> None:
        weights = _as_array(weights)
        if _built and _built[0] is pairs and _built[1].order.shape[-1] == nodes:
            _check_weights(weights, pairs)
            layout = _built[1]
        else:
            pairs, nodes = _checked_pairs(_as_array(pairs), nodes)
            _check_weights(weights, pairs)
            if isinstance(pairs, Tracer) or isinstance(weights, Tracer):
                sound = ((pairs >= 0) & (pairs < nodes)).all(axis=1) & (weights >= 0)
                weights = weights * jnp.where(sound, 1, jnp.nan)
            if isinstance(pairs, Tracer):
                layout = EdgeList(jnp.arange(nodes), jnp.arange(nodes), pairs)
            else:
                layout = build_layout(pairs, nodes)
            if not (isinstance(weights, Tracer) or (np.isfinite(weights) & (weights >= 0)).all()):
                raise ValueError("weights must be finite and not negative")
            pairs = jnp.asarray(pairs, jnp.int32)
        self._fill(nodes, pairs, at_least_float32(jnp.asarray(weights)), layout)

    def _fill(self, nodes: Any, pairs: Any, weights: Any, layout: Any) -> None:
        vars(self).update(pairs=pairs, weights=weights, nodes=nodes, _built=(pairs, layout))

    @property
    def _layout(self) -> Layout | EdgeList:
        return self._built[1]

    @property
    def degrees(self) -> Float[Array, "*graphs nodes"]:
        """The diagonal of D: each node's summed weights."""
        return _degrees(self)

    @classmethod
    def from_scipy(cls, similarity: Any) -> Self:
        """From a symmetric, non-negative matrix. Its diagonal is dropped, as L ignores it."""
        if np.iscomplexobj(matrix := sparse.csr_array(similarity)):
            raise ValueError("similarities must be real numbers, not complex ones")
        matrix = matrix.astype(np.float64)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
            raise ValueError(f"a similarity matrix must be square, not of shape {matrix.shape}")
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if not (np.isfinite(matrix.data) & (matrix.data > 0)).all():
            raise ValueError("similarities must be finite and not negative")
        if abs(matrix - matrix.T).max() > 1e-6 * matrix.max():
            raise ValueError("a similarity matrix must be symmetric; use s.maximum(s.T)")
        upper = sparse.triu(matrix, 1, format="coo")
        pairs = np.stack([upper.row, upper.col], axis=1)
        return cls(pairs, upper.data, matrix.shape[0])

    def to_scipy(self) -> sparse.csr_array:
        """S, with both directions of every edge."""
        first, second = np.asarray(self.pairs).T
        entries = np.where(first == second, 0, np.asarray(self.weights)), (first, second)
        one_way = sparse.csr_array(entries, shape=(self.nodes, self.nodes))
        return one_way + one_way.T


def weights_without_loops(graph: Graph) -> Array:
    return jnp.where(graph.pairs[..., 0] == graph.pairs[..., 1], 0, graph.weights)


@jax.jit
def _degrees(graph: Graph) -> Array:
    if graph.weights.ndim > 1:
        return jax.vmap(_degrees)(graph)
    weights = weights_without_loops(graph)
    return jnp.zeros(graph.nodes, weights.dtype).at[graph.pairs].add(weights[:, None])


def _as_array(values: Any) -> Any:
    """On the host unless it is traced, so that it can be checked also inside `jit`."""
    if isinstance(values, list | tuple):
        traced = any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values))
        return jnp.asarray(values) if traced else np.asarray(values)
    return values if isinstance(values, Tracer) else np.asarray(values)


def _checked_pairs(pairs: Any, nodes: int | None) -> tuple[Any, int]:
    if not pairs.size:
        pairs = np.zeros((0, 2), np.int32)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError(
            "pairs must be integers of shape (edges, 2), as from np.stack([first, second], 1), "
            f"not {pairs.dtype} of shape {pairs.shape}"
        )
    traced = isinstance(pairs, Tracer)
    if isinstance(nodes, Tracer) or (nodes is None and (traced or not pairs.size)):
        raise ValueError(
            "give nodes as a Python integer, since pairs that are traced or empty cannot tell it"
        )
    nodes = int(pairs.max()) + 1 if nodes is None else operator.index(nodes)
    if nodes < 1 or not (traced or ((pairs >= 0) & (pairs < nodes)).all()):
        raise ValueError(f"nodes must be positive, and pairs from 0 to nodes − 1 = {nodes - 1}")
    return pairs, nodes


def _check_weights(weights: Any, pairs: Any) -> None:
    real = jnp.issubdtype(weights.dtype, jnp.floating) or weights.dtype.kind in "biu"
    if weights.shape != pairs.shape[:-1] or not real:
        raise ValueError(
            f"weights must be one real number for each edge, with shape {pairs.shape[:-1]}, "
            f"not {weights.dtype} of shape {weights.shape}"
        )


def _flatten(graph: Graph) -> tuple[list, int]:
    names = "pairs", "weights", "_layout"
    return [(GetAttrKey(name), getattr(graph, name)) for name in names], graph.nodes


def _unflatten(nodes: int, children: Any) -> Graph:
    """Without checks, since JAX also puts gradients and placeholders in the leaves."""
    graph = object.__new__(Graph)
    graph._fill(nodes, *children)
    return graph


jax.tree_util.register_pytree_with_keys(Graph, _flatten, _unflatten)
