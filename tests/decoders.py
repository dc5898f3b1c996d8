"""Decoders with known geometry, and independent formulas to check against."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np


def rotation(size, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))[0]


def sphere(radius):
    """The inverse stereographic projection, for any dimension."""
    return lambda z: radius * jnp.append(2 * z, z @ z - 1) / (z @ z + 1)


def random_layers(*sizes, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (jnp.asarray(rng.normal(size=(a, b)) / a**0.5), jnp.asarray(rng.normal(size=b) / 2))
        for a, b in pairwise(sizes)
    ]


def mlp(layers, activation=jnp.tanh):
    def decode(z):
        for weights, bias in layers[:-1]:
            z = activation(z @ weights + bias)
        return z @ layers[-1][0] + layers[-1][1]

    return decode


def equation_5(decode, z):
    """The Dirichlet energy density of the D x D tangent projector."""

    def projector(z):
        jacobian = jax.jacrev(decode)(z)
        return jacobian @ jnp.linalg.inv(jacobian.T @ jacobian) @ jacobian.T

    jacobian = jax.jacrev(decode)(z)
    slopes = jax.jacfwd(projector)(z).reshape(-1, len(z))
    return jnp.trace(jnp.linalg.solve(jacobian.T @ jacobian, slopes.T @ slopes))


def assert_unbiased(draws, exact):
    """Within four standard errors plus 0.1%, along the first axis."""
    draws, exact = np.asarray(draws, np.float64), np.asarray(exact, np.float64)
    allowed = 4 * draws.std(axis=0) / len(draws) ** 0.5 + 1e-3 * np.abs(exact)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - exact), allowed)
    # Otherwise too few draws would pass anything.
    assert np.linalg.norm(allowed) < 0.15 * np.linalg.norm(exact)
