"""Our terms in a plain training loop, against the usual regularisers, and α against its grid.

python -m benchmarks.own_loop terms alpha --poses poses.npz
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import mcae_jax
from benchmarks.manifolds import MANIFOLDS, Data, Manifold, draw, sampled
from mcae_jax.core.report.tables import markdown_table

WIDTH, STEPS, FIRST_STEPS, BATCH, REPORT_EVERY = 128, 4000, 1000, 64, 50
DECAYS, INPUT_NOISES = (
    (0.1, 0.3, 1, 2, 4, 8),
    (0.5, 1, 1.5, 2, 3, 5),
)  # The last in deviations.
ALPHA_FACTORS = 1 / 27, 1 / 9, 1 / 3, 1, 3, 9
FIRST_SEED = 100

Layers = list[tuple[Array, Array]]


class Weights(NamedTuple):
    decay: float = 0.0
    noise: Any = 0.0
    pull: float = 0.0
    alpha: Any = 0.0


def network(layers: Layers, x: Any) -> Array:
    for kernel, bias in layers[:-1]:
        x = jax.nn.elu(x @ kernel + bias)
    return x @ layers[-1][0] + layers[-1][1]


def usual_loss(encode: Any, decode: Any, rows: Array, key: Array, noise: Any) -> Array:
    return mcae_jax.dae_loss(encode, decode, rows, key, noise=noise)


def our_loss(encode: Any, decode: Any, rows: Array, key: Array, noise: Any) -> Array:
    return mcae_jax.recorruption_loss(encode, decode, rows[: BATCH // 2], key, noise=noise)


@partial(jax.jit, static_argnums=(0, 1))
def train(
    fit: Callable, bends: bool, rows: Array, codes: Array, weights: Weights, held: Array, seed: int
) -> Any:
    """The last parameters, and those with the lowest error on `held`."""

    def loss(params: Any, key: Array, step: Array) -> Array:
        encode, decode = (partial(network, part) for part in params)
        keys = jax.random.split(key, 3)
        ids = jax.random.randint(keys[0], (BATCH,), 0, len(rows))
        total, zs = fit(encode, decode, rows[ids], keys[1], weights.noise), encode(rows[ids[:16]])
        first = weights.pull * mcae_jax.reconstruction_loss(zs, codes[ids[:16]])

        def penalty() -> Array:
            bend, size = mcae_jax.curvature_loss(decode, zs, keys[2]), rows.shape[1]
            return size * jnp.log1p(weights.alpha * bend / size)

        later = mcae_jax.lazy_penalty(penalty, step, every=2) if bends else 0.0
        return total + jnp.where(step < FIRST_STEPS, first, later)

    def update(state: Any, step: Array) -> tuple[Any, None]:
        params, moments = state
        gradients = jax.grad(loss)(params, jax.random.fold_in(keys[2], step), step)
        changes, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, changes), moments), None

    def report(state: Any, steps: Array) -> tuple[Any, Any]:
        state, _ = jax.lax.scan(update, state, steps)
        return state, (state[0], jnp.mean((reconstructed(state[0], held) - held) ** 2))

    keys, ends = jax.random.split(jax.random.key(seed), 3), (rows.shape[1], codes.shape[1])
    params = _layers(keys[0], *ends), _layers(keys[1], *ends[::-1])
    optimizer = optax.adamw(optax.cosine_decay_schedule(3e-3, STEPS), weight_decay=weights.decay)
    steps = jnp.arange(STEPS).reshape(-1, REPORT_EVERY)
    (last, _), (history, errors) = jax.lax.scan(report, (params, optimizer.init(params)), steps)
    return last, jax.tree.map(lambda leaf: leaf[errors.argmin()], history)


def _layers(key: Array, inputs: int, outputs: int) -> Layers:
    shapes = zip(
        jax.random.split(key, 3), (inputs, WIDTH, WIDTH), (WIDTH, WIDTH, outputs), strict=True
    )
    return [(jax.random.normal(key, (a, b)) / a**0.5, jnp.zeros(b)) for key, a, b in shapes]


def reconstructed(params: Any, rows: Any) -> Array:
    return network(params[1], network(params[0], rows))


@jax.jit
def projected(params: Any, rows: Array) -> Array:
    decode = partial(network, params[1])
    nearest = partial(mcae_jax.project, decode, max_iterations=10)
    return decode(jax.vmap(nearest)(rows, network(params[0], rows)).z)


def train_with_our_terms(data: Data, seed: int, alpha_factor: float = 1) -> Any:
    noise = _noise(data)
    start = mcae_jax.warm_start(data.train, data.dimension, noise)
    alpha = alpha_factor * float(mcae_jax.auto_alpha(start.rows, noise))
    weights = Weights(noise=noise, pull=10.0, alpha=alpha)
    return train(our_loss, True, *start, weights, data.validation, seed)[0]


def train_as_usual(data: Data, seed: int, **given: float) -> Any:
    codes = np.zeros((len(data.train), data.dimension), np.float32)
    weights = Weights(**{name: float(value) for name, value in given.items()})
    return train(usual_loss, "alpha" in given, data.train, codes, weights, data.validation, seed)


def _noise(data: Data) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return mcae_jax.estimate_noise(data.train)


def error(data: Data, estimates: Array) -> float:
    return 1e3 * data.unit**2 * float(jnp.mean((estimates - data.clean) ** 2))


def terms(data: Data, seed: int) -> list[float]:
    """The baselines' settings are chosen on the clean test rows, which favours them."""
    plain, early = train_as_usual(data, seed)
    decayed = [train_as_usual(data, seed, decay=decay)[0] for decay in DECAYS]
    noised = [train_as_usual(data, seed, noise=k * data.noise)[0] for k in INPUT_NOISES]
    ours = [train_with_our_terms(data, seed, factor) for factor in (1, 0)]
    usual = [plain, early, *decayed, *noised]
    return [
        error(data, jnp.asarray(data.test)),
        *(error(data, reconstructed(params, data.test)) for params in usual),
        *(error(data, projected(params, data.test)) for params in (*usual, *ours)),
    ]


