"""The `inae` command. Slow imports wait until a command runs."""

from mcae_jax.core.commands import Config, Out, Overrides, make_app, one_line_errors

app = make_app("Learn robust features with incremental auto-encoders.")


@app.command()
def train(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Train a stack of layers, score its features and draw them round by round."""
    from inae_jax.run import RunSettings, run
    from mcae_jax.core.config import load_config

    with one_line_errors():
        run(load_config(RunSettings, "inae", config, overrides or ()), out)


@app.command()
def experiment(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Compare feature learners over data sets, coefficients and seeds, as in the InAE paper."""
    from inae_jax.experiments.experiment import experiment
    from mcae_jax.core.config import load_config
    from mcae_jax.core.experiments.plan import Plan

    with one_line_errors():
        experiment(load_config(Plan, "inae-experiments", config, overrides or ()), out)
