"""Rules for α beside a loss of the user's own, against no penalty and a grid of α.

    python -m benchmarks.own_loss POSES.npz FASHION_MNIST_FOLDER [TASK ...]

Each line gives, as means over three seeds, the reconstruction of 500 new clean rows in dB over
their variance, their loss, and the median of the exact curvature at 32 of them.
"""

import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

from benchmarks.fashion_vae import network, read_images
from mcae_jax import alpha_from_losses, curvature_loss, extrinsic_curvature

STEPS, WARM_UP, AVERAGED, BATCH, WIDTH, NEW_ROWS, SEEDS = 1500, 300, 32, 32, 48, 500, 3
RULES = {
    "alpha_from_losses": (1, 2, 4, 8, 16),
    "gradients balanced at each step": (0.01, 0.03, 0.1),
    "gradients balanced once": (0.1, 0.3, 1),
    "loss over curvature": (0.01, 0.03, 0.1),
    "fixed": (),
}


class Task(NamedTuple):
    """`draw` gives noisy and clean rows, and `link` takes the network's output to their units."""

    draw: Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]
    rows: int
    latent_dim: int
    losses: Callable[[Any, Any], Any]
    least_alpha: float
    link: Callable[[Any], Any] = lambda y: y
    is_variational: bool = False


def with_noise(clean: np.ndarray, share: float, random: np.random.Generator) -> tuple:
    clean = 3 * (clean - clean.mean(axis=0)) / clean.var(axis=0).sum() ** 0.5
    return clean + share * clean.std() * random.normal(size=clean.shape), clean


def pulse(random: np.random.Generator, count: int) -> tuple:
    place, width = random.uniform([0.3, 0.1], [0.7, 0.2], (count, 2)).T[..., None]
    return with_noise(np.exp(-(((np.linspace(0, 1, 48) - place) / width) ** 2)), 0.3, random)


def arm(random: np.random.Generator, count: int, noise: float) -> tuple:
    angles = random.uniform(-1, 1, (count, 3)).cumsum(axis=1)
    joints = np.hstack([np.cos(angles).cumsum(axis=1), np.sin(angles).cumsum(axis=1)])
    return with_noise(joints @ np.linalg.qr(random.normal(size=(20, 6)))[0].T, noise, random)


def tasks(poses_file: Path, fashion_folder: Path) -> dict[str, Task]:
    def poses(random: np.random.Generator, count: int) -> tuple:
        rows = random.permutation(np.load(poses_file)["train"])[:count]
        return with_noise(rows.reshape(count, -1), 0, random)

    def digits(random: np.random.Generator, count: int) -> tuple:
        return (random.permutation(load_digits().data)[:count] / 16,) * 2

    def counts(random: np.random.Generator, count: int) -> tuple:
        images = random.permutation(read_images(fashion_folder, "t10k"))[:count]
        rates = 0.1 + 3 * images.reshape(count, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(count, -1)
        return random.poisson(rates), rates

    def gaussian(y: Any, x: Any) -> Any:
        return jnp.sum((y - x) ** 2, axis=1) / (2 * 0.13**2)

    def bernoulli(y: Any, x: Any) -> Any:
        return optax.sigmoid_binary_cross_entropy(y, x).sum(axis=1)

    def unnormalised(y: Any, x: Any) -> Any:
        return jnp.sum(jax.nn.softplus(y) - x * jnp.log(jax.nn.softplus(y)), axis=1)

    def poisson(y: Any, x: Any) -> Any:
        return unnormalised(y, x) + jax.scipy.special.gammaln(x + 1).sum(axis=1)

    return {
        "noisy arm": Task(lambda random, count: arm(random, count, 0.3), 50, 3, gaussian, 1),
        "clean arm": Task(lambda random, count: arm(random, count, 0), 300, 3, gaussian, 1e-3),
        "pulse": Task(pulse, 50, 2, gaussian, 0.1),
        "poses": Task(poses, 60, 5, lambda y, x: jnp.abs(y - x).mean(axis=1), 1e-3),
        "digits": Task(digits, 100, 6, bernoulli, 1e-3, jax.nn.sigmoid, is_variational=True),
        # The default was chosen before these were run.
        "counts": Task(counts, 200, 6, poisson, 3, jax.nn.softplus),
        "counts without log x!": Task(counts, 200, 6, unnormalised, 3, jax.nn.softplus),
    }


def trained(task: Task, params: tuple, rows: Any, key: Any, rule: Any, value: Any) -> tuple:
    optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, STEPS))

    def loss(params: tuple, x: Any, key: Any) -> tuple:
        zs, log_variance = jnp.split(network("elu", params[0], x), 2, axis=1)
        divergence = jnp.zeros(())
        if task.is_variational:
            divergence = jnp.sum(zs**2 + jnp.exp(log_variance) - log_variance - 1) / (2 * len(x))
            zs += jnp.exp(log_variance / 2) * jax.random.normal(key, zs.shape)
        y = network("elu", params[1], zs)
        return task.losses(y, x).mean() + divergence, (zs, y)

    def step(state: tuple, count: Any) -> tuple:
        params, moments, log_ratio = state
        batch_key, code_key, probe_key = jax.random.split(jax.random.fold_in(key, count), 3)
        x = jax.random.choice(batch_key, rows, (BATCH,))

        def penalty(params: tuple) -> Any:
            zs, _ = loss(params, x, code_key)[1]
            return curvature_loss(decoder(task, params), zs, probe_key, points=8)

        (fit, (_, y)), of_fit = jax.value_and_grad(loss, has_aux=True)(params, x, code_key)
        curvature, of_curvature = jax.value_and_grad(penalty)(params)
        ratio = optax.global_norm(of_fit[1]) / (optax.global_norm(of_curvature[1]) + 1e-20)
        is_warm = count >= WARM_UP
        log_ratio += (~is_warm & (count >= WARM_UP - AVERAGED)) * jnp.log(ratio) / AVERAGED
        sizes: dict[str, Any] = {"dataset_size": len(rows), "latent_dim": task.latent_dim}
        own = alpha_from_losses(task.losses(y, x), task.link(y), strength=1, **sizes)
        # In the order of RULES.
        rules = own, ratio, is_warm * jnp.exp(log_ratio), is_warm * fit / curvature, is_warm
        alpha = value * jnp.array(rules)[rule]
        gradient = jax.tree.map(lambda a, b: a + alpha * b, of_fit, of_curvature)
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(params, updates), moments, log_ratio), None

    return jax.lax.scan(step, (params, optimizer.init(params), 0.0), jnp.arange(STEPS))[0][0]


