"""Holds back SIGTERM and Ctrl-C until the run has been saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass
class Held:
    number: int = 0


@contextmanager
def holding_signals(wanted: bool) -> Iterator[Held]:
    """The signal in `Held` takes effect when the block ends. A second Ctrl-C does so at once."""
    held = Held()
    handlers: dict[int, Any] = {}

    def deliver(number: int, frame: Any = None) -> None:
        if not callable(handler := handlers.get(number)):
            raise SystemExit(128 + number)
        handler(number, frame)

    def hold(number: int, frame: Any) -> None:
        if held.number == number == signal.SIGINT:
            deliver(number, frame)
        held.number = number

    if wanted and threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                handlers[int(number)] = signal.signal(number, hold)
    try:
        yield held
    finally:
        for own, handler in handlers.items():
            signal.signal(own, handler)
    if held.number:
        deliver(held.number)
