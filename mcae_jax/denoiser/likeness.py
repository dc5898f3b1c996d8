"""Which columns are alike, and what they tell of a cell."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The nearest columns in order, cut into rings.
RING_ENDS = (2, 4, 8, 16)
COLUMNS_AT_ONCE = 1024
MEAN_SIZE_OF_NOISE = 0.8


class Likeness(NamedTuple):
    """Each column's nearest ones, and how to bring its values to a common scale."""

    neighbours: np.ndarray
    correlations: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    spread: np.ndarray


def find_likeness(rows: np.ndarray, limits: np.ndarray) -> Likeness:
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
    return Likeness(np.concatenate(neighbours).astype(np.int32), *floats)


@jax.jit
def describe_cells(likeness: Likeness, rows: Array, estimate: Array) -> Array:
    """Shape (rows, columns, features), from the rows and a first estimate of the clean ones."""
    residual, value = (rows - estimate).T, ((estimate - likeness.origin) / likeness.scale).T
    signs = jnp.sign(likeness.correlations)
    features = [residual, value]
    for start, end in zip((0, *RING_ENDS), RING_ENDS, strict=False):
        ring = []
        for place in range(start, end):
            other, sign = likeness.neighbours[:, place], signs[:, place, None]
            near, step = sign * residual[other], sign * value[other] - value
            busy = jnp.abs(near) - MEAN_SIZE_OF_NOISE
            ring.append((near, step, near / (1 + step**2), jnp.abs(step), busy))
        features += [sum(parts) / len(ring) ** 0.5 for parts in zip(*ring, strict=True)]
    strengths = jnp.abs(likeness.correlations)
    for constant in jnp.log(likeness.spread), strengths[:, 0], strengths[:, -1]:
        features.append(jnp.broadcast_to(constant[:, None], residual.shape))
    return jnp.stack(features, axis=-1).swapaxes(0, 1)
