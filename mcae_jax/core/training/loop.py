"""The training loop, for one model on many devices and for many small models at once."""

import time
from typing import Protocol, TypeVar

from mcae_jax.core.parallel.hosts import ALONE, Hosts
from mcae_jax.core.parallel.workers import stop_if_cancelled
from mcae_jax.core.training.feed import Block, End, Feed
from mcae_jax.core.training.signals import Held

# A signal is answered between calls, so slow steps go fewer to a call.
SECONDS_PER_CALL = 2

Progress = TypeVar("Progress")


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
