"""A command line, its usual arguments, and its errors as one line."""

import io
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from mcae_jax.core.commands.cache import keep_compilations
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
    """Also shortens warnings, keeps compiled code, and lets SIGTERM unwind to remove drafts."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name may not fit the console.
        sys.stdout.reconfigure(errors="backslashreplace")
    usual = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            keep_compilations()
            yield
    except (InputError, OSError, FloatingPointError, MemoryError) as error:
        _say("error", error if str(error) else "out of memory")
        raise typer.Exit(1) from None
    except (RuntimeError, ValueError) as error:
        if not str(error).startswith("RESOURCE_EXHAUSTED"):
            raise
        cause = str(error).splitlines()[0]
        _say("error", f"the device is out of memory; use a smaller batch or model ({cause})")
        raise typer.Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, usual)


def _say(kind: str, message: object) -> None:
    # One write, so that processes sharing a log do not mix their words.
    sys.stderr.write(f"{kind}: {' '.join(str(message).split())}\n")
