"""`mcae benchmark`: the MCAE paper's dense networks, beside its Eq. 7 in JAX and PyTorch."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import jax
import pandas as pd
from jax import Array
from pydantic import Field, PositiveInt

from mcae_jax.benchmark.cost import TORCH, jax_contenders, race
from mcae_jax.benchmark.report import cost_figure, cost_table
from mcae_jax.benchmark.timing import machine
from mcae_jax.core.config.schema import Section
from mcae_jax.core.report.pictures import save_figure
from mcae_jax.core.storage.atomic import write_text
from mcae_jax.core.storage.run_folder import running_in
from mcae_jax.networks.dense import Autoencoder
from mcae_jax.runs.run_settings import ModelSettings

COLUMNS, HIDDEN, BATCH = 784, (512, 512), 100
# Eq. 7 takes about 12 MB for each latent dimension.
MOST_LATENT_DIMENSIONS = 256


class BenchmarkSettings(Section):
    latent_dim: tuple[Annotated[int, Field(gt=0, le=MOST_LATENT_DIMENSIONS)], ...] = (16, 32)
    points: tuple[Annotated[int, Field(gt=0, le=BATCH)], ...] = (4, 16)
    rounds: PositiveInt = 5


def benchmark(settings: BenchmarkSettings, folder: Path) -> None:
    with running_in(folder, "MCAE benchmark", settings, device=jax.devices()[0].device_kind):
        print(machine(), flush=True)
        device, parts = torch_device(), []
        for latent in sorted(set(settings.latent_dim)):
            print(f"Compiling and timing the steps at m = {latent}", file=sys.stderr)
            parts.append(_measure(latent, settings, device))
        results = pd.concat(parts, ignore_index=True)
        table = results.to_csv(index=False, float_format="%.5g", lineterminator="\n")
        write_text(folder / "results.csv", table)
        save_figure(cost_figure(results), folder / "results.png")
    sizes = "-".join(map(str, (COLUMNS, *HIDDEN)))
    print(f"One Adam step of {sizes}-m networks at batch {BATCH}, on one device:")
    print(cost_table(results))
    print(f"Wrote {folder / 'results.csv'} and {folder / 'results.png'}")


def dense_problem(latent: int) -> tuple[Autoencoder, Any, Array]:
    """The network, its parameters and a batch."""
    network = ModelSettings(latent_dim=latent, hidden=HIDDEN, output="sigmoid").build((COLUMNS,))
    rows = jax.random.uniform(jax.random.key(0), (BATCH, COLUMNS))
    return network, jax.jit(network.init)(jax.random.key(1)), rows


def torch_device() -> str | None:
    """PyTorch's name for the device that JAX uses. If it has none, this says why."""
    if find_spec("torch") is None:
        print("PyTorch is not installed, so Eq. 7 in torch.func is left out")
        return None
    import torch

    if (backend := jax.default_backend()) == "cpu":
        return "cpu"
    if backend == "gpu" and torch.cuda.is_available():
        return "cuda"
    print(f"PyTorch cannot use this {backend.upper()}, so Eq. 7 in torch.func is left out")
    return None


def _measure(latent: int, settings: BenchmarkSettings, device: str | None) -> pd.DataFrame:
    network, params, rows = dense_problem(latent)
    contenders = jax_contenders(network.encode, network.decode, params, rows, settings.points, True)
    if device:
        from mcae_jax.benchmark.torch_peer import dense_pair, torch_contender

        pair = dense_pair(COLUMNS, HIDDEN, latent)
        contenders[TORCH, BATCH] = torch_contender(*pair, (BATCH, COLUMNS), device)
    results = race(contenders, settings.rounds)
    results.insert(0, "latent_dim", latent)
    return results
