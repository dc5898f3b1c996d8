"""The weight of each row's edge to each of its neighbours (the InAE paper's Eq. 9).

The same code serves NumPy's arrays on the host and JAX's under a transformation.
"""

from typing import Any, Literal

import numpy as np

Weights = Literal["gaussian", "cosine"]
Sigma = float | Literal["median"] | None

# Keeps the edges of outliers and of opposed rows in the graph, at no effect on the diffusion.
SMALLEST_WEIGHT = 1e-12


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
