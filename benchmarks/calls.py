"""The CPU time of each public function and command, outside `jit`: its first call and later ones.

python -m benchmarks.calls [NAME ...] [--sizes small large]

Each figure comes from a new process, without the imports. Every call gets new weights and rows.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from jax import Array

import inae_jax as i
import mcae_jax as m
from mcae_jax.display import markdown_table

# Later calls are repeated until there are this many, or they have taken this many seconds.
REPEATS, SECONDS = 5, 2


class Size(NamedTuple):
    decoder: tuple[int, ...]
    batch: int
    table: tuple[int, int]


SIZES = {
    "small": Size((2, 32, 6), 100, (300, 8)),
    "large": Size((16, 256, 256, 784), 500, (3000, 40)),
}


def network(layers: list[tuple[Array, Array]], x: Array) -> Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.elu(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def reconstruction(params: Any, rows: Array, key: Array) -> tuple[Array, dict]:
    return m.reconstruction_loss(network(params[1], network(params[0], rows)), rows), {}


class Inputs:
    """An autoencoder with a batch, and a noisy table of a curved sheet, made without compiling."""

    def __init__(self, size: Size, seed: int, folder: Path) -> None:
        random = np.random.default_rng(seed)

        def normal(*shape: int, scale: float = 1) -> Array:
            return jax.device_put(np.float32(random.normal(0, scale, shape)))

        self.params = [
            [(normal(a, b, scale=a**-0.5), normal(b, scale=0.5)) for a, b in pairwise(widths)]
            for widths in (size.decoder[::-1], size.decoder)
        ]
        self.encode, self.decode = (partial(network, layers) for layers in self.params)
        latent, outputs = size.decoder[0], size.decoder[-1]
        self.a, self.b = normal(latent, scale=0.5), normal(latent, scale=0.5)
        self.x, self.key = normal(outputs, scale=0.1), jax.random.key(seed)
        self.zs, self.rows = normal(size.batch, latent), normal(size.batch, outputs)
        self.neighbours = normal(size.batch, 4, outputs)
        count, columns = size.table
        phases = random.normal(size=(count, 2)) @ random.normal(size=(2, columns))
        self.table = random.normal(np.sin(phases), 0.1)
        self.folder, self.cache = folder / str(seed), folder / "cache"
        self.folder.mkdir()

    @cached_property
    def graph(self) -> Any:
        return i.knn_graph(self.table)

    @cached_property
    def state(self) -> Any:
        return m.init_state(self.params, OPTIMIZER, self.key)

    @cached_property
    def saved(self) -> Path:
        m.save_state(self.folder, self.state)
        return self.folder

    @cached_property
    def model(self) -> Any:
        return m.MCAE(max_steps=100, random_state=0, verbose=False).fit(self.table)

    @cached_property
    def file(self) -> Path:
        pd.DataFrame(self.table).add_prefix("x").to_csv(path := self.folder / "in.csv", index=False)
        return path


def command(package: str, name: str, given: Inputs, source: Path) -> None:
    """With its imports. The first call finds no compiled programs on disk."""
    arguments = [sys.executable, "-m", package, name, source, "-o", given.folder / "out.csv"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(given.cache)}
    subprocess.run(list(map(str, arguments)), env=environment, check=True, capture_output=True)


OPTIMIZER = optax.adam(1e-3)
# Each makes its arguments ready, and gives the call that is timed.
CALLS: dict[str, Callable[[Inputs], Callable[[], Any]]] = {
    "project": lambda g: partial(m.project, g.decode, g.x, g.a),
    "project, support": lambda g: partial(m.project, g.decode, g.x, g.a, support=g.zs),
    "geodesic": lambda g: partial(m.geodesic, g.decode, g.a, g.b),
    "geodesic, support": lambda g: partial(m.geodesic, g.decode, g.a, g.b, support=g.zs),
    "exp_map": lambda g: partial(m.exp_map, g.decode, g.a, g.b),
    "log_map": lambda g: partial(m.log_map, g.decode, g.a, g.b),
    "geodesic_distances": lambda g: partial(m.geodesic_distances, g.decode, np.asarray(g.zs)[:50]),
    "parallel_transport": lambda g: partial(
        m.parallel_transport, g.decode, np.linspace(g.a, g.b, 33), g.b
    ),
    "local_geometry": lambda g: partial(m.local_geometry, g.decode, g.a),
    "pullback_metric": lambda g: partial(m.pullback_metric, g.decode, g.a),
    "volume_element": lambda g: partial(m.volume_element, g.decode, g.a),
    "extrinsic_curvature": lambda g: partial(m.extrinsic_curvature, g.decode, g.a),
    "intrinsic_curvature": lambda g: partial(m.intrinsic_curvature, g.decode, g.a),
    "estimate_curvature": lambda g: partial(m.estimate_curvature, g.decode, g.a, g.key),
    "check_decoder": lambda g: partial(m.check_decoder, g.decode, g.zs),
    "curvature_loss": lambda g: partial(m.curvature_loss, g.decode, g.zs, g.key),
    "dcae_loss": lambda g: partial(m.dcae_loss, g.decode, g.zs, g.key),
    "dhae_loss": lambda g: partial(m.dhae_loss, g.decode, g.zs, g.key),
    "irae_loss": lambda g: partial(m.irae_loss, g.decode, g.zs, g.key),
    "dae_loss": lambda g: partial(m.dae_loss, g.encode, g.decode, g.rows, g.key, noise=0.1),
    "rcae_loss": lambda g: partial(m.rcae_loss, g.encode, g.decode, g.rows, g.key),
    "nrae_loss": lambda g: partial(m.nrae_loss, g.encode, g.decode, g.rows, g.neighbours, weight=1),
    "vae_loss": lambda g: partial(
        m.vae_loss, lambda x: (g.encode(x), g.a), g.decode, g.rows, g.key, beta=1
    ),
    "recorruption_loss": lambda g: partial(
        m.recorruption_loss, g.encode, g.decode, g.rows, g.key, noise=0.1
    ),
    "stein_risk": lambda g: partial(
        m.stein_risk, lambda x: g.decode(g.encode(x)), g.rows, g.key, noise=0.1
    ),
    "auto_alpha": lambda g: partial(m.auto_alpha, g.table, 0.1),
    "estimate_noise": lambda g: partial(m.estimate_noise, g.table),
    "warm_start": lambda g: partial(m.warm_start, g.table, 2, 0.1),
    "mcae_objective": lambda g: partial(m.mcae_objective, g.table, 2),
    "train, 100 steps": lambda g: partial(
        m.train, reconstruction, g.state, OPTIMIZER, np.asarray(g.rows), steps=100, progress=False
    ),
    "save_state": lambda g: partial(m.save_state, g.folder, g.state),
    "restore_state": lambda g: partial(m.restore_state, g.saved, g.state),
    "MCAE.fit": lambda g: partial(m.MCAE(random_state=0, verbose=False).fit, g.table),
    "MCAE.denoise": lambda g: partial(g.model.denoise, g.table[::-1]),
    "MCAE.transform": lambda g: partial(g.model.transform, g.table[::-1]),
    "knn_graph": lambda g: partial(i.knn_graph, g.table),
    "adaptive_graph": lambda g: partial(i.adaptive_graph, g.table),
    "diffuse": lambda g: partial(i.diffuse, g.graph, g.table, 30.0),
    "diffusion_embedding": lambda g: partial(i.diffusion_embedding, g.graph, g.table, 30.0),
    "interpolate": lambda g: partial(i.interpolate, g.table, g.table, -g.table),
    "diffusion_loss": lambda g: partial(i.diffusion_loss, g.graph, g.table, -g.table, 30.0),
    "InAE.fit": lambda g: partial(i.InAE(random_state=0).fit, g.table),
    "mcae denoise": lambda g: partial(command, "mcae_jax", "denoise", g, g.file),
    "mcae embed": lambda g: partial(command, "mcae_jax", "embed", g, g.file),
    "inae features": lambda g: partial(command, "inae_jax", "features", g, g.file),
}


def cpu_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(name: str, size: str) -> tuple[float, float]:
    """The seconds of the first call, and the median of the later ones."""
    jax.config.update("jax_enable_compilation_cache", False)
    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        while len(times) <= REPEATS and sum(times[1:]) < SECONDS:
            call = CALLS[name](Inputs(SIZES[size], len(times), Path(folder)))
            start = cpu_time()
            jax.block_until_ready(call())
            times.append(cpu_time() - start)
    return times[0], statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {list(CALLS)}")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    if unknown := set(options.names) - set(CALLS):
        parser.error(f"there is no call named {unknown.pop()!r}")
    lines = []
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in options.names or CALLS:
            times = (pool.submit(measure, name, size).result() for size in options.sizes)
            lines.append([f"`{name}`", *(f"{each:.3f}" for pair in times for each in pair)])
            print(*lines[-1], file=sys.stderr)
    columns = [f"{call}, {size}, s" for size in options.sizes for call in ("First", "Later")]
    print(markdown_table(["Call", *columns], lines))


if __name__ == "__main__":
    main()
