"""The `inae` command. Slow imports wait until a command runs."""

from typing import Annotated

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

app = make_app("Learn robust features with incremental auto-encoders.")


@app.command()
def features(
    source: flags.Source,
    out: flags.OutFile,
    force: flags.Force = False,
    save_model: flags.SaveModel = None,
    model: flags.UseModel = None,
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
    hidden: Annotated[list[int] | None, flags.fitting("A layer's width; repeat to stack.")] = None,
    steps_per_round: Annotated[int | None, flags.fitting("Fewer steps train sooner.")] = None,
    seed: flags.Seed = None,
) -> None:
    """Write each row's learnt features beside the columns that label it."""
    given = dict(locals())
    with stopping_promptly(), one_line_errors():
        from inae_jax.commands.features import run

        run(
            flags.make_job(given),
            {"hidden": hidden, "steps_per_round": steps_per_round, "seed": seed},
        )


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
    """Train a stack of layers, score its features and draw them round by round."""
    with stopping_promptly():
        from inae_jax.commands.train import RunSettings, run
        from mcae_jax.commands.configs import load_config

    with one_line_errors():
        settings = load_config(RunSettings, "inae", config, overrides or ())
        with cluster.joined(out, distributed, coordinator, processes, process_id, heartbeat):
            run(settings, out)


@app.command()
def experiment(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Compare feature learners over data sets, coefficients and seeds, as in the InAE paper."""
    with stopping_promptly():
        from inae_jax.commands.experiment import experiment
        from mcae_jax.commands.configs import load_config
        from mcae_jax.commands.experiments.plan import Plan

    with one_line_errors():
        experiment(load_config(Plan, "inae-experiments", config, overrides or ()), out)
