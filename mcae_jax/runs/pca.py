"""PCA, the method that a user would otherwise pick."""

from collections.abc import Callable

import numpy as np
from sklearn.decomposition import PCA


def fit_pca(
    rows: np.ndarray, rank: int, bounded: bool = False
) -> Callable[[np.ndarray], np.ndarray]:
    """The projection onto the rows' first `rank` principal axes, clipped to [0, 1] if `bounded`."""
    flat = rows.reshape(len(rows), -1).astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):  # Equal rows explain 0/0 of the variance.
        pca = PCA(min(rank, *flat.shape), random_state=0).fit(flat)

    def project(x: np.ndarray) -> np.ndarray:
        projected = pca.inverse_transform(pca.transform(x.reshape(len(x), -1))).reshape(x.shape)
        return projected.clip(0, 1) if bounded else projected

    return project
