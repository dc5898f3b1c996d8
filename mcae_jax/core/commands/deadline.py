"""Ends a command soon after SIGTERM or Ctrl-C, whatever it is doing."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mcae_jax.core.storage.atomic import remove_temporary

GRACE_SECONDS = 2
SHOW_CURSOR = b"\x1b[?25h"  # A progress bar hides it.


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
