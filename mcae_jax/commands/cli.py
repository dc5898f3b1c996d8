"""The `mcae` command. Slow imports wait until a command runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mcae_jax.commands import cluster
from mcae_jax.commands import file_options as flags
from mcae_jax.commands.app import (
    Config,
    Out,
    Overrides,
    make_app,
    one_line_errors,
    stopping_promptly,
)
from mcae_jax.noise.kinds import KINDS

app = make_app("Learn a manifold from few or noisy samples with minimum-curvature autoencoders.")


def _in_time(help: str, min: int | None = None) -> Any:
    return typer.Option(help=help, min=min, rich_help_panel="Recordings")


@app.command("embed", help="Write each row's coordinates on the manifold, and a report.")
@app.command("denoise", help="Write the same file with less noise and no gaps, and a report.")
def clean(
    context: typer.Context,
    source: flags.Source,
    out: flags.OutFile,
    force: flags.Force = False,
    save_model: flags.SaveModel = None,
    model: flags.UseModel = None,
    color_by: Annotated[
        str | None, typer.Option(help="Colour the report's embedding by this column.")
    ] = None,
    changes: Annotated[
        Path | None,
        typer.Option(help="Mark each cell in this file as kept, smoothed, filled and so on."),
    ] = None,
    errors: Annotated[
        Path | None, typer.Option(help="Write each cell's standard error to this file.")
    ] = None,
    repeat: Annotated[
        Path | None,
        typer.Option(help="A second measurement of the same things, which settles the noise."),
    ] = None,
    keep_jumps: Annotated[
        bool | None,
        typer.Option(
            "--keep-jumps/--replace-jumps",
            help="Keep or replace every jump. By default, only noisy tracked positions lose them.",
        ),
    ] = None,
    temporal: Annotated[
        bool | None, _in_time("Whether the rows are in time order. denoise finds out by itself.")
    ] = None,
    groups: Annotated[
        str | None, _in_time("A column that labels clips, tracks or subjects.")
    ] = None,
    time: Annotated[str | None, _in_time("The column of times or frame numbers.")] = None,
    max_gap: Annotated[int | None, _in_time("Leave gaps of more frames empty.", min=0)] = None,
    columns: flags.Columns = None,
    keep: flags.Keep = None,
    missing: flags.Missing = None,
    min_likelihood: flags.MinLikelihood = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    header_rows: flags.HeaderRows = None,
    array: flags.ArrayName = None,
    table: flags.TableName = None,
    keep_zeros: flags.KeepZeros = False,
    dim: Annotated[int | None, flags.fitting("The manifold's dimension.")] = None,
    noise: Annotated[
        float | None,
        flags.fitting("Its standard deviation. With 0, a fit moves rows onto the manifold."),
    ] = None,
    noise_kind: Annotated[str | None, flags.fitting(f"One of {', '.join(KINDS)}.")] = None,
    alpha: Annotated[float | None, flags.fitting("The weight of curvature.")] = None,
    bounds: Annotated[
        tuple[float, float] | None, flags.fitting("The lowest and highest clean value.")
    ] = None,
    max_steps: Annotated[int | None, flags.fitting("A cap on each run of training.")] = None,
    seed: flags.Seed = None,
) -> None:
    given = dict(locals())
    names = "dim", "noise", "noise_kind", "alpha", "bounds", "max_steps", "seed"
    fitting = {name: given[name] for name in names}
    with stopping_promptly(), one_line_errors():
        from mcae_jax.commands.denoise.command import run
        from mcae_jax.commands.denoise.findings import Request

        embeds = context.info_name == "embed"
        request = Request(embeds, color_by, keep_jumps, changes, temporal, max_gap, errors, repeat)
        run(flags.make_job(given), request, fitting)


@app.command()
def train(
    config: Config,
    out: Out,
    overrides: Overrides = None,
    distributed: cluster.Distributed = False,
    coordinator: cluster.Coordinator = None,
    processes: cluster.Processes = None,
    process_id: cluster.ProcessId = None,
    heartbeat: cluster.Heartbeat = cluster.HEARTBEAT_SECONDS,
) -> None:
    """Train an autoencoder, print its errors beside PCA's and draw the result."""
    with stopping_promptly():
        from mcae_jax.commands.configs import load_config
        from mcae_jax.commands.train import train_config
        from mcae_jax.runs import RunSettings

    with one_line_errors():
        settings = load_config(RunSettings, "mcae", config, overrides or ())
        with cluster.joined(out, distributed, coordinator, processes, process_id, heartbeat):
            train_config(settings, out)


@app.command()
def experiment(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Compare methods over conditions, coefficients and seeds, as in the MCAE paper."""
    with stopping_promptly():
        from mcae_jax.commands.configs import load_config
        from mcae_jax.commands.experiments.experiment import experiment
        from mcae_jax.commands.experiments.scoring import McaePlan

    with one_line_errors():
        experiment(load_config(McaePlan, "mcae-experiments", config, overrides or ()), out)


@app.command()
def benchmark(
    out: Annotated[Path, typer.Option(help="The folder for results.csv and results.png.")],
    latent_dim: Annotated[
        list[int] | None, typer.Option(help="Up to 1,024. Repeat it; 16 and 32 unless given.")
    ] = None,
    activation: Annotated[
        list[str] | None, typer.Option(help="Repeat it; elu and relu unless given.")
    ] = None,
    points: Annotated[
        list[int] | None, typer.Option(help="Beside all 100. Repeat it; 4 and 16 unless given.")
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="Turns for each step; 5 unless given.")] = None,
) -> None:
    """Time a step with curvature on this machine, beside reconstruction and the paper's Eq. 7."""
    with stopping_promptly():
        from mcae_jax.commands.benchmark import BenchmarkSettings, benchmark
        from mcae_jax.settings import validated

    given = {"latent_dim": latent_dim, "activation": activation, "points": points, "rounds": rounds}
    with one_line_errors():
        chosen = {name: value for name, value in given.items() if value is not None}
        benchmark(validated(BenchmarkSettings, chosen), out)


@app.command()
def demo(out: Out = Path("mcae-demo")) -> None:
    """Train with and without curvature on a sine curve and on digits, and clean a table."""
    with stopping_promptly():
        from mcae_jax.commands.demo import demo, demo_table

    with one_line_errors():
        demo(out)
        demo_table(out)
