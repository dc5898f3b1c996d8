"""Where the fitted rows lie in the latent space, in a form that gives none of them back."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from mcae_jax.geometry.support import MOST_CODES

FEWEST_ROWS, MOST_NEIGHBOURS = 10, 16
# An outlier's neighbourhood is more than this many times as wide as its furthest neighbour's.
OUTLYING = 3


def group_means(codes: np.ndarray) -> np.ndarray:
    """The means of disjoint groups of at least `FEWEST_ROWS` distinct codes (microaggregation).

    They do not depend on the order of the codes. Outliers are left out, since the mean of their
    group would point to them. Codes that fill fewer than two groups give an empty array.
    """
    codes = np.unique(codes[np.isfinite(codes).all(axis=1)], axis=0).astype(np.float64)
    if len(codes) >= FEWEST_ROWS:
        radii, furthest = KDTree(codes).query(codes, [FEWEST_ROWS])
        codes = codes[(radii <= OUTLYING * radii[furthest[:, 0]])[:, 0]]
    if len(codes) < 2 * FEWEST_ROWS:
        return np.zeros(0)
    return np.array([group.mean(axis=0) for group in _groups(codes)], np.float32)


def support_around(means: np.ndarray) -> np.ndarray:
    """Random codes that fill the space between neighbouring means.

    A geodesic sees no hole that is narrower than several spacings of its support, so the means
    alone would be too coarse.
    """
    random, (count, dimension) = np.random.default_rng(0), means.shape
    ranks = np.arange(2, 2 + min(2 * dimension, count - 1, MOST_NEIGHBOURS))
    distances, nearest = KDTree(means).query(means, ranks)
    offsets = means[nearest] - means[:, None]
    # No offset may reach across a hole. So each is as short as the shortest, and counts only if no
    # third mean is nearer to both its ends (Toussaint's relative neighbourhood graph).
    between = np.linalg.norm(offsets[:, None] - offsets[:, :, None], axis=3)
    hidden = np.any(np.maximum(between, distances[:, None]) < distances[..., None], axis=2)
    offsets *= (~hidden * distances[:, :1] / distances)[..., None]
    own = np.arange(min(MOST_CODES, 3 * FEWEST_ROWS * count // 2)) % count
    weights = random.uniform(-0.5, 0.5, (len(own), len(ranks)))
    return (means[own] + np.einsum("nk,nkm->nm", weights, offsets[own])).astype(np.float32)


def _groups(codes: np.ndarray) -> Iterator[np.ndarray]:
    """Cuts across the first principal axis, where that leaves the least variance within parts."""
    pending = [codes]
    while pending:
        if (count := len(part := pending.pop())) < 2 * FEWEST_ROWS:
            yield part
            continue
        centred = part - part.mean(axis=0)
        order = np.argsort(centred @ np.linalg.svd(centred, full_matrices=False)[2][0])
        sizes = np.arange(FEWEST_ROWS, count - FEWEST_ROWS + 1)
        sums = np.cumsum(centred[order], axis=0)[sizes - 1]
        between = np.sum(sums**2, axis=1) / (sizes * (count - sizes))
        pending += np.split(part[order], [sizes[between.argmax()]])
