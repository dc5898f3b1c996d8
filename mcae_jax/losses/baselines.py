"""The regularisers that the MCAE paper compares with: DAE, RCAE, DCAE, DHAE, IRAE, NRAE and VAE."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mcae_jax.arrays.devices import (
    normal_like,
    on_mesh_of,
    share_out,
    signs_like,
    typed_like,
    varying_with,
)
from mcae_jax.arrays.vectors import (
    as_vector,
    at_least_float32,
    drawn_by_parts,
    for_each_part,
    like_one_row,
    real_parts,
    restorer,
)
from mcae_jax.geometry.derivatives import Decoder, chart_over, flattened, of_one, second_derivative
from mcae_jax.losses.curvature import MIXUP_ETA, draw_pairs
from mcae_jax.losses.terms import reconstruction_loss

Encoder = Callable[[Array], Any]
Posterior = Callable[[Array], tuple[Any, Any]]


def dae_loss(
    encode: Encoder, decode: Decoder, rows: ArrayLike, key: Array, *, noise: ArrayLike
) -> Float[Array, ""]:
    """The mean of ‖x − f(g(x + ε))‖², the MCAE paper's Eq. 8. It is a whole loss.

    `encode` is g and `decode` is f, each of one sample, with any array or pytree between them.
    ε is Gaussian with standard deviation `noise`, in each part if the rows are complex.

    Examples:
        >>> same = lambda x: x
        >>> float(dae_loss(same, same, jnp.ones((4, 3)), jax.random.key(0), noise=0))
        0.0
    """
    rows, (encode, decode) = sample_batch(rows), checked_pair(encode, decode)
    noisy = rows + real_noise(noise) * drawn_by_parts(normal_like, key, rows)
    return reconstruction_loss(jax.vmap(decode)(jax.vmap(encode)(noisy)), rows)


def rcae_loss(encode: Encoder, decode: Decoder, rows: ArrayLike, key: Array) -> Float[Array, ""]:
    """An unbiased estimate of the mean of ‖∂(f ∘ g)/∂x‖²_F, the penalty in Eq. 9.

    Examples:
        >>> double = lambda x: 2 * x
        >>> float(rcae_loss(double, double, jnp.ones((4, 3)), jax.random.key(0)))
        48.0
    """
    rows, (encode, decode) = varying_with(sample_batch(rows), key), checked_pair(encode, decode)
    probes = drawn_by_parts(signs_like, key, rows)
    reconstruct = jax.vmap(lambda x: flattened(decode)(encode(x)))
    return jnp.sum(jax.jvp(reconstruct, (rows,), (probes,))[1] ** 2) / len(rows)


def checked_pair(encode: Encoder, decode: Decoder) -> tuple[Encoder, Decoder]:
    return of_one(encode, "encode"), of_one(decode, "decode")


def sample_batch(rows: ArrayLike) -> Array:
    if isinstance(rows, Mapping):
        raise ValueError(
            "rows must be one array here; concatenate the leaves, and split them in encode"
        )
    rows = at_least_float32(rows)
    if rows.ndim < 2 or rows.size == 0:
        raise ValueError(f"rows must hold samples as rows, shape (batch, ...), not {rows.shape}")
    return rows


def real_noise(noise: ArrayLike) -> Array:
    noise = jnp.asarray(noise)
    if jnp.iscomplexobj(noise):
        raise ValueError("noise must be real: for complex rows, the deviation of each part")
    return noise


def dcae_loss(decode: Decoder, zs: Any, key: Array) -> Float[Array, ""]:
    """An unbiased estimate of the mean of ‖J‖²_F at `zs`, the penalty in the MCAE paper's Eq. 10.

    `zs` is an array of shape (batch, ...), or a pytree of them. Complex latents and outputs count
    as their real and imaginary parts.

    Examples:
        >>> float(dcae_loss(lambda z: 3 * z, jnp.ones((4, 2)), jax.random.key(0)))
        18.0
    """
    flat, zs, _ = chart_over(decode, zs)
    zs = varying_with(zs, key)
    probes = signs_like(key, zs)
    return jnp.sum(jax.jvp(jax.vmap(flat), (zs,), (probes,))[1] ** 2) / len(zs)


def dhae_loss(decode: Decoder, zs: Any, key: Array) -> Float[Array, ""]:
    """An unbiased estimate of the mean of Σ_ij ‖∂²f/∂z_i∂z_j‖² at `zs` (the MCAE paper's A.1).

    `zs` is as in `dcae_loss`.

    Examples:
        >>> float(dhae_loss(jnp.square, jnp.ones((4, 2)), jax.random.key(0)))
        8.0
    """
    flat, zs, _ = chart_over(decode, zs)
    zs = varying_with(zs, key)
    u, v = (typed_like(s, zs) for s in jax.random.rademacher(key, (2, *zs.shape), zs.dtype))
    return jnp.sum(jax.vmap(partial(second_derivative, flat))(zs, u, v) ** 2) / len(zs)


def irae_loss(
    decode: Decoder, zs: Any, key: Array, *, points: int | None = None, eta: float = MIXUP_ETA
) -> Float[Array, ""]:
    """mean ‖JᵀJ v‖² / (mean ‖J v‖²)² over mix-up points, with one Gaussian v for each.

    This is the relaxed distortion of Lee et al. (2022), which tends to 1/m for a scaled isometry
    and to more for anything else. It is a ratio of means, so each shard has its own, and few
    points bias it. `zs`, `points` and `eta` are as in `curvature_loss`.

    Examples:
        >>> compiled = jax.jit(irae_loss, static_argnums=0)
        >>> round(float(compiled(lambda z: 3 * z, jnp.ones((50_000, 2)), jax.random.key(0))), 1)
        0.5
    """
    mixup_key, probe_key = jax.random.split(key)
    flat, zs, _ = chart_over(decode, zs)
    mixed = draw_pairs(zs, mixup_key, eta, points).mix(zs)
    count, probes = len(mixed), jax.random.normal(probe_key, mixed.shape, mixed.dtype)
    mixed, probes = share_out((mixed, probes), zs)
    # Repeated points get no probe, and so add nothing.
    probes = typed_like(probes * (jnp.arange(len(probes))[:, None] < count), mixed)
    _, push = jax.linearize(jax.vmap(flat), mixed)
    pushed = push(probes)
    stretch = jnp.sum(pushed**2) / count
    # Dividing before squaring keeps a decoder with a tiny Jacobian within float32.
    (pulled,) = jax.linear_transpose(push, mixed)(pushed / jnp.where(stretch > 0, stretch, 1))
    return jnp.sum(pulled**2) / count


def nrae_loss(
    encode: Encoder,
    decode: Decoder,
    rows: ArrayLike,
    neighbours: ArrayLike,
    *,
    weight: ArrayLike,
    order: int = 1,
) -> Float[Array, ""]:
    """The mean of ‖x − f(z)‖² + λ Σ_n ‖x_n − T(g(x_n) − z)‖², with z = g(x). It is a whole loss.

    T is the Taylor expansion of f at z, of `order` 1 or 2, and λ is `weight`. `neighbours` holds
    the x_n of each row, with shape (batch, k, ...). z may be any array or pytree.

    Examples:
        >>> rows, neighbours = jnp.ones((4, 1)), jnp.full((4, 3, 1), 2.0)
        >>> float(nrae_loss(lambda x: x, jnp.square, rows, neighbours, weight=0.5))
        1.5
    """
    rows, neighbours = sample_batch(rows), at_least_float32(neighbours)
    if neighbours.shape[:1] + neighbours.shape[2:] != rows.shape:
        raise ValueError(
            f"neighbours must have shape (batch, k, ...) for rows of shape {rows.shape}, "
            f"not {neighbours.shape}"
        )
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order}")
    encode, decode = checked_pair(encode, decode)

    def bend(z: Any, step: Any) -> Array:
        step = jax.tree.map(typed_like, step, z)
        return jax.jvp(lambda z: jax.jvp(decode, (z,), (step,))[1], (z,), (step,))[1]

    def expand(z: Any, nearby: Array) -> tuple[Array, Array]:
        steps = jax.vmap(lambda x: jax.tree.map(jnp.subtract, encode(x), z))(nearby)
        centre, slope = jax.linearize(decode, z)
        guesses = centre[None] + jax.vmap(slope)(steps)
        if order == 2:
            guesses += jax.vmap(lambda step: bend(z, step))(steps) / 2
        return centre, guesses

    centres, guesses = jax.vmap(expand)(jax.vmap(encode)(rows), neighbours)
    fit = reconstruction_loss(centres, rows)
    return fit + jnp.multiply(weight, reconstruction_loss(guesses, neighbours))


def vae_loss(
    posterior: Posterior, decode: Decoder, rows: ArrayLike, key: Array, *, beta: ArrayLike
) -> Float[Array, ""]:
    """The mean of ‖x − f(z)‖² + β KL(q ‖ N(0, I)), with one z from q. It is a whole loss.

    `posterior` maps one sample to the mean and the log variance of the Gaussian q. Up to a factor
    and a constant, this is the negative ELBO of Gaussian observations with variance β / 2.

    The two are arrays of any shape, or pytrees of one structure. For a complex mean, a real log
    variance is that of each part, and a complex one holds the two parts' own.

    Examples:
        >>> posterior = lambda x: (x, jnp.zeros(2))
        >>> float(vae_loss(posterior, jnp.ones_like, jnp.ones((4, 2)), jax.random.key(0), beta=3))
        3.0
    """
    rows, decode = sample_batch(rows), of_one(decode, "decode")

    def encode(row: Array) -> tuple[Any, tuple[Array, Array]]:
        result = of_one(posterior, "posterior")(row)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ValueError("posterior must return a pair: the mean and the log variance")
        return result[0], _as_vectors(*result)

    with on_mesh_of(rows):
        latents, (mean, log_variance) = jax.vmap(encode)(rows)
    restore = restorer(like_one_row(latents))
    zs = mean + jnp.exp(log_variance / 2) * normal_like(key, mean)
    divergence = jnp.sum(mean**2 + jnp.expm1(log_variance) - log_variance) / (2 * len(rows))
    return reconstruction_loss(jax.vmap(lambda z: decode(restore(z)))(zs), rows) + beta * divergence


def _as_vectors(mean: Any, log_variance: Any) -> tuple[Array, Array]:
    """Of one length, and in the precision that the decoder would have been given."""

    def matched(mean: Array, log_variance: Array) -> Array:
        log_variance = jnp.broadcast_to(log_variance, mean.shape)
        if not jnp.iscomplexobj(log_variance):
            return for_each_part(log_variance, mean)
        if not jnp.iscomplexobj(mean):
            raise ValueError("it is complex where that is real")
        return real_parts(log_variance)

    def vector(tree: Any) -> Array:
        return as_vector(tree).astype(jnp.result_type(*map(jnp.real, jax.tree.leaves(tree))))

    try:
        return vector(mean), vector(jax.tree.map(matched, mean, log_variance))
    except ValueError as error:
        raise ValueError(f"the log variance must be shaped as the mean: {error}") from None
