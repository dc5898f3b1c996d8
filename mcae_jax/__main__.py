from mcae_jax.cli import app

app(prog_name="mcae")
