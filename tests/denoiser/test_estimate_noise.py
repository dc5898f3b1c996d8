import numpy as np
import pytest

from mcae_jax import estimate_noise, warm_start

RANDOM = np.random.default_rng(0)
T = RANDOM.uniform(0, 3 * np.pi, 300)
HELIX = np.c_[np.cos(T), np.sin(T), T / 4] @ np.linalg.qr(RANDOM.normal(size=(20, 3)))[0].T
NOISY = HELIX + RANDOM.normal(0, 0.1, HELIX.shape)


def test_the_noise_is_found_beside_gaps_flags_and_constants():
    rows = np.c_[NOISY, T > 8, np.ones(300)]
    rows[::7, 3] = np.nan
    expected = np.append(np.full(20, 0.1), [0, 0]).reshape(11, 2)
    np.testing.assert_allclose(estimate_noise(rows.reshape(-1, 11, 2)), expected, rtol=0.1)


def test_a_level_without_evidence_comes_with_a_warning():
    with pytest.warns(UserWarning, match="upper bound"):
        estimate_noise(RANDOM.normal(size=(100, 3)))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_helix_is_unrolled_and_loses_the_noise_outside_its_subspace(scale):
    given = scale * NOISY
    rows, codes = warm_start(given, 1, 0.1 * scale)
    assert abs(np.corrcoef(codes[:, 0], T)[0, 1]) > 0.99
    assert (codes.mean(), codes.std()) == pytest.approx((0, 1), abs=1e-4)
    assert np.std(rows / scale - HELIX) < 0.1 * (5 / 20) ** 0.5
    np.testing.assert_array_equal(given, scale * NOISY)


def test_repeated_rows_do_not_pass_their_noise_off_as_signal():
    twice = warm_start(np.repeat(NOISY, 2, axis=0), 1, 0.1).rows
    np.testing.assert_allclose(twice[::2], warm_start(NOISY, 1, 0.1).rows, atol=1e-6)


def test_rows_whose_signal_fades_into_the_noise_are_kept():
    rows = np.float32(RANDOM.normal(size=(300, 20)) * np.hypot(np.geomspace(5, 0.05, 20), 1))
    np.testing.assert_array_equal(warm_start(rows, 2, 1).rows, rows)


@pytest.mark.parametrize(
    ("rows", "dimension", "noise", "cause"),
    [
        (NOISY * np.nan, 1, 0.1, "NaN"),
        (0 * NOISY, 1, 0.1, "all the rows are the same"),
        (NOISY, 1.0, 0.1, "whole number"),
        (NOISY, 0, 0.1, "latent_dim"),
        (NOISY[:6], 6, 0.1, "from 1 to 5"),
        (NOISY, 1, [0.1, 0.2], "2 levels for 20"),
        (NOISY, 1, "auto", "estimate_noise"),
    ],
)
def test_bad_input_is_refused(rows, dimension, noise, cause):
    with pytest.raises(ValueError, match=cause):
        warm_start(rows, dimension, noise)
