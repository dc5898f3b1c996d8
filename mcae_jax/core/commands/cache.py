"""Keeps compiled programs from one command to the next."""

import warnings
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 128 * 2**20
# JAX lists the whole cache to add a program, which the quickest ones would not repay.
LEAST_COMPILE_SECONDS = 0.1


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
