"""One pure optimisation step, written for one shard."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import optax
from jax import Array

from mcae_jax.core.objective import Loss
from mcae_jax.core.training.state import TrainState

Step = Callable[[TrainState, Any], tuple[TrainState, dict[str, Array]]]


def make_train_step(
    loss: Loss, optimizer: optax.GradientTransformation, axis_name: str | None = None
) -> Step:
    """`step(state, batch) -> (state, metrics)`, for your own `jit`, `pmap` or `shard_map`.

    Args:
        loss: `loss(params, batch, key) -> (scalar, dict of scalars)`, as `compose` returns. Its
            key is `fold_in(state.key, state.step)`, folded again with the shard's index.
        optimizer: any Optax optimizer.
        axis_name: the mapped axis over which gradients and metrics are averaged.

    The metrics are the loss's own, with "loss" and "grad_norm" added.
    """

    def across_shards(tree: Any) -> Any:
        return tree if axis_name is None else jax.lax.pmean(tree, axis_name)

    def mean_loss(params: Any, batch: Any, key: Array) -> tuple[Array, dict[str, Array]]:
        result = loss(params, batch, key)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise ValueError("loss must return (scalar, dict of metrics); compose builds one")
        # Without this mean, shard_map would sum the shards' gradients where pmap does not.
        return across_shards(result)

    def step(state: TrainState, batch: Any) -> tuple[TrainState, dict[str, Array]]:
        key = jax.random.fold_in(state.key, state.step)
        if axis_name is not None:
            key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
        (total, values), grads = jax.value_and_grad(mean_loss, has_aux=True)(
            state.params, batch, key
        )
        grads = across_shards(grads)
        updates, opt_state = optimizer.update(grads, state.opt_state, state.params)
        params = optax.apply_updates(state.params, updates)
        metrics = {**values, "loss": total, "grad_norm": optax.tree.norm(grads)}
        return TrainState(params, opt_state, state.step + 1, state.key), metrics

    return step
