from inae_jax.commands.cli import app

app(prog_name="inae")
