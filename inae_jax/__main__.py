from inae_jax.cli import app

app(prog_name="inae")
