"""The `mcae` command. Slow imports wait until a command runs."""

from pathlib import Path

from mcae_jax.core.commands import Config, Out, Overrides, make_app, one_line_errors

app = make_app("Learn a manifold from few or noisy samples with minimum-curvature autoencoders.")


@app.command()
def train(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Train an autoencoder, print its errors beside PCA's and draw the result."""
    from mcae_jax.core.config import load_config
    from mcae_jax.runs.run import run
    from mcae_jax.runs.settings import RunSettings

    with one_line_errors():
        run(load_config(RunSettings, "mcae", config, overrides or ()), out)


@app.command()
def experiment(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Compare methods over conditions, coefficients and seeds, as in the MCAE paper."""
    from mcae_jax.core.config import load_config
    from mcae_jax.experiments.experiment import experiment
    from mcae_jax.experiments.settings import McaePlan

    with one_line_errors():
        experiment(load_config(McaePlan, "mcae-experiments", config, overrides or ()), out)


@app.command()
def demo(out: Out = Path("mcae-demo")) -> None:
    """Train with and without curvature on a noisy sine curve and on noisy digits."""
    from mcae_jax.runs.demo import demo

    with one_line_errors():
        demo(out)
