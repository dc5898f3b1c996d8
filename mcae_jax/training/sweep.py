"""Trains several models of one shape together, each with its own data and coefficient."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.arrays.devices import QUICK_COMPILING
from mcae_jax.losses.terms import at_step
from mcae_jax.parallel import Pool, own_devices
from mcae_jax.storage.leaves import is_key
from mcae_jax.training.feeds import Batches, Block
from mcae_jax.training.loop import EarlyStopping, run_loop
from mcae_jax.training.state import TrainState
from mcae_jax.training.step import make_train_step, run_steps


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
        start = _Progress(
            [_group(group, next(devices)) for group in groups],
            {i: replace(stopping, kept=(m.state.params, 0)) for i, m in enumerate(members)},
            [Trained(m.state.params, m.state.params, 0, []) for m in members],
        )
        feed = _RowIds([Batches(m.rows, batch_size, 1, m.state.key) for m in members], report_every)
        run = _Members(self._advance, pool, on_report)
        return run_loop(run, start, feed, range(steps), report_every)[0].results


class _Group(NamedTuple):
    """Members that one call trains, stacked along the first axis."""

    states: TrainState
    data: Any
    scores: Any = None


class _Progress(NamedTuple):
    groups: list[_Group]
    rules: dict[int, EarlyStopping]  # Of the members that have not stopped.
    results: list[Trained]
    step: int = 0


class _RowIds(NamedTuple):
    """A feed of row numbers, with members in place of shards, padded to one shape."""

    orders: list[Batches]
    slots: int

    def take(self, step: int, stop: int) -> Block:
        count = stop - step
        ids = [order.take(lambda ids, _: ids, step, count) for order in self.orders]
        padding = (0, 0), (0, self.slots - count), (0, 0)
        return Block([np.pad(own, padding) for own in ids], 0, count)

    def close(self) -> None:
        pass


class _Members(NamedTuple):
    advance: Callable[..., Any]
    pool: Pool | None
    on_report: Callable[[int], None]

    def advanced(self, progress: _Progress, block: Block) -> _Progress:
        def advance(group: _Group, ids: np.ndarray) -> _Group:
            states, scores = self.advance(group.states, group.data, ids, block.stop)
            return _Group(states, group.data, jax.device_get(scores))

        if self.pool:
            futures = []
            for group, ids in zip(progress.groups, block.batches, strict=True):
                futures.append(self.pool.submit(advance, group, ids))
                if progress.step == 0:  # Or each worker would compile the same step.
                    futures[0].result()
            groups = [future.result() for future in futures]
        else:
            groups = [advance(progress.groups[0], np.concatenate(block.batches))]
        return progress._replace(groups=groups, step=progress.step + block.stop)

    def reported(self, progress: _Progress) -> _Progress:
        self.on_report(progress.step)
        reports = [report for group in progress.groups for report in _reports(group)]
        rules, results = {}, list(progress.results)
        for index, before in progress.rules.items():
            params, score = reports[index]
            score = sum(score for _, score in reports) if self.pool else score
            rule = before.after(score, (params, progress.step))
            best, best_step = rule.kept
            results[index] = Trained(params, best, best_step, [*results[index].scores, score])
            if not (results[index].diverged or rule.exhausted):
                rules[index] = rule
        return progress._replace(rules=rules, results=results)

    def is_finished(self, progress: _Progress) -> bool:
        return not progress.rules


def _group(members: list[Member], device: Any) -> _Group:
    stacked = jax.tree.map(_stacked, *(m[:2] for m in members))
    return _Group(*jax.device_put(stacked, device))


def _reports(group: _Group) -> list[tuple[Any, float]]:
    """Each member's parameters and score."""
    params = jax.device_get(group.states.params)
    return [
        (jax.tree.map(partial(_member, i), params), float(s)) for i, s in enumerate(group.scores)
    ]


def _stacked(*leaves: Any) -> Any:
    # On the host where that is possible, since each new shape would compile on the device.
    return jnp.stack(leaves) if is_key(leaves[0]) else np.stack(leaves)


def _member(index: int, stacked: Any) -> Any:
    return stacked[index]
