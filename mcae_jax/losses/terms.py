"""Weighted sums of named terms, terms that are due only at some steps, and reconstruction."""

import inspect
import operator
import warnings
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.arrays.vectors import at_least_float32, real_parts

Term = Callable[..., Array | tuple[Array, Mapping[str, Array]]]
Weight = ArrayLike | Callable[..., ArrayLike]
Loss = Callable[..., tuple[Array, dict[str, Array]]]
Result = TypeVar("Result")


def reconstruction_loss(output: Any, target: Any) -> Float[Array, ""]:
    """Squared error, summed within each row and averaged over the rows (the MCAE paper's Eq. 6).

    Both are arrays with samples as rows, or pytrees of one structure, whose leaves' errors add up.
    A list whose entries have one shape stands for one array, so put several outputs in a tuple or
    a dict. The error of a complex value is that of its real part plus that of its imaginary part.

    Examples:
        >>> float(reconstruction_loss(jnp.zeros((5, 3)), jnp.ones((5, 3))))
        3.0
    """
    if any(map(_is_one_array, (output, target))):
        if isinstance(output, list) and any(map(np.ndim, jax.tree.leaves(output))):
            warnings.warn(
                "a list of arrays is read as rows; put several outputs in a tuple or a dict",
                stacklevel=2,
            )
        output, target = (jnp.asarray(x) if _is_sequence(x) else x for x in (output, target))
    structure: object
    (outputs, structure), (targets, wanted) = jax.tree.flatten(output), jax.tree.flatten(target)
    if structure != wanted:
        raise ValueError(f"output and target must have one structure, not {structure} and {wanted}")
    shapes = [np.shape(leaf) for leaf in outputs], [np.shape(leaf) for leaf in targets]
    lengths = {shape[:1] for shape in shapes[0]}
    if shapes[0] != shapes[1] or len(lengths) != 1 or () in lengths:
        raise ValueError(
            "output and target must have the same shape, with samples as rows, not "
            + " and ".join(", ".join(map(str, side)) for side in shapes)
        )
    return jnp.asarray(sum(map(_squared_error, outputs, targets))) / len(outputs[0])


def _is_sequence(values: Any) -> bool:
    return type(values) in (list, tuple) and not any(isinstance(x, Mapping) for x in values)


def _is_one_array(values: Any) -> bool:
    """Also nested sequences of numbers, and a list of rows."""
    if not _is_sequence(values):
        return jax.tree_util.all_leaves([values])
    shapes = {np.shape(leaf) for leaf in jax.tree.leaves(values)}
    return shapes == {()} or (isinstance(values, list) and len(shapes) == 1)


def _squared_error(output: ArrayLike, target: ArrayLike) -> Array:
    # Bytes would wrap around, and half precision would lose the sum.
    return jnp.sum(real_parts(at_least_float32(output) - jnp.asarray(target)) ** 2)


def compose(terms: Mapping[str, tuple[Weight, Term]]) -> Loss:
    """The weighted sum of named terms, as `loss(*args, key) -> (total, unweighted values)`.

    The terms share the loss's arguments. Each gets a key of its own, derived from its name, so
    adding a term does not change what the others draw. A weight is a number, a traced value or
    a function of the loss's arguments. If a term or a weight has a keyword-only argument `step`
    without a default, so has the loss, and the trainer fills it in. A term may return
    `(value, metrics)`, whose metrics are reported as `term.metric`.

    Examples:
        >>> fit, size = lambda x, key: x**2, lambda x, key: abs(x)
        >>> loss = compose({"fit": (1.0, fit), "size": (0.5, size)})
        >>> total, values = loss(-2.0, jax.random.key(0))
        >>> float(total), float(values["size"])
        (5.0, 2.0)
    """
    terms = dict(terms)
    if not terms:
        raise ValueError("compose needs at least one term")
    for name, entry in terms.items():
        if name in ("grad_norm", "loss", "step", "validation"):
            raise ValueError(f"the trainer reports {name!r} itself; give the term another name")
        if not (isinstance(entry, tuple | list) and len(entry) == 2 and callable(entry[1])):
            raise ValueError(f"the term {name!r} must be a pair (weight, function)")

    def stepped(*args: Any, step: Any) -> tuple[Array, dict[str, Array]]:
        *shared, key = args
        values, weighted = {}, []
        for name, (weight, term) in terms.items():
            own_key = jax.random.fold_in(key, jnp.uint32(zlib.crc32(name.encode())))
            result = at_step(term, step)(*shared, own_key)
            has_metrics = isinstance(result, tuple) and isinstance(result[-1], Mapping)
            value, metrics = result if has_metrics else (result, {})
            values[name] = jnp.asarray(value)
            values |= {f"{name}.{part}": metric for part, metric in metrics.items()}
            factor = at_step(weight, step)(*args) if callable(weight) else weight
            weighted.append(factor * values[name])
            chex.assert_rank(
                weighted[-1],
                0,
                custom_message=f"the term {name!r} and its weight must be scalars; take a mean",
                exception_type=ValueError,
            )
        return jnp.asarray(sum(weighted)), values

    parts = (part for entry in terms.values() for part in entry if callable(part))
    return stepped if any(map(_wants_step, parts)) else lambda *args: stepped(*args, step=None)


def at_step(function: Callable, step: Any) -> Callable:
    """With `step` filled in, if it asks for that."""
    return partial(function, step=step) if _wants_step(function) else function


def _wants_step(function: Callable) -> bool:
    """An argument that has a default or a place may mean something else to its caller."""
    try:
        step = inspect.signature(function).parameters.get("step")
    except ValueError:  # Some built-in functions have no signature.
        return False
    return step is not None and step.kind is step.KEYWORD_ONLY and step.default is step.empty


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
