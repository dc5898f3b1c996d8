"""The processes, on `jax.distributed`, and the threads that share a piece of work."""

import itertools
import json
import os
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from threadpoolctl import threadpool_limits

from mcae_jax.errors import InputError

MOST_CPU_WORKERS = 8

_worker = threading.local()


class Hosts(NamedTuple):
    """Every process must call the methods, in the same order. Only the `first` writes."""

    several: bool = False
    first: bool = True

    def gather(self, *numbers: float) -> np.ndarray:
        """A row of numbers from each process."""
        row = np.array(numbers, np.float64)
        if not self.several:
            return row[None]
        # As integers, since JAX would round them to float32.
        return np.asarray(multihost_utils.process_allgather(row.view(np.uint32))).view(np.float64)

    def on_first(self, work: Callable[[], object]) -> None:
        """The others wait for the work, and fail if it does."""
        try:
            if self.first:
                work()
        except Exception:
            self.gather(True)
            raise
        if self.gather(False).any():
            raise InputError("process 0 failed; its output says why")

    @contextmanager
    def held_by_first(self, make: Callable[[], AbstractContextManager]) -> Iterator[None]:
        """Only the first enters the context, such as a lock. The others fail if it does."""
        with ExitStack() as stack:
            self.on_first(lambda: stack.enter_context(make()))
            yield

    def check_alike(self, facts: dict[str, Any]) -> None:
        """Gradients of different runs would be averaged without any sign of it."""
        texts = (json.dumps(fact, default=str) for fact in facts.values())
        sums = self.gather(*(zlib.crc32(text.encode()) for text in texts))
        for name, column in zip(facts, sums.T, strict=True):
            if (column != column[0]).any():
                raise InputError(
                    f"process {np.argmax(column != column[0])} differs from process 0 in its "
                    f"{name.replace('_', ' ')}; give all the same settings, seed and data"
                )


ALONE = Hosts()


def all_hosts() -> Hosts:
    counts = list(Counter(device.process_index for device in jax.devices()).values())
    if len(set(counts)) > 1:
        raise InputError(f"every process needs the same number of devices, not {counts}")
    return Hosts(jax.process_count() > 1, jax.process_index() == 0)


def hosts_of(devices: Iterable[Any]) -> Hosts:
    processes = {device.process_index for device in devices}
    if processes == {jax.process_index()}:
        return ALONE
    if len(processes) != jax.process_count():
        raise ValueError("devices must be this process's own, or include some of every process")
    return all_hosts()


class Pool(NamedTuple):
    """`submit(function, *args)` runs a job on one of the workers, which use `devices`."""

    submit: Callable[..., Future]
    devices: list[Any]


def cores() -> int:
    """Those that this process may use, which under a scheduler are not all of them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usual_workers() -> int:
    """One model keeps an accelerator busy, but a small one cannot use several CPU cores."""
    if jax.default_backend() == "cpu":
        return min(cores(), MOST_CPU_WORKERS)
    return jax.local_device_count()


@contextmanager
def worker_pool(count: int) -> Iterator[Pool]:
    """Leaving the block ends the jobs before their next call to a device.

    It waits for that, since a thread that is still inside XLA aborts the process at exit.
    """
    devices, cancelled = itertools.cycle(jax.local_devices()), threading.Event()

    def start() -> None:
        _worker.device, _worker.cancelled = next(devices), cancelled

    def on_own_device(function: Callable[..., Any], *args: Any) -> Any:
        with jax.default_device(_worker.device):
            return function(*args)

    pool = ThreadPoolExecutor(count, initializer=start)
    try:
        yield Pool(lambda *job: pool.submit(on_own_device, *job), jax.local_devices()[:count])
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`map` on several cores, with BLAS on one thread each, or they would crowd each other."""
    if len(items) < 2:
        return list(map(function, items))
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def on_callers_device(item: Any) -> Any:
        with jax.default_device(device):
            return function(item)

    workers = min(cores(), MOST_CPU_WORKERS)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(on_callers_device, items))


def own_devices() -> list[Any]:
    """A worker's one device, or all of them outside a pool."""
    return [_worker.device] if hasattr(_worker, "device") else jax.devices()


def stop_if_cancelled() -> None:
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError
