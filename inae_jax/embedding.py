"""Diffusion steps with whitening between them, which converge to the graph's smoothest features."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from inae_jax.diffusion import Solved, diffuse, node_features
from inae_jax.graph.graph import Graph
from inae_jax.graph.weights import root

# Relative to the mean variance. It keeps the rounding in dependent columns from being whitened too.
RIDGE = 1e-4
UNWHITENED_STEPS = 2


def diffusion_embedding(
    graph: Graph,
    h: ArrayLike,
    tau: ArrayLike,
    *,
    steps: int = 4,
    tolerance: float | None = None,
    devices: Sequence[Any] | None = None,
) -> Solved:
    """Features that are smooth on the graph and still tell its regions apart.

    Repeated steps of `diffuse` would take every column towards the same vector. Here the columns
    are whitened together before each step, which makes it a subspace iteration: they come to span
    the Laplacian's smoothest eigenvectors. One more step without whitening weighs those by their
    smoothness, and each row is then scaled to length 1. It works under `jit`, `vmap` and `pmap`,
    and under `grad` in `h`, `tau` and the weights.

    Args:
        graph: the neighbour graph of the rows.
        h: a matrix with a row for each node, such as principal components or a network's
            features. Give it a few columns for each cluster that you expect.
        tau: the length of each step. 30 / mean degree suits most graphs.
        steps: the number of whitened steps.
        tolerance: as in `diffuse`.
        devices: as in `diffuse`.

    Returns:
        The `value`, of the shape of `h`, the largest `residual` of the solves, and whether all
            `converged`.

    Examples:
        >>> pairs = Graph([[0, 1], [2, 3]], [1.0, 1.0])
        >>> diffusion_embedding(pairs, [[1.0], [-0.5], [0.2], [-3.0]], 30.0).value.round().tolist()
        [[1.0], [1.0], [-1.0], [-1.0]]
    """
    h = node_features(graph, h)
    if h.ndim != 2 or jnp.iscomplexobj(h):
        raise ValueError(f"h must be a real matrix, not {h.dtype} of shape {h.shape}")
    if steps < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    solves = []
    for step in range(steps - 1 + UNWHITENED_STEPS):
        start = _whitened(h) if step < steps else h
        solves.append(diffuse(graph, start, tau, tolerance=tolerance, devices=devices))
        h = solves[-1].value
    return _finished(solves)


@jax.jit
def _whitened(h: Float[Array, "nodes columns"]) -> Float[Array, "nodes columns"]:
    """By Cholesky's factor, whose gradient stays finite where two variances are equal."""
    h = h - h.mean(axis=0, keepdims=True)
    size = jax.lax.stop_gradient(jnp.abs(h).max())
    h /= jnp.where(size > 0, size, 1)
    scatter = jnp.matmul(h.T, h, precision="highest")
    ridge = jnp.where(size > 0, RIDGE * jnp.trace(scatter) / len(scatter), 1)
    factor = jnp.linalg.cholesky(scatter + ridge * jnp.eye(len(scatter), dtype=h.dtype))
    return jax.scipy.linalg.solve_triangular(factor, h.T, lower=True).T


@jax.jit
def _finished(solves: list[Solved]) -> Solved:
    values, residuals, converged = zip(*solves, strict=True)
    lengths = root(jnp.sum(values[-1] ** 2, axis=1, keepdims=True))
    return Solved(
        values[-1] / jnp.where(lengths > 0, lengths, 1),
        jnp.max(jnp.stack(residuals)),
        jnp.all(jnp.stack(converged)),
    )
