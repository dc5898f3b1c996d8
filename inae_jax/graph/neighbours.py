"""Exact nearest neighbours, a block of rows at a time, and the weights of the edges to them.

The same code serves NumPy's arrays on the host and JAX's under a transformation.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcae_jax.errors import InputError

Weights = Literal["gaussian", "cosine"]
Sigma = float | Literal["median"] | None

# Keeps the edges of outliers and of opposed rows in the graph, at no effect on the diffusion.
SMALLEST_WEIGHT = 1e-12
SPARE_CANDIDATES = 6
GROUP = 16
# The rounding error of an expanded squared distance, relative to the squared norms in it.
EXPANSION_ERROR = 16 * float(np.finfo(np.float32).eps)
CENTRE_ROWS = 2000
OUTLIER_LIMIT = 1e22
LARGEST_EXPONENT = 40
# The search's unit leaves a squared distance's gradient too little room above underflow.
SHRINK = 2.0**-20


def gaussian_weights(distances: Any, neighbours: Any, chosen: Any, sigma: Any) -> Any:
    """exp(−d² / 2σᵢσⱼ) between row i and its neighbour j. The arrays have shape (rows, k).

    Without `sigma`, σᵢ is the root mean square of row i's distances to its chosen neighbours.
    This is the local scaling of Zelnik-Manor and Perona (2004), who take one neighbour's distance.
    """
    xp = distances.__array_namespace__()
    if sigma is None:
        widths = root((chosen * distances**2).sum(axis=1) / chosen.sum(axis=1))
        own, other = widths[:, None], widths[neighbours]
        # A row among its own copies has no width, and would cut off the rows that choose it.
        other = xp.where(other > 0, other, own)
    elif isinstance(sigma, str):
        apart = chosen & (distances > 0)
        own = other = xp.nanmedian(xp.where(apart | ~apart.any(), distances, xp.nan))
    else:
        own = other = sigma
    first, second = (distances / xp.where(width > 0, width, 1) for width in (own, other))
    return xp.maximum(xp.exp(-0.5 * first * second), SMALLEST_WEIGHT)


def cosine_weights(rows: Any, neighbours: Any) -> Any:
    xp = rows.__array_namespace__()
    # At unit size no square overflows.
    sizes = xp.maximum(rows.max(axis=1), -rows.min(axis=1))[:, None]
    units = rows / xp.where(sizes > 0, sizes, 1)
    lengths = root(_dots(units, units))[:, None]
    units /= xp.where(lengths > 0, lengths, 1)
    cosines = xp.stack([_dots(units, units[column]) for column in neighbours.T], axis=1)
    return xp.maximum(cosines, SMALLEST_WEIGHT)


def _dots(a: Any, b: Any) -> Any:
    """NumPy's einsum holds no products, but an accelerator would round JAX's."""
    return np.einsum("ij,ij->i", a, b) if isinstance(a, np.ndarray) else (a * b).sum(axis=1)


def root(squares: Any) -> Any:
    """The square root, with a gradient of zero at zero."""
    xp = squares.__array_namespace__()
    return xp.where(squares > 0, xp.sqrt(xp.where(squares > 0, squares, 1)), 0)


class Blocks(NamedTuple):
    """The most that the search takes at once."""

    rows: int
    distances: int
    differences: int


# A CPU takes the differences a row at a time. An accelerator wants few, large kernels, and gets up
# to 1 GB for one.
CPU_BLOCKS = Blocks(rows=512, distances=2**25, differences=0)
ACCELERATOR_BLOCKS = Blocks(rows=4096, distances=2**28, differences=2**28)


def centred(x: np.ndarray) -> tuple[np.ndarray, float]:
    """(x − its median) / unit in float32, and that unit.

    An offset would ruin float32 distances, and an outlier would drag a mean away. The unit is a
    power of two that keeps squares clear of overflow and underflow.
    """
    x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    sample = x[:: -(-len(x) // CENTRE_ROWS)]
    offsets = x - np.quantile(sample, 0.5, axis=0, method="lower")
    extents = np.maximum(offsets.max(axis=1), -offsets.min(axis=1)).astype(np.float64)
    if extents.any() and extents.max() > OUTLIER_LIMIT * np.median(extents[extents > 0]):
        raise InputError(
            f"row {extents.argmax()} lies over {OUTLIER_LIMIT:.0e} times further out than most, "
            "too far for float32 distances; is one of its values a marker for missing data?"
        )
    exponent = int(np.frexp(extents.max())[1]) - LARGEST_EXPONENT
    return np.ldexp(offsets, -exponent, out=offsets).astype(np.float32, copy=False), 2.0**exponent


def traced_centred(x: Array) -> tuple[Array, Array, Array]:
    """`centred` under a transformation: the points, log₂ of the unit, and whether x is usable."""
    sample = jax.lax.stop_gradient(x)[:: -(-len(x) // CENTRE_ROWS)]
    offsets = x - jnp.sort(sample, axis=0)[(len(sample) - 1) // 2][None]
    extents = jnp.abs(jax.lax.stop_gradient(offsets)).max(axis=1)
    usual = jnp.nanmedian(jnp.where(extents > 0, extents, jnp.nan))
    sound = jnp.isfinite(offsets).all() & ~(extents.max() > OUTLIER_LIMIT * usual)
    exponent = jnp.frexp(extents.max())[1] - LARGEST_EXPONENT
    # In two factors, since one can overflow.
    for part in exponent // 2, exponent - exponent // 2:
        offsets *= jnp.ldexp(jnp.ones((), x.dtype), -part)
    return offsets, exponent, sound


def nearest_neighbours(
    x: np.ndarray, k: int, rows: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The indices and distances of the k nearest other rows of `centred` data, nearest first.

    `rows` are the numbers of those to ask about, by default all.
    """
    points, rows = jnp.asarray(x), np.arange(len(x)) if rows is None else rows
    norms = _squared_norms(points)
    block, together = _block_sizes(points, next(iter(points.devices())).platform)
    indices, squares, doubtful = _over_blocks(
        partial(_search_by_products, points, norms, k), rows, block
    )
    if doubtful.any():
        indices[doubtful], squares[doubtful] = _over_blocks(
            partial(_search_by_differences, points, k), rows[doubtful], together
        )
    return indices, np.sqrt(squares, dtype=np.float64)


