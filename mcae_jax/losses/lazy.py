"""Lazy regularisation (Karras et al. 2020)."""

import operator
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Result = TypeVar("Result")


def lazy_penalty(penalty: Callable[[], Result], step: ArrayLike, *, every: int) -> Result:
    """`every` times `penalty()` at each step that is a multiple of `every`, and zero at the others.

    The mean over the steps stays the same, and the others skip the work, backward pass included.
    Under `vmap` they skip it only if `step` is not mapped.

    Args:
        penalty: computes any term from the values that it closes over. It may return
            `(value, metrics)`. Each metric is then scaled and zeroed as the value is, so read
            its mean over a multiple of `every` steps, and not its value at one step.
        step: the number of this training step, which may be traced. `train`, `make_train_step`
            and `compose` give it to a function with a keyword-only `step` that has no default.
        every: the steps from one penalty to the next.

    Examples:
        >>> [float(lazy_penalty(lambda: jnp.array(0.5), step, every=3)) for step in range(4)]
        [1.5, 0.0, 0.0, 1.5]
    """
    if operator.index(every) < 1:
        raise ValueError(f"every must be at least 1, not {every}")
    if every == 1:
        return penalty()
    is_due = jnp.asarray(step) % every == 0
    return when(is_due, lambda: jax.tree.map(lambda leaf: every * leaf, penalty()))


def when(is_due: ArrayLike, term: Callable[[], Result]) -> Result:
    """`term()`, or else zeros at no cost."""
    term = jax.jit(term)  # Its trace is then shared by eval_shape and the branch.
    result = jax.eval_shape(term)
    return jax.lax.cond(is_due, term, lambda: jax.tree.map(jnp.zeros_like, result))
