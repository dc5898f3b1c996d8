"""Counts the kernels that XLA's GPU compiler makes of each accelerator path. No card is needed.

make gpu-kernels

Nothing runs, so these are counts and never times. Autotuning is off, as it needs a card.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import SingleDeviceSharding

import inae_jax
import mcae_jax
from inae_jax.graph import neighbours
from mcae_jax.display import markdown_table
from mcae_jax.networks.dense import Activation
from mcae_jax.runs import ModelSettings

# An H100 SXM, as XLA describes it.
CARD = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "cuda_compute_capability": "{ major: 9 }",
}
LAUNCH = re.compile(r" (?:fusion|custom-call|sort|scatter|cholesky|triangular-solve)\(")
Program = tuple[Callable[..., Any], tuple]


def compiled_for_gpu(function: Callable[..., Any], arguments: tuple) -> Any:
    figures = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = (
        f"gpu_device_info {{ {figures} }} platform_name: 'CUDA' "
        "dnn_version_info { major: 9 minor: 10 } device_description_str: 'NVIDIA H100'"
    )
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    card = SingleDeviceSharding(topology.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=card), arguments
    )
    return jax.jit(function).lower(*shapes).compile()


def launches(text: str) -> tuple[int, int]:
    """Those outside loops, and those in one turn of every loop and branch."""
    blocks = dict(re.findall(r"(?ms)^(?:ENTRY )?%?([\w.-]+) \(.*?\{$(.*?)^\}", text))
    nested = re.findall(r"(?:body|condition)=%?([\w.-]+)|branch_computations=\{(.*?)\}", text)
    names = {name for pair in nested for name in re.findall(r"[\w.-]+", " ".join(pair))}
    outside = len(LAUNCH.findall(text.partition("\nENTRY")[2]))
    return outside, sum(len(LAUNCH.findall(blocks[name])) for name in names)


def gradient(model: ModelSettings, shape: tuple[int, ...], **curvature: Any) -> Program:
    """Of Eq. 6 at batch 100, or without options of the reconstruction alone."""
    network, key = model.build(shape), jax.random.key(0)

    def loss(params: Any, rows: jax.Array, key: jax.Array) -> jax.Array:
        zs, decode = network.encode_rows(params, rows), partial(network.decode, params)
        fit = mcae_jax.reconstruction_loss(jax.vmap(decode)(zs), rows)
        options = (
            {"encode": partial(network.encode, params)} if "encode" in curvature else curvature
        )
        return fit + 1e-3 * mcae_jax.curvature_loss(decode, zs, key, **options) if options else fit

    return jax.grad(loss), (jax.eval_shape(network.init, key), np.ones((100, *shape), "f"), key)


def programs() -> Iterator[tuple[str, Program]]:
    def dense(activation: Activation, **curvature: Any) -> Program:
        model = ModelSettings(latent_dim=16, activation=activation, output="sigmoid")
        return gradient(model, (784,), **curvature)

    yield "Dense networks, plain", dense("elu")
    yield "With curvature, ELU", dense("elu", method="fast")
    yield "With curvature, ReLU", dense("relu", method="fast")
    yield "In the encoder's frame, ELU", dense("elu", encode=True)
    yield "In the encoder's frame, ReLU", dense("relu", encode=True)
    yield "With matrix-free curvature, ELU", dense("elu", method="matrix_free")
    yield "With Eq. 7, ELU", dense("elu", method="paper")
    model = ModelSettings(latent_dim=64, network="convolutional", activation="relu")
    yield "Convolutional networks, plain", gradient(model, (32, 32, 3))
    yield "With curvature at one point, ReLU", gradient(model, (32, 32, 3), points=1)

    rows = np.random.default_rng(0).normal(size=(10_000, 256)).astype(np.float32)
    graph = inae_jax.knn_graph(rows[:, :4], 10)
    yield "The solve", (lambda graph, h: inae_jax.diffuse(graph, h, 1.0).value, (graph, rows))
    blocks = np.zeros((3, neighbours.ACCELERATOR_BLOCKS[0]), np.int32)
    search = lambda rows, ids: neighbours._search_by_products(rows, rows[:, 0], 10, ids)  # noqa: E731
    yield "The neighbour search", (search, (rows, blocks))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    table = []
    for name, program in programs():
        compiled = compiled_for_gpu(*program)
        megabytes = compiled.memory_analysis().temp_size_in_bytes / 1e6
        table.append([name, *map(str, launches(compiled.as_text())), f"{megabytes:.0f}"])
    print(f"JAX {jax.__version__}, compiled for an H100 and not run:")
    print(markdown_table(["Program", "Kernels", "In loops", "Memory, MB"], table))


if __name__ == "__main__":
    main()
