from mcae_jax.commands.cli import app

app(prog_name="mcae")
