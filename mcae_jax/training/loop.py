"""The one training loop, for a model on many devices or many small models, and how it stops."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

from mcae_jax.parallel import ALONE, Hosts, stop_if_cancelled
from mcae_jax.training.feeds import Block, End, Feed

# A signal is answered between calls, so slow steps go fewer to a call.
SECONDS_PER_CALL = 2

Progress = TypeVar("Progress")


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


@dataclass(frozen=True)
class EarlyStopping:
    """Ends training after `patience` reports without a better score, lower being better.

    Attributes:
        slack: a later model is preferred while its score is within this of the best.
        tolerance: a smaller improvement does not count against the patience.
        kept: the model to use. One whose score is not finite never is.
    """

    patience: int | None = None
    slack: float = 0
    tolerance: float = 0
    best_score: float = math.inf
    stale_reports: int = 0
    kept: Any = None

    @property
    def exhausted(self) -> bool:
        return self.stale_reports >= (self.patience or math.inf)

    def after(self, score: float, model: Any) -> Self:
        bar = self.best_score + self.slack
        return replace(
            self,
            best_score=min(self.best_score, score),
            stale_reports=0 if score + self.tolerance < bar else self.stale_reports + 1,
            kept=model if -math.inf < score < bar else self.kept,
        )


class Run(Protocol[Progress]):
    def advanced(self, progress: Progress, block: Block) -> Progress:
        """After the steps of the block."""

    def reported(self, progress: Progress) -> Progress:
        """After validation, and whatever else is due at a report."""

    def is_finished(self, progress: Progress) -> bool: ...


def run_loop(
    run: Run[Progress],
    progress: Progress,
    feed: Feed,
    steps: range,
    report_every: int,
    hosts: Hosts = ALONE,
    held: Held | None = None,
) -> tuple[Progress, End | None]:
    """Trains until the steps or the batches run out, the run is finished, or a signal is held.

    A signal that any process holds is put into `held` in all of them.
    """
    held = held or Held()
    step, steps_per_call = steps.start, 1
    while step < steps.stop and not run.is_finished(progress):
        stop_if_cancelled()
        report_at = min((step // report_every + 1) * report_every, steps.stop)
        started = time.perf_counter()
        block = feed.take(step, min(report_at, step + steps_per_call))
        if isinstance(block, End):
            return progress, block
        progress, taken = run.advanced(progress, block), block.stop - block.start
        step, pace = step + taken, (time.perf_counter() - started) / taken
        if step == report_at:
            progress = run.reported(progress)
        signalled, pace = hosts.gather(held.number, pace).max(axis=0)
        if signalled:
            held.number = int(signalled)
            break
        steps_per_call = max(int(SECONDS_PER_CALL / pace), 1)
    return progress, None
