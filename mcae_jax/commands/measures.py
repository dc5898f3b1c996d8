"""Errors and curvature as they are reported, and PCA to compare with."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.decomposition import PCA

from mcae_jax.arrays.rows import sample_ids
from mcae_jax.losses.curvature import curvature_loss
from mcae_jax.networks.dense import Autoencoder

# Few points at a time need no more memory than training did.
CURVATURE_ROWS, CURVATURE_POINTS, CURVATURE_DRAWS = 100, 2, 100


def mse(estimate: np.ndarray, truth: np.ndarray) -> float:
    """The mean squared error per coordinate."""
    return float(np.mean(np.square(estimate - truth, dtype=np.float64)))


def psnr(error: float) -> float:
    """A mean squared error in decibels, for a peak value of 1."""
    return -10 * math.log10(error) if error else math.inf


def mean_curvature(network: Autoencoder, params: Any, rows: np.ndarray) -> float:
    """Between the rows' latent points, as the penalty measures it."""
    return float(_mean_curvature(network, params, rows[sample_ids(len(rows), CURVATURE_ROWS)]))


@partial(jax.jit, static_argnames="network")
def _mean_curvature(network: Autoencoder, params: Any, rows: jax.Array) -> jax.Array:
    decode, zs = partial(network.decode, params), network.encode_rows(params, rows)
    draw = partial(curvature_loss, decode, zs, points=CURVATURE_POINTS)
    return jax.lax.map(draw, jax.random.split(jax.random.key(0), CURVATURE_DRAWS)).mean()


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
