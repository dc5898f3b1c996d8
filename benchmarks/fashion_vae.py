"""An ordinary variational autoencoder of Fashion-MNIST, with more latent units than it uses."""

import gzip
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

LATENT_DIM, WIDTH, BATCH, STEPS = 16, 128, 128, 3000


def read_images(folder: Path, part: str) -> np.ndarray:
    pixels = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)


def network(activation: str, layers: list, x: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = getattr(jax.nn, activation)(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def train(activation: str, rows: np.ndarray) -> tuple[list, list]:
    """The encoder's layers, which give means and log variances, and the decoder's, for logits."""
    random = np.random.default_rng(0)

    def layers(*sizes: int) -> list:
        return [
            (np.float32(random.normal(0, a**-0.5, (a, b))), np.zeros(b, np.float32))
            for a, b in pairwise(sizes)
        ]

    def loss(params: tuple, x: Any, key: Any) -> Any:
        mean, log_variance = jnp.split(network(activation, params[0], x), 2, axis=1)
        z = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        error = jnp.sum((jax.nn.sigmoid(network(activation, params[1], z)) - x) ** 2)
        return (error + jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance) / 2) / len(x)

    optimizer = optax.adam(optax.cosine_decay_schedule(2e-3, STEPS))

    @jax.jit
    def step(params: tuple, state: Any, x: Any, count: int) -> tuple:
        updates, state = optimizer.update(jax.grad(loss)(params, x, jax.random.key(count)), state)
        return optax.apply_updates(params, updates), state

    params = layers(784, WIDTH, WIDTH, 2 * LATENT_DIM), layers(LATENT_DIM, WIDTH, WIDTH, 784)
    state = optimizer.init(params)
    for count in range(STEPS):
        params, state = step(params, state, rows[random.integers(len(rows), size=BATCH)], count)
    return params
