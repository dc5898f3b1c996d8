"""How far the matrix-free estimator lies from the dense one, on trained decoders.

python -m benchmarks.curvature_bias IMAGES
"""

import argparse
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import mcae_jax
from mcae_jax.commands.data.splits import load_splits
from mcae_jax.commands.train import mcae_loss, objective_for
from mcae_jax.display import markdown_table
from mcae_jax.networks.dense import Activation, Autoencoder
from mcae_jax.runs import CurvatureSettings, ModelSettings
from mcae_jax.settings import DataSettings

STEPS, BATCH, DRAWS = 2000, 100, 2


def trained(network: Autoencoder, rows: np.ndarray, alpha: float) -> Any:
    curvature = CurvatureSettings(alpha=alpha, points=2, every=4)
    loss = mcae_loss(network, objective_for(curvature, network.latent_dim, rows), BATCH)
    optimizer = optax.adam(1e-3)
    state = mcae_jax.init_state(network.init(jax.random.key(0)), optimizer, jax.random.key(1))
    return mcae_jax.train(loss, state, optimizer, rows, steps=STEPS, progress=False).params


def measured(network: Autoencoder, params: Any, zs: jax.Array, **options: Any) -> np.ndarray:
    """The value and then the gradient, of each draw."""

    @jax.jit
    def draw(params: Any, key: jax.Array) -> jax.Array:
        def penalty(params: Any) -> jax.Array:
            return mcae_jax.curvature_loss(partial(network.decode, params), zs, key, **options)

        return ravel_pytree(jax.value_and_grad(penalty)(params))[0]

    return np.array([draw(params, jax.random.key(seed)) for seed in range(DRAWS)], np.float64)


def row(rows: np.ndarray, latent: int, activation: Activation, alpha: float, counts: list) -> list:
    network = ModelSettings(latent_dim=latent, activation=activation).build(rows.shape[1:])
    params = trained(network, rows, alpha)
    zs = network.encode_rows(params, jax.device_put(rows[:BATCH]))
    stretches = np.linalg.eigvalsh(mcae_jax.pullback_metric(partial(network.decode, params), zs[0]))
    dense = measured(network, params, zs, method="dense")
    cells = [activation, latent, alpha, f"{np.sqrt(stretches[-1] / abs(stretches[0])):.0f}"]
    for count in counts:
        free = measured(network, params, zs, method="matrix_free", iterations=count)
        # Products of different draws leave out their noise, which would shrink the cosine.
        mixed, own, other = (
            a[0, 1:] @ b[1, 1:] for a, b in [(free, dense), (free,) * 2, (dense,) * 2]
        )
        cells.append(
            f"{free[:, 0].sum() / dense[:, 0].sum():.2f}, {mixed / np.sqrt(own * other):.2f}"
        )
    return list(map(str, cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--latents", nargs="+", type=int, default=[128, 256])
    parser.add_argument("--alphas", nargs="+", type=float, default=[0, 0.001])
    parser.add_argument("--activations", nargs="+", default=["elu", "relu"])
    parser.add_argument("--iterations", nargs="+", type=int, default=[10, 30, 100])
    options = parser.parse_args()
    settings = DataSettings(source=options.images, noise=0.1, train_rows=5000, test_rows=100)
    rows = load_splits(settings, 0).train.noisy
    table = [
        row(rows, latent, activation, alpha, options.iterations)
        for activation in options.activations
        for latent in options.latents
        for alpha in options.alphas
    ]
    counts = [f"{count} iterations" for count in options.iterations]
    print("The value over the dense estimator's, and the cosine between their mean gradients:")
    print(markdown_table(["Activation", "m", "α", "cond(J)", *counts], table))


if __name__ == "__main__":
    main()
