"""What both command lines share: arguments, one-line errors, the cache and signals."""

import io
import logging
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from mcae_jax.errors import InputError
from mcae_jax.storage.atomic import remove_temporary

MOST_BYTES = 128 * 2**20
# JAX lists the whole cache to add a program, which the quickest ones would not repay.
LEAST_COMPILE_SECONDS = 0.1
GRACE_SECONDS = 2
SHOW_CURSOR = b"\x1b[?25h"  # A progress bar hides it.
Config = Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped config.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(help="Settings to change, such as train.epochs=10.")
]
Out = Annotated[Path, typer.Option(help="The run's folder. The same command resumes it.")]


def keep_compilations() -> None:
    """In the user's cache folder, unless JAX has been given another or told to keep none."""
    import jax

    options = jax.config.values
    if options["jax_compilation_cache_dir"] is None and options["jax_enable_compilation_cache"]:
        with suppress(OSError):
            folder = _folder()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)  # Whoever can write there can run code as this user.
            for entry in folder.glob("*-cache"):
                # A write that was cut off has no time of use, and JAX would add nothing after it.
                if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                    entry.unlink(missing_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", LEAST_COMPILE_SECONDS)
            # A full disk or a damaged entry only costs the time to compile.
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation")


def keep_no_compilations() -> None:
    """For one of several processes. A folder that the user has named stays in use.

    Only process 0 writes to the cache. On GPUs the processes compile together, so those with a home
    of their own would wait for one that has found the program in its cache.
    """
    import jax

    if jax.config.values["jax_compilation_cache_dir"] == str(_folder()):
        jax.config.update("jax_compilation_cache_dir", None)


def _folder() -> Path:
    return platformdirs.user_cache_path("mcae-jax", appauthor=False)


@contextmanager
def stopping_promptly() -> Iterator[None]:
    """For work that has no checkpoint to save, and for imports.

    Python answers a signal only once a call into XLA or LAPACK has returned, and drops the
    exception if it is raised in a callback of the garbage collector. So a thread listens too.
    It skips the interpreter's shutdown, which crashes while XLA is still compiling.
    """
    reader, writer = socket.socketpair()
    ended = threading.Event()

    def watch() -> None:
        with reader:
            while received := reader.recv(1):
                if received[0] in (signal.SIGTERM, signal.SIGINT):
                    ended.wait(GRACE_SECONDS)
                    remove_temporary()
                    if os.isatty(2):
                        os.write(2, SHOW_CURSOR)
                    os._exit(128 + received[0])

    writer.setblocking(False)
    usual = signal.set_wakeup_fd(writer.fileno())
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(usual)
        writer.close()
        watcher.join()


def make_app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Also shortens warnings, keeps compiled code, and lets SIGTERM unwind to remove drafts."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name may not fit the console.
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it also raises.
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
