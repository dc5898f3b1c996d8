"""What curvature costs on the convolutional networks of the MCAE paper's A.4."""

from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from mcae_jax.commands.benchmark import cost_table, torch_device
from mcae_jax.display import markdown_table
from mcae_jax.geometry.derivatives import flattened, tangents
from mcae_jax.networks.convolutional import convolve_as_product
from mcae_jax.networks.dense import Activation, Autoencoder
from mcae_jax.runs import ModelSettings
from mcae_jax.solvers.metric import invert, matmul, ridged_metric
from mcae_jax.training.benchmark import (
    PAPER,
    TORCH,
    jax_contender,
    jax_contenders,
    median_seconds,
    race,
)

SHAPE, LATENT, BATCH = (32, 32, 3), 64, 8
ITERATIONS = (1, 5, 10, 30, 100, 1000)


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


def step_table(width: float, rounds: int) -> str:
    parts, device = [], torch_device()
    activations: tuple[Activation, ...] = ("relu", "elu")
    for activation in activations:
        network, params, rows = problem(width, activation)
        model = network.encode, network.decode, params, rows
        contenders = jax_contenders(*model, points=[1], paper=False)
        # Eq. 7 linearises the decoder, which loses its fast kernel gradient on CPU. Plain matrix
        # products keep XLA's slow one from flattering the ratio.
        with patch("mcae_jax.networks.convolutional.convolve", convolve_as_product):
            jax.clear_caches()  # JAX remembers how it traced each platform's layer.
            contenders[PAPER, BATCH] = jax_contender(*model, BATCH, "paper")
        jax.clear_caches()
        if device:
            from benchmarks.convolutional_peer import convolutional_pair
            from mcae_jax.commands.torch_peer import torch_contender

            pair = convolutional_pair(LATENT, width, activation)
            contenders[TORCH, BATCH] = torch_contender(*pair, (BATCH, rows[0].size), device)
        parts.append(race(contenders, rounds).assign(activation=activation))
    return cost_table(pd.concat(parts))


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
