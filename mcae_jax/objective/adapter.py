"""Between rows in their own units, and networks that want them centred and of unit size."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from mcae_jax.arrays.vectors import at_least_float32
from mcae_jax.objective.topology import normalised
from mcae_jax.solvers.metric import matmul

# It shows in the trace of an adapted encoder, however that has been wrapped since.
MARK = "adapted_by_mcae_objective"


class Adapted(partial):
    """A network that `adapt` has wrapped."""


class Adapter(NamedTuple):
    """A standard row is a flat one, less `mean` and over `unit`.

    Attributes:
        mean: in the shape of a sample.
        to_codes, from_codes: the linear paths between standard rows and codes.
        gain: the weight of a network beside its linear path.
        span: orthonormal or zero columns, outside which the training rows show nothing.
    """

    mean: Any
    unit: Any
    to_codes: Any
    from_codes: Any
    gain: Any
    span: Any = None

    def standard(self, rows: Array) -> Array:
        """With any leading axes."""
        flat = self._flat(rows, "rows")
        return (flat - jnp.broadcast_to(self.mean.ravel(), flat.shape)) / self.unit

    def restored(self, flat: Array) -> Array:
        return self._shaped(self.unit * flat + jnp.broadcast_to(self.mean.ravel(), flat.shape))

    def encode(
        self, topology: str | None, network: Callable, rows: Any, /, *arguments: Any, **options: Any
    ) -> Any:
        rows = at_least_float32(rows)
        self = in_type(rows.dtype, self)
        flat = self.within_span(self.standard(checkpoint_name(rows, MARK)))

        def with_path(codes: Any) -> Any:
            if not self.are_codes(codes, flat, topology):
                return codes
            codes = self.gain * codes + matmul(flat, self.to_codes).reshape(codes.shape)
            return normalised(codes, topology)

        return _on_first(with_path, network(self._shaped(flat), *arguments, **options))

    def decode(
        self,
        topology: str | None,
        network: Callable,
        codes: Any,
        /,
        *arguments: Any,
        **options: Any,
    ) -> Any:
        if isinstance(codes, list) and all(map(jnp.isscalar, jax.tree.leaves(codes))):
            codes = jnp.asarray(codes)
        if topology:
            self.check_closed(codes, topology)
            codes = normalised(codes, topology)

        def in_units(outputs: Any) -> Array:
            own = in_type((outputs := at_least_float32(outputs)).dtype, self)
            flat = own.within_span(own._flat(outputs, "the decoder's outputs"))
            if own.are_codes(codes, flat, topology):
                flat = own.gain * flat + matmul(codes.reshape(*flat.shape[:-1], -1), own.from_codes)
            return own.restored(flat)

        return _on_first(in_units, network(codes, *arguments, **options))

    def are_codes(self, codes: Any, flat: Array, topology: str | None) -> bool:
        """A latent with a form of its own has no linear path. A topology allows no such form."""
        fits = getattr(codes, "size", None) == math.prod(flat.shape[:-1]) * len(self.from_codes)
        if topology:
            self.check_closed(codes if fits else None, topology)
        return fits

    def check_closed(self, codes: Any, topology: str) -> None:
        if np.shape(codes)[-1:] != (size := len(self.from_codes),):
            raise ValueError(f"the code of this {topology} must be one array of {size} numbers")

    def within_span(self, flat: Array) -> Array:
        return flat if self.span is None else matmul(matmul(flat, self.span), self.span.T)

    def _flat(self, rows: Array, name: str) -> Array:
        if rows.shape[-self.mean.ndim :] != self.mean.shape:
            raise ValueError(
                f"the objective was made for samples of shape {self.mean.shape}, but {name} have "
                f"shape {rows.shape}"
            )
        return rows.reshape(*rows.shape[: -self.mean.ndim], -1)

    def _shaped(self, flat: Array) -> Array:
        return flat.reshape(*flat.shape[:-1], *self.mean.shape)


def is_adapted(encode: Callable, batch: Array) -> bool:
    return MARK in str(jax.make_jaxpr(jax.vmap(encode))(batch))


def _on_first(function: Callable, results: Any) -> Any:
    """A network may also return its state or a log variance."""
    return (function(results[0]), *results[1:]) if type(results) is tuple else function(results)


def in_type(dtype: Any, tree: Any) -> Any:
    return jax.tree.map(
        lambda leaf: leaf if jnp.result_type(leaf) == jnp.bool else jnp.asarray(leaf, dtype), tree
    )
