"""Implicit-Euler steps of diffusion on a graph: one, or several with whitening between them."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Inexact

from inae_jax.graph.graph import Graph, weights_without_loops
from inae_jax.graph.neighbours import root
from mcae_jax.arrays.devices import replicated, resharded, sharding_of, varying_with
from mcae_jax.arrays.vectors import at_least_float32, from_real_parts, real_parts, safe_divide
from mcae_jax.solvers.conjugate_gradients import (
    Operator,
    by_column_blocks,
    conjugate_gradients,
    solve_block,
)

# Rounding alone leaves a residual of up to this many ε times the largest entry of I + τL. A
# gradient's solve that ends there has not failed, unless that is far beyond the tolerance.
ROUNDING_RESIDUAL = 2
MOST_TOLERANCES = 100
# Relative to the mean variance. It keeps the rounding in dependent columns from being whitened too.
RIDGE = 1e-4


def by_columns(
    function: Callable[..., Any], h: Float[Array, "nodes columns"], *shared: Any, mesh: Any = None
) -> Any:
    """`function(columns, *shared)` on each device of `mesh`, by default the one that `h` is on.

    Its results are matrices, which are joined side by side. They include those of zero columns
    that fill up the last devices' share.
    """
    mesh = mesh or sharding_of(h).mesh
    axes = tuple(name for name in mesh.axis_names if name not in mesh.abstract_mesh.manual_axes)
    devices = math.prod(mesh.shape[name] for name in axes)
    if not axes:
        # Inside shard_map, a linear solve needs all its inputs to vary over the same devices.
        h = varying_with(h, shared)
        return function(h, *jax.tree.map(lambda leaf: varying_with(leaf, h), shared))
    whole, split = PartitionSpec(), PartitionSpec(None, axes)
    typed = NamedSharding(mesh, PartitionSpec(None, mesh.explicit_axes or None))
    padded = resharded(jnp.pad(replicated(h), [(0, 0), (0, -h.shape[1] % devices)]), typed)
    results = jax.shard_map(
        function,
        mesh=mesh,
        axis_names=set(axes),
        in_specs=(split, *[whole] * len(shared)),
        out_specs=split,
        check_vma=False,
    )(padded, *jax.tree.map(replicated, shared))
    return jax.tree.map(replicated, results)


class Solved(NamedTuple):
    """The result of `diffuse`.

    Attributes:
        value: the diffused features.
        residual: the largest of the columns' ‖h − (I + τL) value‖ / ‖h − mean h‖, computed afresh
            before the mean is added back.
        converged: whether that is within the tolerance. It is false for NaN and for negative τ.
    """

    value: Inexact[Array, "nodes features"]
    residual: Float[Array, ""]
    converged: Bool[Array, ""]


def diffuse(
    graph: Graph,
    h: ArrayLike,
    tau: ArrayLike,
    *,
    tolerance: float | None = None,
    max_iterations: int = 1000,
    devices: Sequence[Any] | None = None,
    keep_variance: bool = False,
) -> Solved:
    """Solves (I + τL) value = h for every column: the InAE paper's Eq. 7, with τ = δt γ.

    It runs Jacobi-preconditioned conjugate gradients with a step size per column. Gradients in
    `h`, `tau` and `graph.weights` come from a second solve of the same system. Nothing is raised
    when a solve fails, so check `converged`. If either solve fails, the gradient is NaN.

    Args:
        graph: gives the Laplacian L = D − S.
        h: one row per node, shape (nodes, features) or (nodes,). The real and the imaginary part
            of a complex column are two columns.
        tau: the step's length, not negative. Divide by `graph.degrees.mean()` to make it mean
            the same on every graph.
        tolerance: the relative residual to reach: by default 1e-5, or 1e-10 in float64.
        max_iterations: the limit on the iterations of each solve.
        devices: devices to split the columns among, of any hosts. Each gets the whole graph and
            the whole result. Without them, or under `jax.set_mesh`, those of the mesh
            that `h` is on are used.
        keep_variance: whether to stretch each column about its mean, back to its variance in `h`.
            A long step leaves little of it.

    Examples:
        >>> pair = Graph.from_scipy([[0, 1], [1, 0]])
        >>> diffuse(pair, jnp.array([[3.0], [0.0]]), 1.0).value.round(4).tolist()
        [[2.0], [1.0]]
    """
    features = node_features(graph, h)
    h = real_parts(features)
    if jnp.ndim(tau) != 0 or (isinstance(tau, int | float) and not tau >= 0):
        raise ValueError(f"tau must be one number, not negative, but it is {tau}")
    if tolerance is None:
        tolerance = 1e-10 if h.dtype == jnp.float64 else 1e-5
    solve: Callable[..., Solved] = _diffuse
    if devices is not None and len(devices) > 1 and jax.sharding.get_abstract_mesh().empty:
        solve = _split_among(tuple(devices))
    step = jnp.asarray(tau, h.dtype), tolerance, operator.index(max_iterations)
    if keep_variance:
        # Diffusion keeps the mean, whose rounding would be stretched too.
        mean = h.mean(axis=0, keepdims=True)
        solved = solve(graph, h - mean, *step)
        solved = solved._replace(value=mean + _with_variance_of(h, solved.value))
    else:
        solved = solve(graph, h, *step)
    return solved._replace(value=from_real_parts(solved.value, features))


@jax.jit
def _with_variance_of(before: Array, diffused: Array) -> Array:
    wanted, left = (jnp.var(values, axis=0, keepdims=True) for values in (before, diffused))
    varies = (left > 0) & (wanted > 0)
    gain = jnp.sqrt(jnp.where(varies, wanted, 1) / jnp.where(varies, left, 1))
    return gain * (diffused - diffused.mean(axis=0, keepdims=True))


@lru_cache(maxsize=8)
def _split_among(devices: tuple) -> Callable[..., Solved]:
    mesh = Mesh(np.array(devices), ("columns",))
    return jax.jit(partial(_diffuse, mesh=mesh), out_shardings=NamedSharding(mesh, PartitionSpec()))


@partial(jax.jit, static_argnames="mesh")
def _diffuse(
    graph: Graph,
    h: Array,
    tau: Array,
    tolerance: Array,
    max_iterations: Array,
    mesh: Mesh | None = None,
) -> Solved:
    flat = replicated(h).reshape(len(h), -1)
    value, residuals = by_columns(_solve, flat, graph, tau, tolerance, max_iterations, mesh=mesh)
    value = resharded(value[:, : flat.shape[1]].reshape(h.shape), sharding_of(h))
    residual = jnp.where(jnp.isnan(residuals).any(), jnp.nan, residuals.max())
    residual = jax.lax.stop_gradient(residual)
    return Solved(value, residual, (residual <= tolerance) & (tau >= 0))


def node_features(graph: Graph, h: ArrayLike) -> Array:
    h = jnp.asarray(h)
    if h.shape[:1] != (graph.nodes,) or h.size == 0:
        raise ValueError(
            f"h must have one row for each of {graph.nodes} nodes, not shape {h.shape}"
        )
    return at_least_float32(h)


def _solve(
    h: Array, graph: Graph, tau: Array, tolerance: Array, max_iterations: Array
) -> tuple[Float[Array, "nodes columns"], Float[Array, "1 columns"]]:
    weights = tau * weights_without_loops(graph).astype(h.dtype)
    layout = graph._layout
    value, residuals = _solve_in_order(h[layout.order], weights, graph, tolerance, max_iterations)
    return value[layout.rank], residuals[None]


def _system(graph: Graph, weights: Array) -> tuple[Operator, Float[Array, "nodes 1"]]:
    """I + L for these weights, and its diagonal, in the numbering of the layout."""
    product = graph._layout.product(weights)
    diagonal = 1 + product(jnp.ones_like(weights, shape=(graph.nodes, 1)))
    return lambda x: diagonal * x - product(x), diagonal


@jax.custom_jvp
def _solve_in_order(
    h: Array, weights: Array, graph: Graph, tolerance: Array, max_iterations: Array
) -> tuple[Array, Array]:
    system, diagonal = _system(graph, weights)
    # Scaling the matrix to a unit diagonal is Jacobi's preconditioner at no cost per step.
    scale, layout = jax.lax.rsqrt(diagonal), graph._layout
    scaled = layout.product(weights * scale[layout.rank[graph.pairs], 0].prod(axis=1))

    def improve(residual: Array, reduction: Array, budget: Array) -> tuple[Array, Array]:
        change, used = conjugate_gradients(
            lambda x: x - scaled(x), scale * residual, reduction, budget
        )
        return scale * change, used

    return by_column_blocks(partial(solve_block, system, improve, tolerance, max_iterations), h)


@_solve_in_order.defjvp
def _solve_for_tangents(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """A x = h gives A dx = dh − dA x. That solve cannot report a failure, so it gives NaN."""
    h, weights, graph, tolerance, _ = primals
    value, residuals = _solve_in_order(*primals)
    system, diagonal = _system(graph, weights)
    rounding = ROUNDING_RESIDUAL * jnp.finfo(h.dtype).eps * diagonal.max()
    limit = jnp.clip(rounding, tolerance, MOST_TOLERANCES * tolerance)

    def solve(_: Operator, right_side: Array) -> Array:
        solution, own = _solve_in_order(right_side, *primals[1:])
        return jnp.where(((own <= limit) & (residuals <= limit))[None], solution, jnp.nan)

    centred = value - value.mean(axis=0, keepdims=True)  # dL ignores an offset, but rounds by it.
    _, change = jax.jvp(lambda h, w: h - _system(graph, w)[0](centred), primals[:2], tangents[:2])
    tangent = jax.lax.custom_linear_solve(system, change, solve, symmetric=True)
    return (value, residuals), (tangent, jnp.zeros_like(residuals))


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
    for step in range(steps + 1):
        start = _whitened(h) if step < steps else h
        solves.append(diffuse(graph, start, tau, tolerance=tolerance, devices=devices))
        h = solves[-1].value
    return _finished(solves)


@jax.jit
def _whitened(h: Float[Array, "nodes columns"]) -> Float[Array, "nodes columns"]:
    """By Cholesky's factor, whose gradient stays finite where two variances are equal."""
    h = h - h.mean(axis=0, keepdims=True)
    size = jax.lax.stop_gradient(jnp.abs(h).max())
    h = safe_divide(h, size)
    scatter = jnp.matmul(h.T, h, precision="highest")
    ridge = jnp.where(size > 0, RIDGE * jnp.trace(scatter) / len(scatter), 1)
    factor = jnp.linalg.cholesky(scatter + ridge * jnp.eye(len(scatter), dtype=h.dtype))
    return jax.scipy.linalg.solve_triangular(factor, h.T, lower=True).T


@jax.jit
def _finished(solves: list[Solved]) -> Solved:
    values, residuals, converged = zip(*solves, strict=True)
    lengths = root(jnp.sum(values[-1] ** 2, axis=1, keepdims=True))
    return Solved(
        safe_divide(values[-1], lengths),
        jnp.max(jnp.stack(residuals)),
        jnp.all(jnp.stack(converged)),
    )
