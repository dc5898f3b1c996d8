"""Each term against a dense formula that shares no code with it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import mcae_jax
from decoders import assert_unbiased, mlp, random_layers

RNG = np.random.default_rng(0)
ROWS, ZS = np.float32(RNG.normal(size=(3, 4))), np.float32(RNG.normal(size=(3, 2)))
ENCODE, DECODE = mlp(random_layers(4, 5, 2, seed=1)), mlp(random_layers(2, 5, 4, seed=2))
KEY = jax.random.key(0)


def draws(term):
    return jax.jit(jax.vmap(term))(jax.random.split(KEY, 20_000))


def mean_square(derivative, points):
    return jnp.sum(jax.jit(jax.vmap(derivative))(points) ** 2) / len(points)


def gaussian_grid(dimensions, nodes):
    """Gauss-Hermite points and weights."""
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.indices([nodes] * dimensions).reshape(dimensions, -1).T
    return points[index], np.prod(weights[index] / weights.sum(), axis=1)


def test_dae_is_the_expected_error_under_noise():
    shifts, weights = gaussian_grid(4, 7)
    errors = np.sum((DECODE(ENCODE(ROWS[:, None] + 0.5 * shifts)) - ROWS[:, None]) ** 2, axis=2)
    term = partial(mcae_jax.dae_loss, ENCODE, DECODE, ROWS, noise=0.5)
    assert_unbiased(draws(term), np.mean(errors @ weights))


def test_vae_is_the_expected_error_plus_the_divergence():
    shifts, weights = gaussian_grid(2, 30)
    mean, deviation = np.asarray(ENCODE(ROWS))[:, None], np.exp(ROWS[:, None, :2] / 2)
    zs = mean + deviation * shifts
    errors = np.sum((DECODE(zs) - ROWS[:, None]) ** 2, axis=2)
    log_ratios = np.sum(stats.norm.logpdf(zs, mean, deviation) - stats.norm.logpdf(zs), axis=2)
    term = partial(mcae_jax.vae_loss, lambda x: (ENCODE(x), x[:2]), DECODE, ROWS, beta=0.7)
    assert_unbiased(draws(term), np.mean((errors + 0.7 * log_ratios) @ weights))


def test_rcae_is_the_reconstructions_jacobian():
    exact = mean_square(jax.jacrev(lambda x: DECODE(ENCODE(x))), ROWS)
    assert_unbiased(draws(partial(mcae_jax.rcae_loss, ENCODE, DECODE, ROWS)), exact)


def test_dcae_is_the_decoders_jacobian():
    exact = mean_square(jax.jacrev(DECODE), ZS)
    assert_unbiased(draws(partial(mcae_jax.dcae_loss, DECODE, ZS)), exact)


def test_dhae_is_the_decoders_hessian():
    exact = mean_square(jax.hessian(DECODE), ZS)
    assert_unbiased(draws(partial(mcae_jax.dhae_loss, DECODE, ZS)), exact)


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_irae_is_the_ratio_of_the_metrics_traces(scale):
    share = np.linspace(-0.2, 1.2, 401)[:, None, None, None]
    mixed = (share * ZS[:, None] + (1 - share) * ZS[None, :]).reshape(-1, 2)
    jacobians = np.asarray(jax.jit(jax.vmap(jax.jacrev(DECODE)))(mixed))
    metrics = jacobians.swapaxes(1, 2) @ jacobians
    exact = np.mean(np.sum(metrics**2, axis=(1, 2))) / np.mean(np.sum(jacobians**2, (1, 2))) ** 2
    term = partial(mcae_jax.irae_loss, lambda z: scale * DECODE(z))
    assert jax.jit(term)(np.tile(ZS, (50_000, 1)), KEY) == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("order", [1, 2])
def test_nrae_is_the_taylor_expansions_error(order):
    neighbours, total = np.float32(np.random.default_rng(1).normal(size=(3, 2, 4))), 0
    slope, bend = jax.jit(jax.jacrev(DECODE)), jax.jit(jax.hessian(DECODE))
    for row, nearby in zip(ROWS, neighbours, strict=True):
        z = ENCODE(row)
        total += np.sum((DECODE(z) - row) ** 2)
        for other in nearby:
            d = ENCODE(other) - z
            guess = DECODE(z) + slope(z) @ d + (order - 1) * (bend(z) @ d @ d) / 2
            total += 0.3 * np.sum((guess - other) ** 2)
    term = partial(mcae_jax.nrae_loss, ENCODE, DECODE, weight=0.3, order=order)
    assert jax.jit(term)(ROWS, neighbours) == pytest.approx(float(total) / 3, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mcae_jax.dae_loss(ENCODE, DECODE, ROWS[0], KEY, noise=1), "samples as rows"),
        (lambda: mcae_jax.vae_loss(ENCODE, DECODE, ROWS, KEY, beta=1), "must return a pair"),
        (lambda: mcae_jax.nrae_loss(ENCODE, DECODE, ROWS, ROWS, weight=1), r"\(batch, k, ...\)"),
        (lambda: mcae_jax.curvature_loss(DECODE, ZS, KEY, weights=[1, 2]), "one per row"),
    ],
)
def test_wrong_arguments_name_the_fix(call, message):
    with pytest.raises(ValueError, match=message):
        call()
