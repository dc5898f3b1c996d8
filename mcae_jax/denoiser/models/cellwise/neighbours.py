"""Which columns are alike, and what they tell of a cell."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The nearest columns in order, cut into rings.
RING_ENDS = (2, 4, 8, 16)
COLUMNS_AT_ONCE = 1024
MEAN_SIZE_OF_NOISE = 0.8  # √(2 / π)


class Neighbours(NamedTuple):
    """Each column's nearest ones, and how to bring its values to a common scale."""

    columns: np.ndarray
    correlations: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    spread: np.ndarray


def find_neighbours(rows: np.ndarray, limits: np.ndarray) -> Neighbours:
    mean, spread = rows.mean(axis=0), rows.std(axis=0).clip(0.5)
    standard = ((rows - mean) / spread).astype(np.float32)
    neighbours, correlations = [], []
    for start in range(0, len(mean), COLUMNS_AT_ONCE):
        block = standard[:, start : start + COLUMNS_AT_ONCE].T @ standard / len(rows)
        np.fill_diagonal(block[:, start:], 0)
        neighbours.append(np.argsort(-np.abs(block), axis=1)[:, : RING_ENDS[-1]])
        correlations.append(np.take_along_axis(block, neighbours[-1], axis=1))
    # Bounded columns share a scale, on which it shows how near a value is to a bound.
    if np.isfinite(limits).all():
        origin, scale = limits.mean(axis=0), (limits[1] - limits[0]) / 3
    else:
        origin, scale = mean, spread
    floats = (
        part.astype(np.float32) for part in (np.concatenate(correlations), origin, scale, spread)
    )
    return Neighbours(np.concatenate(neighbours).astype(np.int32), *floats)


@partial(jax.jit, static_argnums=1)
def describe_cells(
    alike: Neighbours, ring_ends: tuple[int, ...], rows: Array, estimate: Array
) -> Array:
    """Shape (features, columns, rows), from the rows and a first estimate of the clean ones."""
    residual, value = (rows - estimate).T, ((estimate - alike.origin) / alike.scale).T
    features = [residual, value]
    for start, end in pairwise((0, *ring_ends)):
        ring, signs = alike.columns.T[start:end], jnp.sign(alike.correlations.T[start:end, :, None])
        near, step = signs * residual[ring], signs * value[ring] - value
        parts = near, step, near / (1 + step**2), jnp.abs(step), jnp.abs(near) - MEAN_SIZE_OF_NOISE
        features += [part.sum(axis=0) / (end - start) ** 0.5 for part in parts]
    strengths = jnp.abs(alike.correlations)
    for constant in jnp.log(alike.spread), strengths[:, 0], strengths[:, -1]:
        features.append(jnp.broadcast_to(constant[:, None], residual.shape))
    return jnp.stack(features)
