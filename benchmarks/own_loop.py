"""`mcae_objective` in a user's own loop, against PCA and the usual regularisers, tuned.

python -m benchmarks.own_loop --fashion IMAGES --mnist mnist.npz --salsa SALSA --cifar CIFAR
"""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from sklearn.datasets import load_digits, load_sample_images

import mcae_jax
from benchmarks.manifolds import MANIFOLDS, Data, Manifold, draw, sampled
from mcae_jax.commands.data.splits import load_splits
from mcae_jax.commands.measures import fit_pca
from mcae_jax.display import markdown_table
from mcae_jax.objective.loss import Objective
from mcae_jax.settings import DataSettings

WIDTH, STEPS, BATCH, REPORT_EVERY = 128, 3000, 100, 50
DECAYS, INPUT_NOISES = (0.1, 0.3, 1, 3), (0.5, 1, 1.5, 2.2)  # The last in deviations of the noise.
FIRST_SEED, REAL_ROWS, POOL = 100, 1000, 3000
HEADER = [
    *["Data", "Activation", "PCA, dB", "Plain", "Early stopping", "Weight decay"],
    *["Input noise, true level", "Input noise, tuned", "Objective", "With α = 0"],
]

Layers = list[tuple[Array, Array]]


def network(activation: str, layers: Layers, x: Any) -> Array:
    for kernel, bias in layers[:-1]:
        x = getattr(jax.nn, activation)(x @ kernel + bias)
    return x @ layers[-1][0] + layers[-1][1]


def new_layers(key: Array, inputs: int, outputs: int, width: int = WIDTH) -> Layers:
    shapes = zip(
        jax.random.split(key, 3), (inputs, width, width), (width, width, outputs), strict=True
    )
    return [(jax.random.normal(key, (a, b)) / a**0.5, jnp.zeros(b)) for key, a, b in shapes]


@partial(jax.jit, static_argnames=("activation", "dimension"))
def train(
    objective: Objective, decay: float, data: Data, seed: int, activation: str, dimension: int
) -> tuple[Any, Array]:
    """The parameters, and the errors on the validation and the test rows, at each report."""

    def halves(params: Any) -> list:
        return [partial(network, activation, part) for part in params]

    def loss(params: Any, key: Array, step: Array) -> Array:
        batch_key, key = jax.random.split(key)
        batch = jax.random.choice(batch_key, data.train, (BATCH,))
        encode, decode = halves(params)
        return objective(encode, decode, batch, key, step=step)[0]

    def update(state: Any, step: Array) -> tuple[Any, None]:
        params, moments = state
        gradients = jax.grad(loss)(params, jax.random.fold_in(keys[2], step), step)
        changes, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, changes), moments), None

    def report(state: Any, steps: Array) -> tuple[Any, Array]:
        state, _ = jax.lax.scan(update, state, steps)
        encode, decode = halves(state[0])
        pairs = (data.validation, data.clean_validation), (data.test, data.clean)
        return state, jnp.array([jnp.mean((decode(encode(x)) - clean) ** 2) for x, clean in pairs])

    keys, ends = jax.random.split(jax.random.key(seed), 3), (data.train.shape[1], dimension)
    params = new_layers(keys[0], *ends), new_layers(keys[1], *ends[::-1])
    optimizer = optax.adamw(optax.cosine_decay_schedule(2e-3, STEPS), weight_decay=decay)
    steps = jnp.arange(STEPS).reshape(-1, REPORT_EVERY)
    (params, _), errors = jax.lax.scan(report, (params, optimizer.init(params)), steps)
    return params, errors


def decibels(data: Data, activation: str, seed: int) -> np.ndarray:
    """In the order of `HEADER`. Each baseline is tuned on the clean validation rows."""

    def run(objective: Objective, decay: float = 0) -> np.ndarray:
        return np.asarray(train(objective, float(decay), data, seed, activation, data.dimension)[1])

    def with_input_noise(deviations: float) -> Objective:
        return Objective(corruption=np.float32(deviations * data.noise), variance=1.0)

    def chosen(candidates: Any) -> float:
        return min(candidates, key=lambda errors: errors[0])[1]

    plain, ours = run(with_input_noise(0)), mcae_jax.mcae_objective(data.train, data.dimension)
    noised = {deviations: run(with_input_noise(deviations))[-1] for deviations in INPUT_NOISES}
    errors = [
        np.mean((fit_pca(data.train, data.dimension)(data.test) - data.clean) ** 2),
        plain[-1, 1],
        chosen(plain),
        chosen(run(with_input_noise(0), decay)[-1] for decay in DECAYS),
        noised[1][1],
        chosen(noised.values()),
        run(ours)[-1, 1],
        run(replace(ours, weight=np.asarray(0 * ours.weight)))[-1, 1],
    ]
    return -10 * np.log10(data.unit**2 * np.array(errors))


def real_sets(options: argparse.Namespace) -> dict[str, Manifold]:
    def images(source: str, side: int) -> np.ndarray:
        settings = DataSettings(source=source, train_rows=POOL, validation_rows=0, test_rows=1)
        rows = load_splits(settings, 0).train.clean
        return rows.reshape(POOL, side, 2, side, 2, -1).mean(axis=(2, 4, 5))

    def real(rows: np.ndarray, dimension: int, noise: float) -> Manifold:
        return Manifold(partial(sampled, rows), dimension, REAL_ROWS, noise)

    photo = load_sample_images().images[0][:424].mean(axis=2) / 255
    patches = photo.reshape(53, 8, 80, 8).swapaxes(1, 2).reshape(-1, 64)
    digits = load_digits().data / 16
    sets = {"digits": real(digits, 8, 0.2), "nearly clean digits": real(digits, 8, 0.01)}
    sets["patches"] = real(patches, 6, 0.1)
    if options.fashion:
        sets["fashion"] = real(fashion := images(options.fashion, 14), 12, 0.2)
        sets["nearly clean fashion"] = real(fashion, 12, 0.01)
    if options.mnist:
        sets["mnist"] = real(images(options.mnist, 14), 10, 0.2)
    if options.cifar:
        sets["cifar"] = real(images(options.cifar, 16), 16, 0.15)
    for name in "salsa", "martial":
        if source := getattr(options, name):
            sets[name] = real(np.load(source)["train"], 8, 0.05)
    return sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "fashion", "mnist", "cifar", "salsa", "martial":
        parser.add_argument(f"--{name}", help="a file of that data")
    parser.add_argument("--cases", nargs="+", help="by default the real sets; or manifolds.py's")
    parser.add_argument("--activations", nargs="+", default=["elu", "relu"])
    parser.add_argument("--seeds", type=int, default=1)
    options, lines = parser.parse_args(), []
    real = real_sets(options)
    for name in options.cases or real:
        for activation in options.activations:
            seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
            drawn = {seed: draw((MANIFOLDS | real)[name], seed, test_rows=500) for seed in seeds}
            pca, *others = np.mean([decibels(x, activation, s) for s, x in drawn.items()], axis=0)
            lines.append([name, activation, f"{pca:.2f}", *(f"{x - pca:+.2f}" for x in others)])
            print(*lines[-1], sep=" | ", flush=True)
    print(f"\nThe gain over PCA in dB, with noisy rows in:\n{markdown_table(HEADER, lines)}")


if __name__ == "__main__":
    main()
