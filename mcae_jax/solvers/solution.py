"""The one result that every solver gives, and the two ways in which users see it fail."""

import warnings
from enum import Enum
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import find_top_trace
from jaxtyping import Bool, Int


class Failure(Enum):
    NOT_FINITE = "an input or a decoded point is not finite"
    NO_WEIGHT = "the weights must not be negative, nor all zero"
    NO_SUPPORT = "the codes of `support` must be finite, and not all the same"
    CONSTANT = "the decoder does not depend on the latent point there"
    ITERATIONS = "the search ran out of iterations"
    NO_MINIMUM = "the search came to rest at a point that is no strict minimum"
    NOT_PERIODIC = "the decoder does not repeat after `period`"
    COARSE = "its steps cut across a bend of the manifold, so it needs more of them"
    OFF_THE_CHART = "the path leaves the part of the manifold that the decoder covers"
    ROUNDING = "rounding swamps its steps, so centre the decoder's output or use float64"
    MISSED = "no geodesic from `a` was found that ends at `b`"


FAILURES = tuple(Failure)


class Solution(NamedTuple):
    """`status` is 0, or counts from 1 in `FAILURES`. The value is the best that was found."""

    value: Any
    status: Int[Array, ""] | int = 0

    @property
    def converged(self) -> Bool[Array, ""]:
        return jnp.equal(self.status, 0)

    def require(self, holds: Any, failure: Failure) -> "Solution":
        """The first failure is kept, since the later ones follow from it."""
        return self.then(
            Solution(self.value, jnp.where(holds, 0, np.int32(1 + FAILURES.index(failure))))
        )

    def then(self, later: "Solution") -> "Solution":
        """The later value, which fails if either does."""
        return Solution(later.value, jnp.where(self.converged, later.status, self.status))

    def unless(self, is_excused: Array) -> "Solution":
        return Solution(self.value, jnp.where(is_excused, 0, self.status))

    def or_nan(self) -> "Solution":
        """By a product, so that the gradients fail with the value."""
        return self._replace(value=self.value * jnp.where(self.converged, 1, jnp.nan))

    def explained(self, name: str) -> "Solution":
        """Outside `jit`, it warns of a failure of the public function that calls this."""
        if runs_at_once():
            is_mapped = isinstance(self.status, jax.core.Tracer)
            if status := int(_of_any_point(self.status) if is_mapped else self.status):
                where = " at one or more points" * is_mapped
                message = f"{name} failed{where}: {FAILURES[status - 1].value}"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
        return self


def from_finite(*inputs: Array) -> Solution:
    """A start for `then`."""
    are_finite = reduce(jnp.logical_and, (jnp.isfinite(each).all() for each in inputs))
    return Solution(None).require(are_finite, Failure.NOT_FINITE)


@jax.custom_jvp
def replaced(value: Array, other: Array, is_replaced: Bool[Array, ""]) -> Array:
    """Where `other` takes its place, it keeps the derivatives of `value`."""
    return jnp.where(is_replaced, other, value)


replaced.defjvp(lambda primals, tangents: (replaced(*primals), tangents[0]))


@jax.custom_batching.custom_vmap
def _of_any_point(status: Array) -> Array:
    return status.max()


_of_any_point.def_vmap(lambda size, is_mapped, status: (_of_any_point(status), False))


def runs_at_once() -> bool:
    """Under `vmap` alone a call still does. A derivative of it would run rules beyond the key."""
    trace: Any = find_top_trace(())
    while type(trace).__name__ == "BatchTrace":
        trace = trace.parent_trace
    return type(trace).__name__ == "EvalTrace"
