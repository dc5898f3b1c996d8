"""Values for rows that are not in a graph."""

import operator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from inae_jax.graph.build import checked_rows
from inae_jax.graph.neighbours import centred, gaussian_weights, neighbour_distances, traced_centred
from mcae_jax.arrays.devices import replicated
from mcae_jax.arrays.vectors import at_least_float32
from mcae_jax.errors import InputError


def interpolate(
    x: ArrayLike,
    values: ArrayLike,
    new: ArrayLike,
    k: int = 10,
    *,
    h: ArrayLike | None = None,
    tau: ArrayLike | None = None,
) -> Array:
    """Gives new rows their values from the k nearest rows of `x`, without another solve.

    A new row gets the weighted mean Σ wⱼ valuesⱼ / Σ wⱼ of its neighbours. If it has a value `h` of
    its own, it gets its line of `diffuse`'s equation, (h + τ Σ wⱼ valuesⱼ) / (1 + τ Σ wⱼ). The
    weights are exp(−d² / 2σ²), where σ is its root mean square distance to those neighbours.
    It works under `jit`, `vmap`, `pmap` and `grad`, where a NaN in `x` or `new` makes all NaN.

    Args:
        x: the rows that the graph was built on.
        values: a value of any shape for each of them, such as diffused features or labels.
        new: further rows like those of `x`. They are not each other's neighbours.
        k: the number of neighbours.
        h: the new rows' own values before diffusion.
        tau: the step that was given to `diffuse`. It goes with `h`.

    Examples:
        >>> interpolate([[0.0], [2.0], [9.0]], [1.0, 3.0, 50.0], [[1.0]], k=2).tolist()
        [2.0]
    """
    parts = checked_rows(x, "x"), checked_rows(new, "new")
    known, columns = parts[0].shape
    values = at_least_float32(jnp.asarray(values))
    if parts[1].shape[1] != columns:
        raise InputError(f"a row of new has {parts[1].shape[1]} values, and one of x has {columns}")
    if values.shape[:1] != (known,):
        raise InputError(f"values must have x's {known} rows, not shape {values.shape}")
    if not 0 < operator.index(k) <= known:
        raise InputError(f"k must be from 1 to the {known} rows of x, not {k}")
    shape = len(parts[1]), *values.shape[1:]
    if (h is None) != (tau is None) or (h is not None and jnp.shape(h := jnp.asarray(h)) != shape):
        raise InputError(f"h and tau go together, and h must have shape {shape}")
    if tau is not None and (
        np.ndim(tau) or not (isinstance(tau, Tracer) or np.greater_equal(tau, 0))
    ):
        raise InputError(f"tau must be one number, not negative, but it is {tau}")
    rows: Any
    if any(isinstance(part, Tracer) for part in parts):
        rows = jnp.vstack([replicated(at_least_float32(jnp.asarray(part))) for part in parts])
    else:
        rows = centred(np.vstack(parts))[0]  # Before an offset is rounded to float32.
    return _interpolate(rows, replicated(values), operator.index(k), h, tau)


@partial(jax.jit, static_argnames="k")
def _interpolate(rows: Array, values: Array, k: int, h: Any, tau: Any) -> Array:
    points, _, sound = traced_centred(rows)
    neighbours, distances = neighbour_distances(points, k, len(values))
    own = jnp.arange(len(neighbours))[:, None]
    weights = gaussian_weights(distances, own, jnp.ones(neighbours.shape, bool), None)
    weights = jnp.expand_dims(weights * jnp.where(sound, 1, jnp.nan), range(2, values.ndim + 1))
    sums, degrees = jnp.sum(weights * values[neighbours], axis=1), weights.sum(axis=1)
    return sums / degrees if h is None else (h + tau * sums) / (1 + tau * degrees)
