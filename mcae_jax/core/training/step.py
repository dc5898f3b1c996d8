"""One pure optimisation step, written for one shard."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mcae_jax.core.maths.objective import at_step
from mcae_jax.core.storage.leaves import is_key, layout_like
from mcae_jax.core.training.state import State, model_of, with_model

Step = Callable[[Any, Any], tuple[Any, dict[str, Array]]]


def make_train_step(
    loss: Callable[..., tuple],
    optimizer: optax.GradientTransformation,
    axis_name: str | None = None,
) -> Step:
    """`step(state, batch) -> (state, metrics)`, for your own `jit`, `pmap` or `shard_map`.

    Args:
        loss: `loss(params, batch, key) -> (scalar, dict of scalars)`, as `compose` returns. Its
            key is `fold_in(state.key, state.step)`, folded again with the shard's index.
            For a state with `model_state` it is
            `loss(params, model_state, batch, key) -> (scalar, dict of scalars, new model_state)`.
            If it has a keyword-only argument `step` without a default, it gets `state.step`.
        optimizer: any Optax optimizer.
        axis_name: the mapped axis over which gradients, metrics and model state are averaged.
            Of whole numbers in the model state the largest is kept, so count rows with `psum`.

    The metrics are the loss's own, with "loss" and "grad_norm" added.
    """

    def across_shards(tree: Any) -> Any:
        return tree if axis_name is None else jax.lax.pmean(tree, axis_name)

    def agreed(leaf: Array) -> Array:
        if axis_name is None or is_key(leaf):
            return leaf
        combine = jax.lax.pmean if jnp.issubdtype(leaf.dtype, jnp.inexact) else jax.lax.pmax
        return combine(leaf, axis_name)

    def step(state: State, batch: Any) -> tuple[State, dict[str, Array]]:
        key = jax.random.fold_in(state.key, state.step)
        if axis_name is not None:
            key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
        params, *model_state = model_of(state)

        def mean_loss(params: Any) -> tuple[Array, Any]:
            result = at_step(loss, state.step)(params, *model_state, batch, key)
            _check_result(result, model_state)
            # Without this mean, shard_map would sum the shards' gradients where pmap does not.
            total, values = across_shards(result[:2])
            return total, (values, result[2:])

        updated: tuple[Any, ...]
        (total, (values, updated)), grads = jax.value_and_grad(mean_loss, has_aux=True)(params)
        grads = across_shards(grads)
        updates, opt_state = optimizer.update(grads, state.opt_state, params)
        model = optax.apply_updates(params, updates), *jax.tree.map(agreed, updated)
        metrics = {**values, "loss": total, "grad_norm": optax.tree.norm(grads)}
        return with_model(state, model)._replace(opt_state=opt_state, step=state.step + 1), metrics

    return step


def _check_result(result: Any, model_state: list[Any]) -> None:
    parts = result if isinstance(result, tuple) else ()
    if len(parts) != 2 + len(model_state) or not isinstance(parts[1], Mapping):
        raise ValueError(
            "loss must return (scalar, dict of metrics, new model_state), as the state has one"
            if model_state
            else "loss must return (scalar, dict of metrics); compose builds one. To carry "
            "BatchNorm's statistics or the like, give model_state to init_state"
        )
    for old, new in zip(model_state, parts[2:], strict=True):
        if (before := layout_like(old)) != (after := layout_like(new)):
            raise ValueError(
                f"loss must return model_state in the form that it got: {before}, not {after}"
            )
