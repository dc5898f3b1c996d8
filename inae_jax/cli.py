"""The `inae` command. Slow imports wait until a command runs."""

from mcae_jax.core.commands import Config, Out, Overrides, make_app, one_line_errors

app = make_app()


@app.callback()
def main() -> None:
    """Learn robust features with incremental auto-encoders."""


@app.command()
def train(config: Config, out: Out, overrides: Overrides = None) -> None:
    """Train a stack of layers, score its features and draw them round by round."""
    from inae_jax.run import RunSettings, run
    from mcae_jax.core.config import load_config

    with one_line_errors():
        run(load_config(RunSettings, "inae", config, overrides or ()), out)
