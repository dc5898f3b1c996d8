"""Trains one network per fold, all in step."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from mcae_jax.core.training.state import init_state
from mcae_jax.core.training.sweep import Member, Sweep
from mcae_jax.denoiser.linear import Axes

PATIENCE = 3
SCORED_ROWS = 1024


class Task(NamedTuple):
    """One model to train. `data["train"]` holds its `rows`, and may be padded."""

    params: Any
    data: dict[str, Any]
    rows: int


class Schedule(NamedTuple):
    batch_size: int
    learning_rate: float
    weight_decay: float
    report_every: int


class Best(NamedTuple):
    params: list[Any]
    steps: int


@dataclass(frozen=True)
class Trainer:
    """Trains through `submit`, and tells `tick` the step at each report."""

    submit: Callable[..., Future]
    tick: Callable[[int], None]
    seed: int
    most_steps: int | None

    def train(
        self,
        network: Any,
        tasks: list[Task],
        schedule: Schedule,
        steps: int,
        slack: float = 0,
        tolerance: float = 0,
    ) -> Best:
        """The averaged weights at the step where the tasks' summed score is lowest.

        One step for all is steadier than each fold's own, and flatters the held-out rows less.
        A later step is preferred while its score is within `slack` of the lowest. Training
        ends after a few reports that lower the score by less than `tolerance`.
        `network` is hashable and has `loss(params, batch, data, key)` and `score(params, data)`.
        """
        steps = min(steps, self.most_steps or steps)
        runs = [self._reports(network, task, schedule, steps, i) for i, task in enumerate(tasks)]
        best, lowest, stale = Best([task.params for task in tasks], 0), np.inf, 0
        for step in range(0, steps, schedule.report_every):
            futures = []
            for run in runs:
                futures.append(self.submit(next, run))
                if step == 0:  # Or each worker would compile the same step.
                    futures[0].result()
            reports = [future.result() for future in futures]
            self.tick(step)
            score, stale = sum(scores[0] for _, scores in reports), stale + 1
            if not np.isfinite(score):
                break
            if score < lowest + slack:
                kept = [jax.tree.map(lambda x: x[0], params["average"]) for params, _ in reports]
                best = Best(kept, min(step + schedule.report_every, steps))
            if score < lowest + slack - tolerance:
                stale = 0
            lowest = min(lowest, score)
            if stale >= PATIENCE:
                break
        return best

    def _reports(
        self, network: Any, task: Task, schedule: Schedule, steps: int, number: int
    ) -> Iterator[tuple[Any, np.ndarray]]:
        sweep, optimizer = _sweep(network, schedule)
        key = jax.random.fold_in(jax.random.key(self.seed, impl="rbg"), number)
        state = init_state({"live": task.params, "average": task.params}, optimizer, key)
        member = Member(state, {**task.data, "count": np.int32(task.rows)})
        # Few rows repeat within a batch, each time with other noise.
        rows = task.rows * -(-schedule.batch_size // task.rows)
        yield from sweep.reports([member], rows, steps, schedule.batch_size, schedule.report_every)


def fold_data(axes: Axes, train: np.ndarray, held: np.ndarray, noisy: bool) -> dict[str, Any]:
    """What a network on the principal axes trains and is scored on."""
    return {
        "train": padded(axes.coefficients(train)),
        "held": repeated(axes.coefficients(held), SCORED_ROWS),
        "level": np.float32(noisy) * (axes.variances > 0),
        "axes": axes.bare(),
    }


def padded(rows: np.ndarray) -> np.ndarray:
    """To a power of two, so that data of a similar size shares compiled code."""
    size = max(1 << (len(rows) - 1).bit_length(), 256)
    return np.pad(rows.astype(np.float32), [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def repeated(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`size` rows to score on, and weights under which each of `rows` counts alike."""
    ids = np.arange(size) * len(rows) // size
    weights = 1 / np.bincount(ids)[ids]
    return rows[ids].astype(np.float32), (weights * len(rows) / weights.sum()).astype(np.float32)


@lru_cache(maxsize=16)
def _sweep(network: Any, schedule: Schedule) -> tuple[Sweep, optax.GradientTransformation]:
    def loss(params: Any, data: Any, ids: Array, key: Array) -> Array:
        batch = jax.tree.map(lambda leaf: leaf[ids % data["count"]], data["train"])
        return network.loss(params["live"], batch, data, key)

    adamw = optax.adamw(schedule.learning_rate, weight_decay=schedule.weight_decay)
    optimizer = _averaging(adamw)
    return Sweep(loss, lambda p, data: network.score(p["average"], data), optimizer), optimizer


def _averaging(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Steps `params["live"]`, and keeps in `params["average"]` its mean over the recent steps."""

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        steps, inner_state = state
        live, inner_state = inner.update(grads["live"], inner_state, params["live"])
        rate = 6 / (steps + 6)
        average = jax.tree.map(
            lambda now, change, mean: rate * (now + change - mean),
            *(params["live"], live, params["average"]),
        )
        return {"live": live, "average": average}, (steps + 1, inner_state)

    return optax.GradientTransformation(lambda p: (np.int32(0), inner.init(p["live"])), update)
