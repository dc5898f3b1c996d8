"""Trains several models of one shape together, each with its own data and coefficient."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.core.parallel.workers import stop_if_cancelled
from mcae_jax.core.training.batches import Batches
from mcae_jax.core.training.state import TrainState
from mcae_jax.core.training.step import make_train_step


class Member(NamedTuple):
    """One model, and the arrays that its loss and its validation read."""

    state: TrainState
    data: Any


class Trained(NamedTuple):
    last: Any
    best: Any
    scores: list[float]


class Sweep:
    """Compiled once for all the groups of one size, whatever their data holds.

    Args:
        loss: `loss(params, data, ids, key) -> scalar`, where `ids` are the batch's row numbers.
        validate: `validate(params, data) -> score`, lower being better.
    """

    def __init__(
        self,
        loss: Callable[[Any, Any, Array, Array], Array],
        validate: Callable[[Any, Any], Array],
        optimizer: optax.GradientTransformation,
    ) -> None:
        def advance(state: TrainState, data: Any, ids: Array, count: Array) -> Any:
            step = make_train_step(lambda p, ids, key: (loss(p, data, ids, key), {}), optimizer)
            state = jax.lax.fori_loop(0, count, lambda i, state: step(state, ids[i])[0], state)
            return state, validate(state.params, data)

        self._advance = jax.jit(jax.vmap(advance, (0, 0, 0, None)))

    def train(
        self,
        members: list[Member],
        *,
        rows: int,
        steps: int,
        batch_size: int,
        report_every: int,
        patience: int | None,
    ) -> list[Trained]:
        """With `patience`, a member ends after that many reports without a better score.

        A member that diverges ends too, as its own last and best, and harms no other.
        """
        results = [Trained(None, member.state.params, []) for member in members]
        running = list(range(len(members)))
        for stacked, scores in self.reports(members, rows, steps, batch_size, report_every):
            for index in list(running):
                params = jax.tree.map(partial(_member, index), stacked)
                _, best, history = results[index]
                history.append(float(scores[index]))
                finite, stale = np.isfinite(history[-1]), len(history) - 1 - np.argmin(history)
                results[index] = Trained(params, best if finite and stale else params, history)
                if not finite or stale >= (patience or np.inf):
                    running.remove(index)
            if not running:
                break
        return results

    def reports(
        self, members: list[Member], rows: int, steps: int, batch_size: int, report_every: int
    ) -> Iterator[tuple[Any, np.ndarray]]:
        """The members' stacked parameters and scores, for a caller who decides when to stop."""
        states, data = jax.tree.map(lambda *leaves: _stacked(leaves), *members)
        orders = [Batches(rows, batch_size, 1, member.state.key) for member in members]
        for step in range(0, steps, report_every):
            stop_if_cancelled()
            count = min(report_every, steps - step)
            ids = np.concatenate([order.take(lambda ids, _: ids, step, count) for order in orders])
            ids = np.pad(ids, ((0, 0), (0, report_every - count), (0, 0)))
            states, scores = self._advance(states, data, ids, count)
            yield jax.device_get((states.params, scores))


def _stacked(leaves: tuple[Array, ...]) -> Array:
    # On the host where that is possible, since each new shape would compile on the device.
    is_key = jnp.issubdtype(jnp.result_type(leaves[0]), jax.dtypes.prng_key)
    return jnp.stack(leaves) if is_key else jax.device_put(np.stack(leaves))


def _member(index: int, stacked: np.ndarray) -> np.ndarray:
    return stacked[index]
