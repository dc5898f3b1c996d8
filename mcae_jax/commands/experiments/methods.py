"""The methods that a config can name. To add one, write a function here and list it there.

Each is the whole loss of one batch. `encode` and `decode` take one sample, and the coefficient is
traced. A method also gets each of `EXTRAS` for which it has an argument.
`points` limits a penalty to that many rows of the batch, which comes in random order.
"""

from dataclasses import replace
from functools import partial
from typing import Literal

import jax
from jax import Array
from jax.typing import ArrayLike
from pydantic import NonNegativeFloat, PositiveInt

from mcae_jax.geometry.derivatives import Decoder, flattened
from mcae_jax.geometry.tracing import Dependence, traits_of
from mcae_jax.losses.baselines import (
    Encoder,
    Posterior,
    dae_loss,
    dcae_loss,
    dhae_loss,
    irae_loss,
    nrae_loss,
    rcae_loss,
    vae_loss,
)
from mcae_jax.losses.curvature import curvature_loss
from mcae_jax.losses.terms import lazy_penalty, reconstruction_loss
from mcae_jax.objective.loss import Objective, warm_up

ARGUMENTS = ("encode", "decode", "rows", "coefficient", "key")
EXTRAS = ("posterior", "neighbours", "network_kernels", "step_number", "fitted")
NEIGHBOURS = 4
# The share of the variance that a network explains even of very noisy rows.
LEAST_EXPLAINED = 0.25

Points = PositiveInt | None


def ae(encode: Encoder, decode: Decoder, rows: Array, _: Array, key: Array) -> Array:
    return _fit(encode, decode, rows)[0]


def ae_early(encode: Encoder, decode: Decoder, rows: Array, _: Array, key: Array) -> Array:
    """The plain autoencoder, scored where its error on the noisy validation rows was lowest."""
    return ae(encode, decode, rows, _, key)


def pca(encode: Encoder, decode: Decoder, rows: Array, _: Array, key: Array) -> Array:
    """The plain loss for linear networks, which the runner minimises in closed form."""
    return ae(encode, decode, rows, _, key)


def weight_decay(
    encode: Encoder,
    decode: Decoder,
    rows: Array,
    weight: Array,
    key: Array,
    network_kernels: list[Array],
) -> Array:
    return _fit(encode, decode, rows)[0] + weight * sum((k**2).sum() for k in network_kernels)


def vae(
    encode: Encoder, decode: Decoder, rows: Array, beta: Array, key: Array, posterior: Posterior
) -> Array:
    return vae_loss(posterior, decode, rows, key, beta=beta)


def dae(encode: Encoder, decode: Decoder, rows: Array, noise: Array, key: Array) -> Array:
    return dae_loss(encode, decode, rows, key, noise=noise)


def rcae(
    encode: Encoder, decode: Decoder, rows: Array, alpha: Array, key: Array, points: Points = None
) -> Array:
    return _fit(encode, decode, rows)[0] + alpha * rcae_loss(encode, decode, rows[:points], key)


def dcae(
    encode: Encoder, decode: Decoder, rows: Array, alpha: Array, key: Array, points: Points = None
) -> Array:
    fit, zs = _fit(encode, decode, rows)
    return fit + alpha * dcae_loss(decode, zs[:points], key)


def dhae(
    encode: Encoder, decode: Decoder, rows: Array, alpha: Array, key: Array, points: Points = None
) -> Array:
    fit, zs = _fit(encode, decode, rows)
    return fit + alpha * dhae_loss(decode, zs[:points], key)


def irae(
    encode: Encoder, decode: Decoder, rows: Array, alpha: Array, key: Array, points: Points = None
) -> Array:
    fit, zs = _fit(encode, decode, rows)
    return fit + alpha * irae_loss(decode, zs, key, points=points)


def nrae(
    encode: Encoder,
    decode: Decoder,
    rows: Array,
    weight: Array,
    key: Array,
    neighbours: Array,
    order: Literal[1, 2] = 1,
) -> Array:
    """Each step draws one of a row's neighbours to stand for them all."""
    drawn = jax.vmap(lambda key, own: jax.random.choice(key, own, (1,)))(
        jax.random.split(key, len(rows)), neighbours
    )
    return nrae_loss(encode, decode, rows, drawn, weight=weight * neighbours.shape[1], order=order)


def mcae(
    encode: Encoder,
    decode: Decoder,
    rows: Array,
    alpha: Array,
    key: Array,
    points: Points = None,
    every: PositiveInt = 1,
    step_number: ArrayLike = 0,
    scale: NonNegativeFloat | None = None,
) -> Array:
    """With exact derivatives it is the paper's Eq. 6. Kinks need a warm-up as well."""
    fit, zs = _fit(encode, decode, rows)
    if scale != 0 and traits_of(flattened(decode), zs[0]).dependence > Dependence.SMOOTH:
        alpha *= warm_up(jax.vmap(decode)(zs), rows, LEAST_EXPLAINED)
    penalty = partial(curvature_loss, decode, zs, key, points=points, scale=scale)
    return fit + alpha * lazy_penalty(penalty, step_number, every=every)


def objective(
    encode: Encoder,
    decode: Decoder,
    rows: Array,
    _: Array,
    key: Array,
    fitted: Objective,
    step_number: ArrayLike,
    curved: bool = True,
) -> Array:
    """`mcae_objective`, which is told nothing."""
    fitted = fitted if curved else replace(fitted, weight=None)
    return fitted(encode, decode, rows, key, step=step_number)[0]


def _fit(encode: Encoder, decode: Decoder, rows: Array) -> tuple[Array, Array]:
    zs = jax.vmap(encode)(rows)
    return reconstruction_loss(jax.vmap(decode)(zs), rows), zs