def terms_line(errors: np.ndarray) -> list[str]:
    raw, nearest = np.split(errors[1:-2], 2)
    plain, early, decayed, noised = (part.min() for part in np.split(raw, [1, 2, 2 + len(DECAYS)]))
    figures = errors[0], plain, early, decayed, noised, nearest.min(), *errors[-2:]
    return [*map("{:.3g}".format, figures), f"{errors[-2] / raw[1:].min() - 1:+.0%}"]


def alphas(data: Data, seed: int) -> list[float]:
    """With the paper's loss, and with all our terms."""
    alpha = float(mcae_jax.auto_alpha(data.train, _noise(data)))
    alone = [train_as_usual(data, seed, alpha=k * alpha)[0] for k in ALPHA_FACTORS]
    together = [train_with_our_terms(data, seed, k) for k in ALPHA_FACTORS]
    return [error(data, projected(params, data.test)) for params in (*alone, *together)]


def alphas_line(errors: np.ndarray) -> list[str]:
    line = []
    for grid in np.split(errors, 2):
        own = grid[ALPHA_FACTORS.index(1)]
        line += [
            f"{own:.3g}",
            f"{own / grid.min() - 1:+.0%}",
            f"{ALPHA_FACTORS[grid.argmin()]:.2g}",
        ]
    return line


BASELINES = ["Input", "Plain", "Early stopping", "Weight decay", "Input noise", "Best, projected"]
PARTS: dict[str, tuple[Callable, Callable, list[str]]] = {
    "terms": (terms, terms_line, [*BASELINES, "Ours", "Without curvature", "Against the best"]),
    "alpha": (alphas, alphas_line, ["Error", "Against the best", "Best factor"] * 2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--manifolds", nargs="+")
    parser.add_argument("--poses", help="an .npz file with poses in metres under `train`")
    parser.add_argument("--seeds", type=int, default=3)
    options, manifolds = parser.parse_args(), dict(MANIFOLDS)
    if options.poses:
        manifolds["poses"] = Manifold(
            partial(sampled, np.load(options.poses)["train"]), 8, 300, 0.1
        )
    for measure, summarise, header in map(PARTS.__getitem__, options.parts):
        lines = []
        for name in options.manifolds or manifolds:
            seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
            errors = np.mean([measure(draw(manifolds[name], seed), seed) for seed in seeds], axis=0)
            lines.append([name, *summarise(errors)])
            print(*lines[-1], errors.round(2).tolist(), sep=" | ", flush=True)
        print(f"\n{markdown_table(['Manifold', *header], lines)}\n")


if __name__ == "__main__":
    main()
