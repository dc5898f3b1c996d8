"""`mcae benchmark`: the MCAE paper's dense networks, beside its Eq. 7 in JAX and PyTorch."""

import sys
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import jax
import pandas as pd
from jax import Array
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from pydantic import Field, PositiveInt

from mcae_jax.commands.pictures import new_figure, save_figure
from mcae_jax.display import markdown_table
from mcae_jax.errors import MOST_LATENT_DIMENSIONS
from mcae_jax.networks.dense import Activation, Autoencoder
from mcae_jax.runs import ModelSettings
from mcae_jax.settings import Section
from mcae_jax.storage.atomic import write_text
from mcae_jax.storage.run_folder import running_in
from mcae_jax.training.benchmark import FAST, PLAIN, TORCH, jax_contenders, machine, race

# Each column's heading and format.
COLUMNS = {
    "latent_dim": ("m", ""),
    "activation": ("Activation", ""),
    "step": ("Step", ""),
    "points": ("Points", ""),
    "ms": ("ms", ".4g"),
    "plain_steps": ("Plain steps", ".1f"),
    "fast_steps": ("Fast steps", ".2f"),
    "gflop": ("GFLOP", ".1f"),
    "memory_mb": ("Memory, MB", ".0f"),
    "compile_s": ("Compile, s", ".1f"),
}
BATCH = 100
# The paper's layers have no room for large latents, and Eq. 7 takes 12 MB for each dimension.
PAPER_SIZES, WIDE_SIZES, WIDE_FROM = (784, 512, 512), (2048, 1024, 1024), 128


def cost_table(results: pd.DataFrame) -> str:
    kept = {name: column for name, column in COLUMNS.items() if name in results}
    rows = [
        ["" if pd.isna(row[name]) else format(row[name], spec) for name, (_, spec) in kept.items()]
        for row in results.to_dict("records")
    ]
    return markdown_table([heading for heading, _ in kept.values()], rows)


def cost_figure(results: pd.DataFrame) -> Figure:
    figure = new_figure(8, 4.5)
    axis = figure.subplots()
    curved = results[results["step"] != PLAIN].sort_values("plain_steps", ascending=False)
    markers = dict(zip(results["activation"].unique(), "o^vDPX*", strict=False))
    colours: dict[tuple, str] = {}
    kinds = curved.groupby(["activation", "step", "points"], sort=False)
    for (activation, step, points), line in kinds:
        line = line.sort_values("latent_dim")
        style = markers[activation] + ("-" if step == FAST else "--")
        colour = colours.setdefault((step, points), f"C{len(colours)}")
        label = f"{step}, at {points}, {activation}"
        axis.plot(line["latent_dim"], line["plain_steps"], style, color=colour, label=label)
    axis.axhline(1, color="black", linestyle=":", label="reconstruction alone")
    axis.set(xscale="log", yscale="log", xlabel="latent dimension", ylabel="time, in plain steps")
    latents = results["latent_dim"].unique()
    axis.set_xticks(latents, map(str, latents))
    axis.xaxis.set_minor_formatter(NullFormatter())
    axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.yaxis.set_major_formatter("{x:g}")
    axis.yaxis.set_minor_formatter(NullFormatter())
    axis.set_title(results["device"].iloc[0], fontsize=9)
    figure.suptitle("The cost of a training step with curvature")
    figure.legend(loc="outside right center", title="Estimator, points, activation")
    return figure


class BenchmarkSettings(Section):
    latent_dim: tuple[Annotated[int, Field(gt=0, le=MOST_LATENT_DIMENSIONS)], ...] = (16, 32)
    activation: tuple[Activation, ...] = ("elu", "relu")
    points: tuple[Annotated[int, Field(gt=0, le=BATCH)], ...] = (4, 16)
    rounds: PositiveInt = 5


def benchmark(settings: BenchmarkSettings, folder: Path) -> None:
    with running_in(folder, "MCAE benchmark", settings, device=jax.devices()[0].device_kind):
        print(machine(), flush=True)
        device, parts = torch_device(), []
        for activation, latent in product(
            dict.fromkeys(settings.activation), sorted(set(settings.latent_dim))
        ):
            print(f"Compiling and timing {activation} at m = {latent}", file=sys.stderr)
            parts.append(_measure(latent, activation, settings, device))
        results = pd.concat(parts, ignore_index=True)
        table = results.to_csv(index=False, float_format="%.5g", lineterminator="\n")
        write_text(folder / "results.csv", table)
        save_figure(cost_figure(results), folder / "results.png")
    paper, wide = ("-".join(map(str, sizes)) for sizes in (PAPER_SIZES, WIDE_SIZES))
    print(f"One Adam step at batch {BATCH} on one device.")
    print(f"The networks are {paper}-m, and from m = {WIDE_FROM} on {wide}-m:")
    print(cost_table(results))
    print(f"Wrote {folder / 'results.csv'} and {folder / 'results.png'}")


def dense_problem(latent: int, activation: Activation = "elu") -> tuple[Autoencoder, Any, Array]:
    """The network, its parameters and a batch."""
    sizes = PAPER_SIZES if latent < WIDE_FROM else WIDE_SIZES
    model = ModelSettings(
        latent_dim=latent, hidden=sizes[1:], activation=activation, output="sigmoid"
    )
    network, rows = model.build(sizes[:1]), jax.random.uniform(jax.random.key(0), (BATCH, sizes[0]))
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


def _measure(
    latent: int, activation: Activation, settings: BenchmarkSettings, device: str | None
) -> pd.DataFrame:
    network, params, rows = dense_problem(latent, activation)
    # Eq. 7 sees no kink, so with ReLU it would be timed on another quantity.
    paper = latent < WIDE_FROM and activation != "relu"
    contenders = jax_contenders(
        network.encode, network.decode, params, rows, settings.points, paper
    )
    if paper and device and activation == "elu":
        from mcae_jax.commands.torch_peer import dense_pair, torch_contender

        pair = dense_pair(PAPER_SIZES[0], PAPER_SIZES[1:], latent)
        contenders[TORCH, BATCH] = torch_contender(*pair, (BATCH, PAPER_SIZES[0]), device)
    results = race(contenders, settings.rounds).assign(activation=activation)
    results.insert(0, "latent_dim", latent)
    return results
