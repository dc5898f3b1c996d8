"""Timing that is fair on a machine whose speed drifts."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

import jax
import joblib

Name = TypeVar("Name")


def median_seconds(
    tasks: Mapping[Name, Callable[[], object]], rounds: int, warm_up: bool = True
) -> dict[Name, float]:
    """The tasks take turns, by default after one round of warming up."""
    times: dict[Name, list[float]] = {name: [] for name in tasks}
    for _ in range(rounds + warm_up):
        for name, task in tasks.items():
            time.sleep(0.1)  # Lets the last task's thread pool stop spinning.
            start = time.perf_counter()
            jax.block_until_ready(task())
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


@cache
def machine() -> str:
    device = jax.devices()[0]
    processor = f"{joblib.cpu_count()} core(s) of {platform.machine()}"
    name = processor if device.platform == "cpu" else f"{device.device_kind} with {processor}"
    return f"{name}, Python {platform.python_version()}, JAX {jax.__version__}"
