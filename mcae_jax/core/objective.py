"""Weighted sums of named terms, and the terms that every method uses."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

Term = Callable[..., Array]
Weight = ArrayLike | Callable[..., ArrayLike]
Loss = Callable[..., tuple[Array, dict[str, Array]]]


def reconstruction_loss(output: ArrayLike, target: ArrayLike) -> Float[Array, ""]:
    """Squared error, summed within each row and averaged over the rows (the MCAE paper's Eq. 6).

    >>> float(reconstruction_loss(jnp.zeros((5, 3)), jnp.ones((5, 3))))
    3.0
    """
    output, target = jnp.asarray(output), jnp.asarray(target)
    if output.shape != target.shape or output.ndim == 0:
        raise ValueError(
            "output and target must have the same shape, with samples as rows, "
            f"not {output.shape} and {target.shape}"
        )
    # Bytes would wrap around, and half precision would lose the sum.
    difference = output.astype(jnp.promote_types(output.dtype, jnp.float32)) - target
    return jnp.sum(difference**2) / len(output)


def compose(terms: Mapping[str, tuple[Weight, Term]]) -> Loss:
    """The weighted sum of named terms, as `loss(*args, key) -> (total, unweighted values)`.

    The terms share the loss's arguments. Each gets a key of its own, derived from its name, so
    adding a term does not change what the others draw. A weight is a number, a traced value or
    a function of the loss's arguments.

    >>> loss = compose({"fit": (1.0, lambda x, key: x**2), "size": (0.5, lambda x, key: abs(x))})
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

    def loss(*args: Any) -> tuple[Array, dict[str, Array]]:
        *shared, key = args
        values, weighted = {}, []
        for name, (weight, term) in terms.items():
            own_key = jax.random.fold_in(key, jnp.uint32(zlib.crc32(name.encode())))
            values[name] = jnp.asarray(term(*shared, own_key))
            weighted.append((weight(*args) if callable(weight) else weight) * values[name])
            chex.assert_rank(
                weighted[-1],
                0,
                custom_message=f"the term {name!r} and its weight must be scalars; take a mean",
                exception_type=ValueError,
            )
        return jnp.asarray(sum(weighted)), values

    return loss
