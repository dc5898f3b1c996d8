"""Lazy regularisation (Karras et al. 2020)."""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def lazy_penalty(penalty: Callable[[], Array], step: ArrayLike, *, every: int) -> Array:
    """`every` times `penalty()` at each step that is a multiple of `every`, and zero at the others.

    The mean over the steps stays the same, and the others skip the work, backward pass included.
    Under `vmap` they skip it only if `step` is not mapped.

    Args:
        penalty: computes any term from the values that it closes over.
        step: the number of this training step, which may be traced. `train`, `make_train_step`
            and `compose` give it to a function with a keyword-only `step` that has no default.
        every: the steps from one penalty to the next.

    >>> [float(lazy_penalty(lambda: jnp.array(0.5), step, every=3)) for step in range(4)]
    [1.5, 0.0, 0.0, 1.5]
    """
    if operator.index(every) < 1:
        raise ValueError(f"every must be at least 1, not {every}")
    if every == 1:
        return penalty()
    # Under jit the trace is shared by eval_shape and the branch.
    heavier = jax.jit(lambda: every * penalty())
    result = jax.eval_shape(heavier)
    return jax.lax.cond(jnp.asarray(step) % every == 0, heavier, lambda: jnp.zeros_like(result))