def neighbour_distances(points: Array, k: int, known: int | None = None) -> tuple[Array, Array]:
    """`nearest_neighbours` under a transformation, with distances in units of 1 / `SHRINK`.

    With `known`, the first so many rows are the candidates, and the others ask.
    """
    fixed = jax.lax.stop_gradient(points).astype(jnp.float32)
    rows = np.arange(known or 0, len(points))
    block, together = (min(n, len(rows)) for n in _block_sizes(fixed, jax.default_backend()))
    found = _search_by_products(fixed, _squared_norms(fixed), k, _in_blocks(rows, block), known)
    indices, _, doubtful = (jnp.reshape(part, (-1, *part.shape[2:]))[: len(rows)] for part in found)

    def settled() -> Array:
        exact = _search_by_differences(fixed, k, _in_blocks(rows, together), known)[0]
        return jnp.where(doubtful[:, None], exact.reshape(-1, k)[: len(rows)], indices)

    neighbours = jax.lax.cond(doubtful.any(), settled, lambda: indices)
    offsets = SHRINK * (points[neighbours] - points[known or 0 :, None])
    return neighbours, root(jnp.sum(offsets**2, axis=-1))


def _block_sizes(points: Array, platform: str) -> tuple[int, int]:
    """The rows to take at once by products, and by differences."""
    most = CPU_BLOCKS if platform == "cpu" else ACCELERATOR_BLOCKS
    block = int(np.clip(most.distances // len(points), 1, min(most.rows, len(points) // 2)))
    return block, int(np.clip(most.differences // points.size, 1, block))


def _in_blocks(rows: np.ndarray, block: int) -> np.ndarray:
    return np.resize(rows, (-(-len(rows) // block), block))


def _over_blocks(search: Callable, rows: np.ndarray, block: int) -> list[np.ndarray]:
    results = jax.device_get(search(_in_blocks(rows, block)))
    return [np.concatenate(result)[: len(rows)] for result in results]


@jax.jit
def _squared_norms(points: Array) -> Array:
    return jnp.sum(points**2, axis=-1)


def _largest(scores: Array, count: int) -> tuple[Array, Array]:
    """`top_k`, which is slow on long rows, asked only about the groups with the largest maxima."""
    rows, columns = scores.shape
    groups = columns // GROUP
    if groups <= count:
        return jax.lax.top_k(scores, count)
    maxima = reduce(jnp.maximum, (scores[:, i * groups : (i + 1) * groups] for i in range(GROUP)))
    best = jax.lax.top_k(maxima, count)[1]
    ungrouped = jnp.tile(jnp.arange(GROUP * groups, columns, dtype=best.dtype), (rows, 1))
    members = jnp.hstack([*(best + i * groups for i in range(GROUP)), ungrouped])
    values, places = jax.lax.top_k(jnp.take_along_axis(scores, members, axis=1), count)
    return values, jnp.take_along_axis(members, places, axis=1)


@partial(jax.jit, static_argnames=("k", "known"))
def _search_by_products(
    points: Array, norms: Array, k: int, blocks: Array, known: int | None = None
) -> tuple[Array, ...]:
    """Shortlists by matrix product, ranks by true distance, and says where that may have failed."""
    shortlist = min(k + 1 + SPARE_CANDIDATES, known or len(points))

    def search(rows: Array) -> tuple[Array, ...]:
        queries = points[rows]
        closeness = jnp.matmul(2 * queries, points[:known].T, precision="highest")
        closeness -= norms[None, :known]
        scores, candidates = _largest(closeness, shortlist)
        squares = _squared_norms(points[candidates] - queries[:, None])
        squares = jnp.where(candidates == rows[:, None], jnp.inf, squares)
        squares, candidates = jax.lax.sort((squares, candidates), num_keys=2)
        furthest = squares[:, k - 1]
        nearest_left_out = norms[rows] - scores.min(axis=1)
        doubt = EXPANSION_ERROR * (norms[rows] + furthest)
        doubtful = (nearest_left_out - doubt <= furthest) & (furthest > 0)
        return candidates[:, :k], squares[:, :k], doubtful

    return jax.lax.map(search, blocks)


@partial(jax.jit, static_argnames=("k", "known"))
def _search_by_differences(
    points: Array, k: int, blocks: Array, known: int | None = None
) -> tuple[Array, Array]:
    """Slow, but right also for tight clusters far from the centre."""

    def search(row: Array) -> tuple[Array, Array]:
        squares = _squared_norms(points[:known] - points[row][None])
        scores, indices = jax.lax.top_k(-squares.at[row].set(jnp.inf, mode="drop"), k)
        return indices, -scores

    return jax.lax.map(jax.vmap(search), blocks)
