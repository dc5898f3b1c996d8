"""Work in several threads. Those that train each have a device of their own."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import joblib
from threadpoolctl import threadpool_limits

MOST_CPU_WORKERS = 8

_worker = threading.local()


class Pool(NamedTuple):
    """`submit(function, *args)` runs a job on one of the workers, which use `devices`."""

    submit: Callable[..., Future]
    devices: list[Any]


def usual_workers() -> int:
    """One model keeps an accelerator busy, but a small one cannot use several CPU cores."""
    if jax.default_backend() == "cpu":
        return min(joblib.cpu_count(), MOST_CPU_WORKERS)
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

    with (
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(min(joblib.cpu_count(), MOST_CPU_WORKERS)) as pool,
    ):
        return list(pool.map(on_callers_device, items))


def own_devices() -> list[Any]:
    """A worker's one device, or all of them outside a pool."""
    return [_worker.device] if hasattr(_worker, "device") else jax.devices()


def stop_if_cancelled() -> None:
    if hasattr(_worker, "cancelled") and _worker.cancelled.is_set():
        raise CancelledError
