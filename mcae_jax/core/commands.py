"""What the command lines share. It imports nothing slow, so that `--help` is quick."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from mcae_jax.core.errors import InputError

Config = Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped config.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(help="Settings to change, such as train.epochs=10.")
]
Out = Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.")]


def make_app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )


@contextmanager
def one_line_errors() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name may not fit the console.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (InputError, OSError, FloatingPointError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        raise typer.Exit(1) from None
