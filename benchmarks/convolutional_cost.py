"""What curvature costs on the convolutional networks of the MCAE paper's A.4."""

from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import compile_steps, median_seconds
from mcae_jax.core.convolutional import convolve, convolve_as_product
from mcae_jax.core.networks import Activation, Autoencoder
from mcae_jax.core.report.tables import markdown_table
from mcae_jax.geometry.derivatives import flattened, tangents
from mcae_jax.geometry.metric import invert, matmul, ridged_metric
from mcae_jax.runs.fit import mcae_loss
from mcae_jax.runs.settings import CurvatureSettings, ModelSettings

SHAPE, LATENT, BATCH = (32, 32, 3), 64, 8
ITERATIONS = (1, 5, 10, 30, 100, 1000)
PENALTIES = {
    "plain": CurvatureSettings(alpha=0),
    "fast, 1 point": CurvatureSettings(alpha=1e-3, points=1),
    "fast": CurvatureSettings(alpha=1e-3),
    "Eq. 7, JAX": CurvatureSettings(alpha=1e-3, method="paper"),
}


def problem(width: float, activation: Activation) -> tuple[Autoencoder, Any, jax.Array]:
    network = ModelSettings(
        latent_dim=LATENT,
        network="convolutional",
        width=width,
        activation=activation,
        output="sigmoid",
    ).build(SHAPE)
    rows = jax.random.uniform(jax.random.key(0), (BATCH, *SHAPE))
    return network, jax.jit(network.init)(jax.random.key(1)), rows


def step_table(width: float, rounds: int, with_torch: bool) -> str:
    table = []
    activations: tuple[Activation, ...] = ("relu", "elu")
    for activation in activations:
        network, params, rows = problem(width, activation)
        tasks, counts = {}, {}
        for name, penalty in PENALTIES.items():
            loss = mcae_loss(network, penalty, BATCH)
            # Eq. 7 linearises the decoder, which loses its fast kernel gradient. Plain matrix
            # products keep XLA's slow one from flattering the ratio.
            suited = convolve_as_product if penalty.method == "paper" else convolve
            with patch("mcae_jax.core.convolutional.convolve", suited):
                tasks[name], counts[name] = compile_steps(loss, params, rows, 1)
        if with_torch:
            from benchmarks.torch_peer import TorchStep, convolutional_pair

            pair = convolutional_pair(LATENT, width, activation)
            peer = TorchStep(*pair, (BATCH, int(np.prod(SHAPE))), jax.default_backend() == "gpu")
            tasks["Eq. 7, torch.func"] = peer
        seconds = median_seconds(tasks, rounds)
        table += [
            [
                activation,
                name,
                f"{1e3 * time:.0f}",
                f"{time / seconds['plain']:.1f}",
                f"{time / seconds['fast']:.1f}",
                f"{counts[name]['flops'] / 1e9:.1f}" if name in counts else "",
                f"{counts[name]['bytes'] / 1e6:.0f}" if name in counts else "",
            ]
            for name, time in seconds.items()
        ]
    header = ["Activation", "Step", "ms", "Plain steps", "Fast steps", "GFLOP", "Memory, MB"]
    return markdown_table(header, table)


def breakdown_table(width: float, rounds: int) -> str:
    """The paper's Tables 6 and 7. Each operation is given its inputs and is waited for."""
    network, params, rows = problem(width, "relu")
    zs = jax.jit(network.encode_rows)(params, rows)

    def frame(params: Any, z: jax.Array) -> jax.Array:
        return tangents(flattened(partial(network.decode, params)), z)

    def slope(params: Any, z: jax.Array, direction: jax.Array, w: jax.Array) -> jax.Array:
        def project(z: jax.Array) -> jax.Array:
            at_z = frame(params, z)
            return matmul(matmul(invert(ridged_metric(at_z), None), matmul(at_z, w)), at_z)

        return jax.jvp(project, (z,), (direction,))[1]

    jacobians = jax.jit(jax.vmap(frame, (None, 0)))
    gram, slopes = jax.jit(jax.vmap(ridged_metric)), jax.jit(jax.vmap(slope, (None, 0, 0, 0)))
    frames = jacobians(params, zs)
    metrics = gram(frames)
    v = jax.random.normal(jax.random.key(2), zs.shape)
    w = jax.random.normal(jax.random.key(3), (BATCH, frames.shape[-1]))
    exact = np.linalg.inv(np.asarray(metrics, np.float64))
    inverses = {
        f"G⁻¹, Newton-Schulz, {count}" if count else "G⁻¹, direct": partial(
            jax.jit(jax.vmap(lambda metric, count=count: invert(metric, count))), metrics
        )
        for count in (None, *ITERATIONS)
    }
    raised = jnp.einsum("bij,bj->bi", exact.astype(np.float32), v)
    tasks = {
        "J": partial(jacobians, params, zs),
        "G = JᵀJ": partial(gram, frames),
        "∂(P w)/∂z along v, with its own J": partial(slopes, params, zs, v, w),
        "The same along G⁻¹ v": partial(slopes, params, zs, raised, w),
        **inverses,
    }

    def error(name: str) -> str:
        misses = np.linalg.norm(inverses[name]() - exact, axis=(1, 2))
        return f"{100 * np.mean(misses / np.linalg.norm(exact, axis=(1, 2))):.2g}"

    table = [
        [name, f"{1e3 * seconds:.1f}", error(name) if name in inverses else ""]
        for name, seconds in median_seconds(tasks, rounds).items()
    ]
    return markdown_table(["Operation", "ms", "Error, %"], table)
