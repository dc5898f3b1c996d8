"""Trains several models of one shape together, each with its own data and coefficient."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.core.maths.objective import at_step
from mcae_jax.core.parallel.workers import Pool, own_devices, stop_if_cancelled
from mcae_jax.core.training.batches import Batches
from mcae_jax.core.training.state import TrainState
from mcae_jax.core.training.step import make_train_step, run_steps
from mcae_jax.core.training.stopping import EarlyStopping

# Each member's parameters and score.
Reports = list[tuple[Any, float]]
# Small models compile for as long as they train, and this halves it. XLA refuses a retired option.
QUICK_COMPILING = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


class Member(NamedTuple):
    """One model, the arrays that its loss and its validation read, and their number of rows."""

    state: TrainState
    data: Any
    rows: int


class Trained(NamedTuple):
    """If a member diverged, its last score is not finite, and `best` is from before that."""

    last: Any
    best: Any
    best_step: int
    scores: list[float]

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.scores[-1:]).all()


class Sweep:
    """Compiled once for all the groups of one size, whatever their data holds.

    Args:
        loss: `loss(params, data, ids, key) -> scalar`, where `ids` are the batch's row numbers.
            It may ask for `step`, as in `make_train_step`.
        validate: `validate(params, data) -> score`, lower being better.
    """

    def __init__(
        self,
        loss: Callable[..., Array],
        validate: Callable[[Any, Any], Array],
        optimizer: optax.GradientTransformation,
    ) -> None:
        def advance(state: TrainState, data: Any, ids: Array, count: Array) -> Any:
            def on_data(params: Any, ids: Array, key: Array, *, step: Array) -> tuple[Array, dict]:
                return at_step(loss, step)(params, data, ids, key), {}

            step = make_train_step(on_data, optimizer)
            state, _ = run_steps(lambda *args: (step(*args)[0], {}), state, ids, 0, count)
            return state, validate(state.params, data)

        def advance_all(states: TrainState, data: Any, ids: Array, count: Array) -> Any:
            if len(ids) > 1:
                return jax.vmap(advance, (0, 0, 0, None))(states, data, ids, count)
            # Without vmap, one member compiles sooner.
            state, own = jax.tree.map(partial(_member, 0), (states, data))
            return jax.tree.map(lambda leaf: leaf[None], advance(state, own, ids[0], count))

        self._advance = jax.jit(advance_all, compiler_options=QUICK_COMPILING)

    def train(
        self,
        members: list[Member],
        *,
        steps: int,
        batch_size: int,
        report_every: int,
        stopping: EarlyStopping,
        pool: Pool | None = None,
        on_report: Callable[[int], None] = lambda step: None,
    ) -> list[Trained]:
        """Without a pool, the members train as one under `vmap`, and each stops for itself.

        With one they are folds: spread over its workers and devices, and stopped together by their
        summed score. That is steadier than each fold's own, and flatters the held-out rows less.
        """
        groups = [[member] for member in members] if pool else [members]
        devices = itertools.cycle(pool.devices if pool else own_devices()[:1])
        runs = [self._reports(g, next(devices), steps, batch_size, report_every) for g in groups]
        results = [Trained(m.state.params, m.state.params, 0, []) for m in members]
        rules = {i: replace(stopping, kept=(m.state.params, 0)) for i, m in enumerate(members)}
        for step in range(0, steps, report_every):
            reports = _in_step(runs, pool, step == 0) if pool else next(runs[0])
            on_report(reached := min(step + report_every, steps))
            for index, rule in list(rules.items()):
                params, score = reports[index]
                score = sum(score for _, score in reports) if pool else score
                rule = rules[index] = rule.after(score, (params, reached))
                best, best_step = rule.kept
                results[index] = Trained(params, best, best_step, [*results[index].scores, score])
                if results[index].diverged or rule.exhausted:
                    del rules[index]
            if not rules:
                break
        return results

    def _reports(
        self, members: list[Member], device: Any, steps: int, batch_size: int, report_every: int
    ) -> Iterator[Reports]:
        stacked = jax.tree.map(lambda *leaves: _stacked(leaves), *(m[:2] for m in members))
        states, data = jax.device_put(stacked, device)
        orders = [Batches(member.rows, batch_size, 1, member.state.key) for member in members]
        for step in range(0, steps, report_every):
            stop_if_cancelled()
            count = min(report_every, steps - step)
            ids = np.concatenate([order.take(lambda ids, _: ids, step, count) for order in orders])
            ids = np.pad(ids, ((0, 0), (0, report_every - count), (0, 0)))
            states, scores = self._advance(states, data, ids, count)
            params, scores = jax.device_get((states.params, scores))
            yield [
                (jax.tree.map(partial(_member, i), params), float(s)) for i, s in enumerate(scores)
            ]


def _in_step(runs: list[Iterator[Reports]], pool: Pool, compiling: bool) -> Reports:
    futures = []
    for run in runs:
        futures.append(pool.submit(next, run))
        if compiling:  # Or each worker would compile the same step.
            futures[0].result()
    return [report for future in futures for report in future.result()]


def _stacked(leaves: tuple[Any, ...]) -> Any:
    # On the host where that is possible, since each new shape would compile on the device.
    is_key = jnp.issubdtype(jnp.result_type(leaves[0]), jax.dtypes.prng_key)
    return jnp.stack(leaves) if is_key else np.stack(leaves)


def _member(index: int, stacked: Any) -> Any:
    return stacked[index]
