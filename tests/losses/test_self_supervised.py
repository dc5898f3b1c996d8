"""Terms that need no clean rows, against what the clean rows would say."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mcae_jax import auto_alpha, reconstruction_loss, recorruption_loss, stein_risk

pytestmark = pytest.mark.usefixtures("no_rank_promotion")

RANDOM, KEY = np.random.default_rng(0), jax.random.key(0)
NOISE = np.float32([[0.2, 0.5], [1, 0]])
CLEAN = RANDOM.normal(size=(40_000, 2, 2)).astype("f")
NOISY = CLEAN + NOISE * RANDOM.normal(size=CLEAN.shape).astype("f")


def test_recorruption_is_least_at_the_wiener_gain_for_twice_the_variance():
    def loss(gains):
        return recorruption_loss(lambda x: gains * x, lambda z: z, NOISY, KEY, noise=NOISE)

    np.testing.assert_allclose(jax.grad(loss)(1 / (1 + 2 * NOISE**2)), 0, atol=0.08)


def test_steins_risk_is_the_error_against_the_clean_rows():
    def denoise(x):
        return jnp.tanh(x) + 0.2 * x.T

    true = reconstruction_loss(jax.vmap(denoise)(NOISY), CLEAN)
    assert stein_risk(denoise, NOISY, KEY, noise=NOISE) == pytest.approx(float(true), rel=0.03)


@pytest.mark.parametrize("shape", [(200, 10), (20, 300)])
def test_alpha_follows_the_units_the_noise_and_the_rows(shape):
    rows = RANDOM.normal(size=shape) * 0.1 + RANDOM.normal(size=(shape[0], 1))
    alpha = float(jax.jit(auto_alpha)(rows, 0.1))
    signal = rows.var(axis=0).sum() - 0.01 * shape[1]
    assert alpha == pytest.approx(0.01 * shape[1] * signal / shape[0], rel=0.2)
    assert auto_alpha(10 * rows + 5, 1.0) == pytest.approx(1e4 * alpha, rel=1e-3)
    padded, levels = np.c_[rows, 0 * rows], np.repeat([0.1, 0], shape[1])
    assert auto_alpha(padded, levels) == pytest.approx(alpha, rel=0.01)
    assert auto_alpha(rows, 0) == 0


def test_alpha_falls_with_the_square_of_the_axes_evenness():
    def alpha(variances):
        signal = np.linalg.qr(RANDOM.normal(size=(2000, 8)))[0] * np.sqrt(2000 * variances)
        return auto_alpha(np.pad(signal, [(0, 0), (0, 8)]) + RANDOM.normal(0, 0.1, (2000, 16)), 0.1)

    uneven = np.array([36.0, *[4] * 7])  # Its first seven hold 90%.
    evenness = (36 * 4**6) ** (1 / 7) / (60 / 7)
    assert alpha(uneven) / alpha(np.full(8, 8.0)) == pytest.approx(evenness**2, rel=0.05)


def test_levels_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"one number or have shape \(2, 2\)"):
        stein_risk(jnp.tanh, NOISY, KEY, noise=np.ones(2))
