"""One pure optimisation step, written for one shard, and the loop that repeats it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mcae_jax.losses.terms import at_step
from mcae_jax.storage.leaves import is_key, layout_like
from mcae_jax.training.state import State, check_trainable, model_of, untrained_leaves, with_model

Step = Callable[[Any, Any], tuple[Any, dict[str, Array]]]


def optimizer_update(
    optimizer: optax.GradientTransformation,
    opt_state: Any,
    params: Any,
    value: Array,
    grad: Any,
    value_fn: Callable[[Any], Array],
) -> tuple[Any, Any]:
    """The updates and the optimizer's next state.

    `value` and `grad` are `jax.value_and_grad(value_fn)(params)`. For complex parameters, the
    direction of steepest ascent, which Optax expects, is the conjugate of that gradient.
    """
    # Line searches and SAM refuse each other's arguments, and a chain hides its parts' signatures.
    # Its state shows what it is made of.
    if _holds(opt_state, optax.contrib.DifferentiallyPrivateAggregateState):
        raise ValueError("DP-SGD needs each row's gradient, not the batch's; write your own step")
    ascent = optax.tree.conj(grad)
    extra: dict[str, Any] = {"value": value, "grad": ascent, "value_fn": value_fn}
    if _holds(opt_state, optax.ScaleByBacktrackingLinesearchState):
        extra["grad"] = grad  # Unlike the zoom search, it takes the conjugate itself.
    if _holds(opt_state, optax.contrib.HutchinsonState):
        if any(map(jnp.iscomplexobj, jax.tree.leaves(params))):
            raise ValueError("Sophia needs real parameters; split complex ones into their parts")
        extra["obj_fn"] = value_fn
    if _holds(opt_state, optax.contrib.SAMState):
        extra = {"grad_fn": lambda params, _: optax.tree.conj(jax.grad(value_fn)(params))}
    if isinstance(params, optax.LookaheadParams):
        ascent = ascent.fast
    return optimizer.update(ascent, opt_state, params, **_accepted(optimizer.update, extra))


def _holds(opt_state: Any, kind: type) -> bool:
    parts = jax.tree.leaves(opt_state, is_leaf=lambda part: isinstance(part, kind))
    return any(isinstance(part, kind) for part in parts)


def _accepted(update: Callable, extra: dict[str, Any]) -> dict[str, Any]:
    """`optax.with_extra_args_support` would withhold them from `MultiSteps`."""
    parameters = inspect.signature(update).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return extra
    return {each.name: extra[each.name] for each in list(parameters)[3:] if each.name in extra}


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
        optimizer: an Optax optimizer. One that asks for the loss, as `lbfgs` does, gets its mean
            over the shards, with this step's batch, key and model state.
        axis_name: the mapped axis over which gradients, metrics and model state are averaged.
            Of whole numbers in the model state the largest is kept, so count rows with `psum`.

    The metrics are the loss's own, with "loss" and "grad_norm" added.
    """

    def across_shards(tree: Any) -> Any:
        return tree if axis_name is None else jax.lax.pmean(tree, axis_name)

    @jax.custom_jvp
    def replicated(params: Any) -> Any:
        """The identity, but gradients through it are averaged, also those of a line search."""
        return params

    @replicated.defjvp
    def averaged_tangents(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        mean = across_shards(*tangents)
        if _types(mean) != _types(*tangents):
            raise ValueError(f"the state varies over {axis_name!r}; give it in_specs=P()")
        return primals[0], mean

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
        check_trainable(params)
        untrained = untrained_leaves(params)
        trained = untrained.removed_from(params)

        def mean_loss(trained: Any) -> tuple[Array, Any]:
            whole = untrained.put_into(trained if axis_name is None else replicated(trained))
            result = at_step(loss, state.step)(whole, *model_state, batch, key)
            check_result(result, model_state)
            # Without this mean, shard_map would sum the shards' gradients where pmap does not.
            total, values = across_shards(result[:2])
            return total, (values, result[2:])

        updated: tuple[Any, ...]
        (total, (values, updated)), grads = jax.value_and_grad(mean_loss, has_aux=True)(trained)
        updates, opt_state = optimizer_update(
            optimizer, state.opt_state, trained, total, grads, lambda at: mean_loss(at)[0]
        )
        params = untrained.put_into(optax.apply_updates(trained, updates))
        model = params, *jax.tree.map(agreed, updated)
        metrics = {**values, "loss": total, "grad_norm": optax.tree.norm(grads)}
        return with_model(state, model)._replace(opt_state=opt_state, step=state.step + 1), metrics

    return step


def run_steps(step: Step, state: Any, batches: Any, start: Array | int, stop: Array) -> tuple:
    """The state after `batches[start:stop]`, and the metrics in the same slots.

    One compiled program serves every range, so a step's arithmetic does not depend on where a run
    was stopped.
    """
    step = jax.jit(step)  # So that eval_shape and the loop share a trace.
    slots = len(jax.tree.leaves(batches)[0])

    def take(state: Any, slot: Array | int) -> tuple[Any, dict[str, Array]]:
        return step(state, jax.tree.map(lambda leaf: leaf[slot], batches))

    def advance(slot: Array, carry: tuple) -> tuple:
        state, metrics = take(carry[0], slot)
        return state, jax.tree.map(lambda past, own: past.at[slot].set(own), carry[1], metrics)

    shapes = jax.eval_shape(take, state, start)[1]
    blank = jax.tree.map(lambda like: jnp.zeros((slots, *like.shape), like.dtype), shapes)
    return jax.lax.fori_loop(start, stop, advance, (state, blank))


def _types(tree: Any) -> list:
    """Under `shard_map` they name the axes over which a value varies. The cast drops weak types."""
    return [jax.typeof(leaf.astype(leaf.dtype)) for leaf in jax.tree.leaves(tree)]


def check_result(result: Any, model_state: list[Any]) -> None:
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