def decoder(task: Task, params: tuple) -> Callable[[Any], Any]:
    return lambda z: task.link(network("elu", params[1], z))


def compare(name: str, task: Task) -> None:
    @jax.jit
    def scores(params: tuple, noisy: Any, clean: Any, key: Any, rule: Any, value: Any) -> tuple:
        params = trained(task, params, noisy[: task.rows], key, rule, value)
        noisy, clean, decode = noisy[task.rows :], clean[task.rows :], decoder(task, params)
        zs = network("elu", params[0], noisy)[:, : task.latent_dim]
        decibels = 10 * jnp.log10(clean.var(axis=0).mean() / jnp.mean((decode(zs) - clean) ** 2))
        curvatures = jax.lax.map(lambda z: extrinsic_curvature(decode, z), zs[:32])
        loss = task.losses(network("elu", params[1], zs), clean).mean()
        return decibels, loss, jnp.median(curvatures)

    def start(seed: int) -> tuple:
        random = np.random.default_rng(seed)
        noisy, clean = (x.astype(np.float32) for x in task.draw(random, task.rows + NEW_ROWS))
        size, m = clean.shape[1], task.latent_dim
        params = tuple(
            [
                (np.float32(random.normal(0, a**-0.5, (a, b))), np.zeros(b, np.float32))
                for a, b in pairwise((first, WIDTH, WIDTH, last))
            ]
            for first, last in ((size, 2 * m), (m, size))
        )
        return params, noisy, clean, jax.random.key(seed)

    starts, grid = [start(seed) for seed in range(SEEDS)], task.least_alpha * np.logspace(0, 2.5, 6)
    for index, (rule, values) in enumerate(RULES.items()):
        for value in values or (0, *grid):
            found = np.array([scores(*each, index, float(value)) for each in starts])
            decibels, loss, curvature = found.mean(axis=0)
            each = ", ".join(f"{seed:.2f}" for seed in found[:, 0])
            print(
                f"{name} | {rule} {value:.2g} | {decibels:.2f} dB ({each}) | loss {loss:.4g} | "
                f"c {curvature:.3g}",
                flush=True,
            )


if __name__ == "__main__":
    known = tasks(Path(sys.argv[1]), Path(sys.argv[2]))
    for name in sys.argv[3:] or known:
        compare(name, known[name])
