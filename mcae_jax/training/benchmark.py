"""The time of a training step with curvature, against one without."""

import math
import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
import pandas as pd
from jax import Array

from mcae_jax.losses.curvature import curvature_loss
from mcae_jax.losses.terms import reconstruction_loss
from mcae_jax.parallel import cores
from mcae_jax.training.feeds import count_rows
from mcae_jax.training.state import TrainState, init_state
from mcae_jax.training.step import make_train_step

Name = TypeVar("Name")
Network = Callable[[Any, Any], Any]

PLAIN, FAST, PAPER, TORCH = "plain", "fast", "Eq. 7, JAX", "Eq. 7, torch.func"
ENCODER = "encoder's frame"
ALPHA = 1e-3
# A call lasts about this long, so that starting it is a small part also on an accelerator.
SECONDS_PER_CALL = 0.2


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
    processor = f"{cores()} core(s) of {platform.machine()}"
    name = processor if device.platform == "cpu" else f"{device.device_kind} with {processor}"
    return f"{name}, Python {platform.python_version()}, JAX {jax.__version__}"


class Contender(NamedTuple):
    """`advance(count)` takes that many steps. The rest is NaN where it is not known."""

    advance: Callable[[int], object]
    gflop: float = math.nan
    memory_mb: float = math.nan
    compile_s: float = math.nan


def benchmark_curvature(
    encode: Network,
    decode: Network,
    params: Any,
    rows: Any,
    *,
    points: Sequence[int] = (4,),
    paper: bool = True,
    rounds: int = 5,
) -> pd.DataFrame:
    """Times whole Adam steps of your own autoencoder, with and without `curvature_loss`.

    The table has a row for each kind of step, with the columns of `mcae benchmark`'s results.csv.
    `plain_steps` is its time over that of reconstruction alone. `params` are left as they are.

    Args:
        encode: `encode(params, x)` maps one sample to its latent point.
        decode: `decode(params, z)` maps that back. A sample is an array or a pytree of them.
        params: any pytree of floating-point arrays.
        rows: one batch of samples.
        points: the numbers of curvature points to time, beside the whole batch.
        paper: whether to time the paper's Eq. 7 too, which takes several times the memory.
        rounds: how often each kind of step is timed, in turn with the others. The median is
            reported.
    """
    if rounds < 1:
        raise ValueError(f"rounds must be at least 1, not {rounds}")
    return race(jax_contenders(encode, decode, params, rows, points, paper), rounds)


def jax_contenders(
    encode: Network, decode: Network, params: Any, rows: Any, points: Sequence[int], paper: bool
) -> dict[tuple[str, int], Contender]:
    """By their names and numbers of points."""
    if min(points, default=1) < 1:
        raise ValueError(f"each of points must be at least 1, not {min(points)}")
    batch, build = count_rows(rows), partial(jax_contender, encode, decode, params, rows)
    counts = sorted({min(count, batch) for count in (*points, batch)})
    contenders = {(PLAIN, 0): build(0), **{(FAST, count): build(count) for count in counts}}
    contenders[ENCODER, batch] = build(batch, ENCODER)
    return contenders | ({(PAPER, batch): build(batch, "paper")} if paper else {})


def jax_contender(
    encode: Network, decode: Network, params: Any, rows: Any, points: int, method: Any = "fast"
) -> Contender:
    """Many steps to a call, as the trainer runs them. With no points there is no penalty.

    `method` is that of `curvature_loss`, or `ENCODER`.
    """

    def loss(params: Any, rows: Any, key: Array) -> tuple[Array, dict]:
        zs, decode_point = jax.vmap(partial(encode, params))(rows), partial(decode, params)
        total = reconstruction_loss(jax.vmap(decode_point)(zs), rows)
        if points:
            encode_row = partial(encode, params)
            how: dict = {"encode": encode_row} if method == ENCODER else {"method": method}
            total += ALPHA * curvature_loss(decode_point, zs, key, points=points, **how)
        return total, {}

    optimizer = optax.adam(1e-3)
    step = make_train_step(loss, optimizer)

    def steps(state: TrainState, rows: Any, count: int) -> TrainState:
        return jax.lax.fori_loop(0, count, lambda _, state: step(state, rows)[0], state)

    state = init_state(jax.tree.map(jnp.copy, params), optimizer, jax.random.key(0))
    rows, start = jax.tree.map(jnp.asarray, rows), time.perf_counter()
    compiled = jax.jit(steps, donate_argnums=0).lower(state, rows, 1).compile()
    seconds = time.perf_counter() - start

    def advance(count: int) -> TrainState:
        nonlocal state
        state = compiled(state, rows, count)
        return state

    cost: Any = compiled.cost_analysis() or {}  # It counts a loop's body once.
    memory = getattr(compiled.memory_analysis(), "temp_size_in_bytes", math.nan)
    return Contender(advance, cost.get("flops", math.nan) / 1e9, memory / 1e6, seconds)


def race(contenders: Mapping[tuple[str, int], Contender], rounds: int) -> pd.DataFrame:
    once = median_seconds({name: partial(each.advance, 1) for name, each in contenders.items()}, 1)
    counts = {name: math.ceil(SECONDS_PER_CALL / seconds) for name, seconds in once.items()}
    calls = {name: partial(each.advance, counts[name]) for name, each in contenders.items()}
    seconds = median_seconds(calls, rounds, warm_up=False)
    ms = {name: 1e3 * seconds[name] / counts[name] for name in contenders}
    whole_batch = max(name for name in contenders if name[0] == FAST)
    return pd.DataFrame(
        {
            "step": name[0],
            "points": name[1],
            "ms": ms[name],
            "plain_steps": ms[name] / ms[PLAIN, 0],
            "fast_steps": ms[name] / ms[whole_batch],
            "gflop": each.gflop,
            "memory_mb": each.memory_mb,
            "compile_s": each.compile_s,
            "device": machine(),
        }
        for name, each in contenders.items()
    )
