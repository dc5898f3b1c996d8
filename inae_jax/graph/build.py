"""From rows to a weighted graph (the InAE paper's Eq. 9), also under a JAX transformation."""

import operator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from numpy.typing import ArrayLike
from scipy import sparse

from inae_jax.graph.approximate import approximate_neighbours
from inae_jax.graph.graph import Graph
from inae_jax.graph.lasso import neighbour_coefficients
from inae_jax.graph.neighbours import (
    SHRINK,
    Sigma,
    Weights,
    centred,
    cosine_weights,
    gaussian_weights,
    nearest_neighbours,
    neighbour_distances,
    traced_centred,
)
from mcae_jax.arrays.devices import replicated
from mcae_jax.arrays.rows import check_layout, check_rows
from mcae_jax.arrays.vectors import at_least_float32
from mcae_jax.errors import MOST_EDGES, InputError, check_limit

SPARSITY = 0.1
MOST_EXACT_ROWS = 100_000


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


def knn_graph(
    x: ArrayLike,
    k: int = 10,
    *,
    weights: Weights = "gaussian",
    sigma: Sigma = None,
    exact: bool = False,
) -> Graph:
    """Joins each row to its k nearest rows in Euclidean distance.

    Under `jit`, `vmap`, `pmap` and `grad` the search is always exact, and the weights are
    differentiable in `x` and `sigma`. The graph is the same, but lists rows x k edges: where two
    rows choose each other, one of the two is a loop of weight zero. Values that would be refused
    outside, such as NaN, make every weight NaN there.

    Args:
        x: samples as rows, each of any shape.
        k: the neighbours that each row chooses. A row also gains those that choose it.
        weights: "gaussian" is exp(−d² / 2σᵢσⱼ); "cosine" is the cosine, clipped at zero.
        sigma: the Gaussian's width. By default each row has its own, the root mean square
            distance to its chosen neighbours, so that sparse regions diffuse as dense ones do.
            A number is one width for all rows, as in the InAE paper's Eq. 9. "median" takes the
            median distance to a chosen neighbour as that number.
        exact: search exactly past 100,000 rows too, in time quadratic in the rows. Otherwise an
            index finds about 97% of the neighbours there, and rows almost as near for the rest.

    Examples:
        >>> knn_graph([[0.0], [1.0], [3.0]], k=1).pairs.tolist()
        [[0, 1], [1, 2]]
    """
    rows = _checked(x, k, weights, sigma)
    if _traced(rows, sigma):
        width = (sigma, None) if sigma is None or isinstance(sigma, str) else (None, sigma)
        rows = replicated(at_least_float32(jnp.asarray(rows)))
        return traced_knn_graph(rows, operator.index(k), weights, *width)
    return _host_graph(rows, k, weights, sigma, exact, sparsity=None)


def adaptive_graph(
    x: ArrayLike,
    k: int = 30,
    *,
    sparsity: float = SPARSITY,
    weights: Weights = "gaussian",
    sigma: Sigma = None,
    exact: bool = False,
) -> Graph:
    """Joins each row to those of its k nearest that a lasso picks to rebuild it (Eq. 8).

    The data is centred first, so the edges do not depend on the origin. `sparsity`, between 0
    and 1, is λ over the smallest value that would pick nothing. A row for which nothing is
    picked keeps its nearest neighbour. The other arguments are those of `knn_graph`. The lassos
    run on the host, so call it outside `jit`.
    """
    if not 0 < sparsity <= 1:
        raise InputError(f"sparsity must be above 0 and at most 1, not {sparsity}")
    rows = _checked(x, k, weights, sigma)
    if _traced(rows, sigma):
        raise InputError("adaptive_graph cannot be traced; build it outside, or use knn_graph")
    return _host_graph(rows, k, weights, sigma, exact, sparsity)


def _traced(*values: Any) -> bool:
    """Inside `jit` a new array is traced too, and so would be the search among constant rows."""
    return any(isinstance(value, Tracer) for value in (*values, jax.device_put(0)))


def checked_rows(x: Any, name: str) -> Any:
    """As a matrix, on the host unless it is traced."""
    if sparse.issparse(x):
        raise InputError(
            f"{name} is a sparse matrix; pass {name}.toarray() if it holds samples as rows, or use "
            f"Graph.from_scipy({name}) if it holds the weights of a graph"
        )
    rows: Any = x if isinstance(x, Tracer) else np.asarray(x)
    if rows.dtype == jnp.bfloat16:
        rows = rows.astype(np.float32)
    (check_layout if isinstance(x, Tracer) else check_rows)(rows, name)
    return rows.reshape(len(rows), -1)


def _checked(x: Any, k: int, weights: Weights, sigma: Any) -> Any:
    rows = checked_rows(x, "x")
    if not 0 < operator.index(k) < len(rows):
        raise InputError(f"k must be at least 1 and below the number of rows, {len(rows)}, not {k}")
    check_limit("the graph would have {} edges", len(rows) * k, MOST_EDGES, "lower k")
    if weights not in ("gaussian", "cosine"):
        raise InputError(f"weights must be 'gaussian' or 'cosine', not {weights!r}")
    if isinstance(sigma, str):
        usable = sigma == "median"
    else:
        usable = sigma is None or (np.ndim(sigma) == 0 and (isinstance(sigma, Tracer) or sigma > 0))
    if not usable or (sigma is not None and weights != "gaussian"):
        raise InputError(
            f"sigma must be positive or 'median', and goes with Gaussian weights, not {sigma}"
        )
    return rows


def _host_graph(
    rows: np.ndarray, k: int, weights: Weights, sigma: Sigma, exact: bool, sparsity: float | None
) -> Graph:
    """With a `sparsity`, a lasso chooses among each row's k nearest. Otherwise all are joined."""
    points, unit = centred(rows)
    is_exact = exact or len(points) <= MOST_EXACT_ROWS
    neighbours, distances = (nearest_neighbours if is_exact else approximate_neighbours)(points, k)
    chosen = np.ones(neighbours.shape, bool)
    if sparsity is not None:
        chosen = neighbour_coefficients(points, neighbours, sparsity) != 0
        chosen[:, 0] |= ~chosen.any(axis=1)
    if weights == "cosine":
        floats = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
        similarity = cosine_weights(floats, neighbours)
    else:
        similarity = gaussian_weights(unit * distances, neighbours, chosen, sigma)
    ends = np.nonzero(chosen)[0], neighbours[chosen]
    directed = sparse.csr_array((similarity[chosen], ends), shape=(len(rows), len(rows)))
    return Graph.from_scipy(directed.maximum(directed.T))
