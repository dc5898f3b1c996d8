"""The costs of curvature that `mcae benchmark` leaves out: its passes, variance and convolutions.

python -m benchmarks.curvature_cost
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks import convolutional_cost
from mcae_jax import curvature_loss, estimate_curvature, reconstruction_loss
from mcae_jax.commands.benchmark import dense_problem
from mcae_jax.display import markdown_table
from mcae_jax.geometry.estimate import Method
from mcae_jax.training.benchmark import machine, median_seconds

VARIANCE_DRAWS = 200


def pass_table(rounds: int, latent: int = 16) -> str:
    """The paper's Table 5. Backward is the value with its gradient, less the value alone."""
    network, params, rows = dense_problem(latent)

    def reconstruction(params: Any, rows: jax.Array, key: jax.Array) -> jax.Array:
        return reconstruction_loss(network.reconstruct_rows(params, rows), rows)

    def curvature(method: Method, params: Any, rows: jax.Array, key: jax.Array) -> jax.Array:
        zs = network.encode_rows(params, rows)
        return curvature_loss(partial(network.decode, params), zs, key, method=method)

    terms: dict[str, Callable[..., jax.Array]] = {
        "reconstruction": reconstruction,
        "curvature, fast": partial(curvature, "fast"),
        "curvature, Eq. 7": partial(curvature, "paper"),
    }
    tasks = {
        (name, kind): partial(jax.jit(function), params, rows, jax.random.key(2))
        for name, term in terms.items()
        for kind, function in (("value", term), ("both", jax.value_and_grad(term)))
    }
    ms = {task: 1e3 * seconds for task, seconds in median_seconds(tasks, 3 * rounds).items()}
    table = [
        [
            name,
            f"{ms[name, 'value']:.1f}",
            f"{ms[name, 'both'] - ms[name, 'value']:.1f}",
            f"{ms[name, 'both'] / ms['reconstruction', 'both']:.1f}",
        ]
        for name in terms
    ]
    return markdown_table(["Term", "Forward, ms", "Backward, ms", "Reconstructions"], table)


def gradient_variance(latent: int, method: Method) -> float:
    """The variance of one draw's gradient at one point, summed over the decoder's parameters."""
    network, params, rows = dense_problem(latent)
    z = network.encode(params, rows[0])

    @jax.jit
    def gradient(params: Any, key: jax.Array) -> jax.Array:
        def estimate(params: Any) -> jax.Array:
            return estimate_curvature(partial(network.decode, params), z, key, method=method)

        return ravel_pytree(jax.grad(estimate)(params)["decoder"])[0]

    total, squares = np.zeros(1), 0.0
    for key in jax.random.split(jax.random.key(3), VARIANCE_DRAWS):
        draw = np.asarray(gradient(params, key), np.float64)
        total, squares = total + draw, squares + np.sum(draw**2)
    squared_mean = np.sum(total**2) / VARIANCE_DRAWS**2
    return (squares - VARIANCE_DRAWS * squared_mean) / (VARIANCE_DRAWS - 1)


def variance_table(latents: Sequence[int]) -> str:
    ratios = [gradient_variance(m, "fast") / gradient_variance(m, "paper") for m in latents]
    row = ["Gradient variance, fast over Eq. 7", *(f"{ratio:.2f}" for ratio in ratios)]
    return markdown_table(["m", *map(str, latents)], [row])


def main() -> None:
    parts = ["passes", "variance", "convolutional", "breakdown"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--latents", nargs="+", type=int, default=[2, 4, 8, 16, 32, 64, 128])
    parser.add_argument("--width", type=float, default=1 / 8, help="of the convolutional networks")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    tables: dict[str, Callable[[], str]] = {
        "passes": lambda: pass_table(options.rounds),
        "variance": lambda: variance_table(options.latents),
        "convolutional": lambda: convolutional_cost.step_table(options.width, options.rounds),
        "breakdown": lambda: convolutional_cost.breakdown_table(options.width, options.rounds),
    }
    print(machine())
    for part in options.parts:
        print(f"\n{tables[part]()}", flush=True)


if __name__ == "__main__":
    main()
