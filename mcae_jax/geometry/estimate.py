"""The choice between curvature estimators, and the MCAE paper's own, Eq. 7."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.arrays.devices import full_precision_by_default, on_mesh_of, typed_like, varying_with
from mcae_jax.geometry.derivatives import Decoder, chart_at, check_room, given, tangents
from mcae_jax.geometry.surrogates import (
    Steps,
    TangentSpace,
    by_derivatives,
    by_differences,
    by_encoder,
    central_difference,
    choose_steps,
)
from mcae_jax.geometry.tangents import (
    MOST_DENSE_DIMENSIONS,
    MatrixFreeSpace,
    Product,
    dense_space,
    encoder_space,
)
from mcae_jax.geometry.tracing import Dependence, Traits, traits_of, without_offset
from mcae_jax.solvers.metric import RIDGE_FLOOR, invert, matmul, ridged_metric

Method = Literal["fast", "dense", "matrix_free", "paper"]
Inverse = Literal["direct", "newton_schulz"]

# Newton-Schulz inverts any ridged float32 metric in this many, as its condition is below 2²³.
ITERATIONS = 30
# A direction that moves the output less than this share of the average is no part of the manifold.
WEAK_DIRECTION = 1 / 200
# The tangents of all points that go through the decoder at once fill at most this many numbers.
MOST_TANGENT_VALUES = 2**24
# They give the data's spread to about an eighth.
SPREAD_PAIRS = 8


def paper_estimate(
    decode: Decoder, z: Float[Array, " m"], key: Array, iterations: int | None
) -> Float[Array, ""]:
    """∂(P w)[v] · ∂(P w)[G⁻¹ v] for Gaussian v and w, where P = J G⁻¹ Jᵀ."""
    frame = tangents(decode, z)
    z = varying_with(z, frame, key)
    v_key, w_key = jax.random.split(key)
    v = jax.random.normal(v_key, z.shape, frame.dtype)
    w = jax.random.normal(w_key, frame.shape[1:], frame.dtype)
    # P does not depend on the size of J, and at unit size its derivatives cannot overflow.
    size = jax.lax.stop_gradient(jnp.sqrt(jnp.sum(frame**2) / z.size + RIDGE_FLOOR))

    def project(z: Array) -> tuple[Array, Array]:
        at_z = tangents(decode, z)
        unit, inverse = at_z / size, invert(ridged_metric(at_z) / size**2, iterations)
        return matmul(matmul(inverse, matmul(unit, w)), unit), inverse

    # Linearising once shares the Jacobian at z among its three uses, forward and backward.
    _, slope, inverse = jax.linearize(project, z, has_aux=True)
    raised = matmul(inverse, v) / size**2
    return jnp.sum(slope(typed_like(v, z)) * slope(typed_like(raised, z)))


def estimate_curvature(
    decode: Decoder,
    z: Any,
    key: Array,
    *,
    scale: ArrayLike | None = None,
    method: Method = "fast",
    inverse: Inverse = "direct",
    iterations: int = ITERATIONS,
) -> Float[Array, ""]:
    """A Monte Carlo estimate, from one pair of probes, of `extrinsic_curvature(decode, z)`.

    Args:
        decode: maps one latent point to an array of any shape, or a pytree of them.
        z: one latent point: an array of any shape, or a pytree of them, with m numbers in all.
        key: the source of the random probes.
        scale: the step of finite differences, as a length in the decoder's output. 0 asks for exact
            derivatives, which miss kinks, and which a smooth decoder gets by default. For any
            other, the default is a quarter of the output's standard deviation along one direction,
            for standard normal latent points around `z`.
        method: "dense" forms the Jacobian. It is never negative and is exact for m = 1. Its value
            and first derivatives are unbiased; its higher derivatives are not. "matrix_free" is
            the same with iterative solves, whose cost does not grow with m. "fast" is the first
            up to m = 128, and the second beyond. "paper" is the MCAE paper's Eq. 7, which takes
            exact derivatives.
        inverse: how "paper" inverts the metric, directly or by Newton-Schulz (Eq. 16).
        iterations: the number of steps of each matrix-free solve, or of Newton-Schulz.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> circle = lambda z: 2 * jnp.concatenate([jnp.cos(z), jnp.sin(z)])
        >>> compiled = jax.jit(estimate_curvature, static_argnums=0)
        >>> round(float(compiled(circle, jnp.array([0.3]), jax.random.key(0))), 4)
        0.5
    """
    estimator = Estimator(method, inverse, iterations, scale)
    decode, z, _ = chart_at(decode, z)
    ends = jnp.broadcast_to(z, (SPREAD_PAIRS, 2, z.size))
    with on_mesh_of(z):
        return estimator.prepared(decode, ends, None, jax.random.fold_in(key, 1), 1)(z, None, key)


@dataclass(frozen=True)
class Estimator:
    """The options of `estimate_curvature`."""

    method: Method = "fast"
    inverse: Inverse = "direct"
    iterations: int = ITERATIONS
    scale: Any = None
    # From a flat output and any context to a flat latent point.
    encode: Decoder | None = None

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise ValueError(
                f"method must be 'dense', 'matrix_free', 'fast' or 'paper', not {self.method!r}"
            )
        if self.inverse not in get_args(Inverse):
            raise ValueError(f"inverse must be 'direct' or 'newton_schulz', not {self.inverse!r}")
        if self.iterations < 1:
            raise ValueError(f"iterations must be at least 1, not {self.iterations}")
        if self.method != "paper" and self.inverse != "direct":
            raise ValueError("inverse='newton_schulz' needs method='paper'")
        if self.encode and (self.method, self.iterations) != ("fast", ITERATIONS):
            raise ValueError("encode takes the place of method and iterations; leave them out")
        iterates = self.method in ("fast", "matrix_free") or self.inverse == "newton_schulz"
        if self.iterations != ITERATIONS and not iterates:
            raise ValueError("iterations needs method='matrix_free' or inverse='newton_schulz'")
        if self.scale is None or self._asks_for_derivatives:
            return
        is_traced = isinstance(self.scale, jax.core.Tracer)
        if np.ndim(self.scale) or not (is_traced or 0 < float(self.scale) < math.inf):
            raise ValueError(f"scale must be one length, 0 or more, not {self.scale}")
        if self.method == "paper":
            raise ValueError("method='paper' takes exact derivatives, so it takes no scale")

    @property
    def _asks_for_derivatives(self) -> bool:
        return not isinstance(self.scale, jax.core.Tracer) and np.array_equal(self.scale, 0)

    def prepared(
        self, decode: Decoder, ends: Array, context: Any, key: Array, points: int
    ) -> Callable[[Array, Any, Array], Array]:
        """`estimate(z, context_row, key)`, to be mapped over `points` points.

        `ends` and `context` are as in `choose_steps`.
        """
        z, row = jax.tree.map(lambda leaf: leaf[0], (ends[:, 0], context))
        with full_precision_by_default():
            traits = traits_of(given(decode, row), z)
            check_room(z.size, traits.outputs)
            is_smooth = traits.dependence <= Dependence.SMOOTH and self.scale is None
            is_exact = is_smooth or self._asks_for_derivatives or self.method == "paper"
            if is_exact and traits.dependence == Dependence.REVERSE_MODE_ONLY:
                raise ValueError(
                    "decode has only reverse-mode derivatives, so it must be measured by "
                    "differences; leave out scale=0 and method='paper'"
                )
            shifted = decode if is_exact else without_offset(decode)
            steps = None if is_exact else choose_steps(shifted, ends, context, key, traits.epsilon)
        if steps and self.scale is not None:  # A traced 0 cannot choose code.
            scale = stop_gradient(jnp.asarray(self.scale, z.dtype))
            steps = steps._replace(scale=jnp.where(scale > 0, scale, steps.scale))

        def estimate(z: Array, row: Any, key: Array) -> Array:
            at_row = given(shifted, row)
            with full_precision_by_default(), on_mesh_of(z):
                if self.method == "paper":
                    iterations = None if self.inverse == "direct" else self.iterations
                    return paper_estimate(at_row, z, key, iterations)
                z = varying_with(z, at_row(z), key)
                forward = _product_with_jacobian(at_row, fixed := stop_gradient(z), traits, steps)
                if self.encode:
                    point = given(decode, row)(fixed)
                    frame = encoder_space(given(self.encode, row), forward, point, key)
                    return by_encoder(at_row, z, key, frame, steps)
                space = self._space(at_row, forward, fixed, traits, points)
                if steps:
                    return by_differences(at_row, z, key, space, steps)
                return by_derivatives(at_row, z, key, space)

        return estimate

    def _space(
        self, decode: Decoder, forward: Product, z: Array, traits: Traits, points: int
    ) -> TangentSpace:
        # In half precision, rounding alone gives a collapsed direction a length of about ε.
        cutoff = max(WEAK_DIRECTION, 4 * traits.epsilon)
        if self.method == "dense" or (self.method == "fast" and z.size <= MOST_DENSE_DIMENSIONS):
            at_once = max(MOST_TANGENT_VALUES // (points * traits.widest), 1)
            in_blocks = partial(jax.lax.map, forward, batch_size=at_once)
            frame = (jax.vmap(forward) if at_once >= z.size else in_blocks)(jnp.eye(z.size))
            return dense_space(frame, cutoff)
        point, pull = jax.vjp(decode, z)
        backward = lambda vector: stop_gradient(pull(vector)[0])  # noqa: E731
        return MatrixFreeSpace(stop_gradient(point), forward, backward, cutoff, self.iterations)


def _product_with_jacobian(
    decode: Decoder, z: Array, traits: Traits, steps: Steps | None
) -> Product:
    if steps and traits.dependence == Dependence.REVERSE_MODE_ONLY:
        push = central_difference(decode, z, steps.latent)
    else:
        push = jax.linearize(decode, z)[1]
    return lambda direction: stop_gradient(push(typed_like(direction, z)))
