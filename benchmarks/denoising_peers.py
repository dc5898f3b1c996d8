"""The denoisers that a user would otherwise pick. Each gets the same noisy rows as MCAE.

They are told the true noise, and the clean `tuning` rows on which they choose their settings.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
import optax
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import euclidean_distances

import mcae_jax
from mcae_jax.commands.measures import fit_pca
from mcae_jax.networks.dense import MLP, Autoencoder
from mcae_jax.noise.axes import fit_axes

Denoiser = Callable[[np.ndarray], np.ndarray]
# The error of a denoiser on new noisy rows whose clean values are known.
Judge = Callable[[Denoiser], float]


def best(denoisers: Iterable[Denoiser], judge: Judge) -> Denoiser:
    return min(denoisers, key=judge)


def wiener(rows: np.ndarray, noise: float, judge: Judge, seed: int) -> Denoiser:
    axes = fit_axes(rows / noise)
    return lambda x: noise * axes.shrink(x / noise)


def pca(rows: np.ndarray, noise: float, judge: Judge, seed: int) -> Denoiser:
    axes = fit_axes(rows)
    ranks = np.unique(np.geomspace(1, len(axes.gains), 60).astype(int))
    places = np.arange(len(axes.gains))
    errors = [judge(axes._replace(gains=places < rank).shrink) for rank in ranks]
    return fit_pca(rows, ranks[np.argmin(errors)])


def kernel_pca(rows: np.ndarray, noise: float, judge: Judge, seed: int) -> Denoiser:
    """Maps back by linear regression, which did far better than scikit-learn's kernel ridge."""

    def fitted(width: float) -> Iterator[Denoiser]:
        gamma, most = 1 / (width * rows.var(axis=0).sum()), min(256, len(rows) // 2)
        model = KernelPCA(most, kernel="rbf", gamma=gamma, eigen_solver="randomized")
        codes = model.set_params(random_state=seed).fit_transform(rows)
        # The codes are uncorrelated, so each has a slope of its own.
        slopes = codes.T @ rows / np.sum(codes**2, axis=0)[:, None]

        def at_rank(rank: int) -> Denoiser:
            return lambda x: rows.mean(axis=0) + model.transform(x)[:, :rank] @ slopes[:rank]

        return map(at_rank, np.unique(np.geomspace(3, most, 14).astype(int)))

    return best((denoiser for width in (0.5, 2, 8) for denoiser in fitted(width)), judge)


def neighbours(rows: np.ndarray, noise: float, judge: Judge, seed: int) -> Denoiser:
    def averaging(count: int) -> Denoiser:
        def denoise(x: np.ndarray) -> np.ndarray:
            nearest = np.argpartition(euclidean_distances(x, rows), count, axis=1)[:, :count]
            return np.mean([rows[column] for column in nearest.T], axis=0)

        return denoise

    return best(map(averaging, (3, 5, 8, 12, 20, 40)), judge)


def dae(rows: np.ndarray, noise: float, judge: Judge, seed: int) -> Denoiser:
    """Stopped at its best step. Its code is as wide as the axes that stand out from the noise."""
    size, mean, scale = rows.shape[1], rows.mean(axis=0), rows.std(axis=0).mean()
    latent = max(fit_axes(rows / noise).rank, 1)
    network = Autoencoder(MLP((256,), (latent,)), MLP((256,), (size,)), (size,), latent)
    reconstruct = jax.jit(network.reconstruct_rows)

    def loss(params: Any, batch: jax.Array, key: jax.Array) -> tuple[jax.Array, dict]:
        encode, decode = (
            jax.tree_util.Partial(f, params) for f in (network.encode, network.decode)
        )
        return mcae_jax.dae_loss(encode, decode, batch, key, noise=noise / scale), {}

    def denoiser(params: Any) -> Denoiser:
        return lambda x: mean + scale * np.asarray(reconstruct(params, (x - mean) / scale))

    key, optimizer = jax.random.key(seed), optax.adam(1e-3)
    state = mcae_jax.train(
        loss,
        mcae_jax.init_state(network.init(key), optimizer, key),
        optimizer,
        np.float32((rows - mean) / scale),
        steps=4000,
        validate=lambda params: judge(denoiser(params)),
        patience=4,
        progress=False,
    )
    return denoiser(state.params)


PEERS = {
    "Wiener": wiener,
    "PCA": pca,
    "kernel PCA": kernel_pca,
    "neighbours": neighbours,
    "DAE": dae,
}
