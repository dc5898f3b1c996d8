"""Baselines that penalise the decoder's derivatives, and so its chart: DCAE, DHAE and IRAE."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from mcae_jax.core.maths.sharding import share_out, signs_like, typed_like, varying_with
from mcae_jax.geometry.derivatives import Decoder, second_derivative
from mcae_jax.geometry.latents import chart_over
from mcae_jax.losses.mixup import MIXUP_ETA, draw_pairs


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
