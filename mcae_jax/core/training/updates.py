"""Calls an Optax optimizer with what it needs beside the gradient."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array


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
