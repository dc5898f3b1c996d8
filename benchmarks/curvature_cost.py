"""What the curvature penalty costs, against a plain step and against the paper's Eq. 7.

python -m benchmarks.curvature_cost --out out/curvature data.source=FILE data.test_source=FILE
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks import convolutional_cost
from benchmarks.curvature_points import points_table
from benchmarks.timing import compile_steps, machine, median_seconds
from mcae_jax import curvature_loss, estimate_curvature
from mcae_jax.core.networks import Autoencoder
from mcae_jax.core.report.tables import markdown_table
from mcae_jax.geometry.estimate import Method
from mcae_jax.runs.fit import mcae_loss
from mcae_jax.runs.settings import CurvatureSettings, ModelSettings

COLUMNS, HIDDEN, BATCH = 784, (512, 512), 100
STEPS_PER_CALL = 4
VARIANCE_DRAWS = 200
PLAIN, FAST, TORCH = "plain", "fast", "Eq. 7, torch.func"
PENALTIES = {
    PLAIN: CurvatureSettings(alpha=0),
    FAST: CurvatureSettings(alpha=1e-3),
    "Eq. 7, JAX": CurvatureSettings(alpha=1e-3, method="paper"),
}


def problem(latent: int) -> tuple[Autoencoder, Any, jax.Array]:
    network = ModelSettings(latent_dim=latent, hidden=HIDDEN, output="sigmoid").build((COLUMNS,))
    rows = jax.random.uniform(jax.random.key(0), (BATCH, COLUMNS))
    return network, jax.jit(network.init)(jax.random.key(1)), rows


def step_table(latents: Sequence[int], rounds: int, with_torch: bool) -> str:
    table = []
    for latent in latents:
        network, params, rows = problem(latent)
        tasks, counts = {}, {}
        for name, penalty in PENALTIES.items():
            loss = mcae_loss(network, penalty, BATCH)
            tasks[name], counts[name] = compile_steps(loss, params, rows, STEPS_PER_CALL)
        if with_torch:
            from benchmarks.torch_peer import TorchStep, dense_pair

            pair = dense_pair(COLUMNS, HIDDEN, latent)
            peer = TorchStep(*pair, (BATCH, COLUMNS), jax.default_backend() == "gpu")
            tasks[TORCH] = partial(peer, STEPS_PER_CALL)
            counts[TORCH] = {"flops": peer.flops(), "bytes": peer.working_bytes()}
        seconds = median_seconds(tasks, rounds)
        table += [
            [
                latent,
                name,
                f"{1e3 * seconds[name] / STEPS_PER_CALL:.1f}",
                f"{seconds[name] / seconds[PLAIN]:.1f}",
                f"{seconds[name] / seconds[FAST]:.1f}",
                f"{count['compile']:.1f}" if "compile" in count else "",
                f"{count['flops'] / 1e9:.1f}",
                f"{count['bytes'] / 1e6:.0f}",
            ]
            for name, count in counts.items()
        ]
    header = ["m", "Step", "ms", "Plain steps", "Fast steps", "Compile, s", "GFLOP", "Memory, MB"]
    return markdown_table(header, table)


def pass_table(rounds: int, latent: int = 16) -> str:
    """The paper's Table 5. Backward is the value with its gradient, less the value alone."""
    network, params, rows = problem(latent)

    def reconstruction(params: Any, rows: jax.Array, key: jax.Array) -> jax.Array:
        return mcae_loss(network, PENALTIES[PLAIN], BATCH)(params, rows, key)[0]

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
    network, params, rows = problem(latent)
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
    parts = ["steps", "passes", "variance", "points", "convolutional", "breakdown"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="changes to the fashion_mnist config")
    parser.add_argument("--out", type=Path, default=Path("out/curvature"))
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--latents", nargs="+", type=int, default=[2, 4, 8, 16, 32, 64, 128])
    parser.add_argument("--points", nargs="+", type=int, default=[4, 8, 16, 100])
    parser.add_argument("--width", type=float, default=1 / 8, help="of the convolutional networks")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-torch", action="store_true")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    tables: dict[str, Callable[[], str]] = {
        "steps": lambda: step_table(options.latents, options.rounds, not options.no_torch),
        "passes": lambda: pass_table(options.rounds),
        "variance": lambda: variance_table(options.latents),
        "points": lambda: points_table(options.overrides, options.points, options.out),
        "convolutional": lambda: convolutional_cost.step_table(
            options.width, options.rounds, not options.no_torch
        ),
        "breakdown": lambda: convolutional_cost.breakdown_table(options.width, options.rounds),
    }
    for part in options.parts:
        text = f"{machine()}\n\n{tables[part]()}\n"
        print(text, flush=True)
        (options.out / f"{part}.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
