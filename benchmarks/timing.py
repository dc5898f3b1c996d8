"""Timing that is fair on a machine whose speed drifts."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from mcae_jax import init_state, make_train_step
from mcae_jax.core.objective import Loss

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


def compile_steps(
    loss: Loss, params: Any, rows: jax.Array, steps: int
) -> tuple[Callable[[], object], dict[str, float]]:
    """Whole Adam steps under `scan`, as the trainer runs them, and what the compiler counts."""
    optimizer = optax.adam(1e-3)
    step = make_train_step(loss, optimizer)
    state = init_state(jax.tree.map(jnp.copy, params), optimizer, jax.random.key(2))
    batches = jnp.stack([rows] * steps)
    start = time.perf_counter()
    compiled = (
        jax.jit(partial(jax.lax.scan, step), donate_argnums=0).lower(state, batches).compile()
    )
    seconds = time.perf_counter() - start
    cost: Any = compiled.cost_analysis()  # It counts a loop's body once.
    memory: Any = compiled.memory_analysis()

    def advance() -> object:
        nonlocal state
        state, _ = compiled(state, batches)
        return state

    return advance, {"compile": seconds, "flops": cost["flops"], "bytes": memory.temp_size_in_bytes}


def machine() -> str:
    return (
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} {platform.machine()} cores, "
        f"Python {platform.python_version()}, JAX {jax.__version__}"
    )
