"""No harm, and no claim of a gain that is not there."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

from mcae_jax import MCAE
from mcae_jax.denoiser.inference.outliers import find_jumps
from mcae_jax.denoiser.inference.verdict import LARGEST_MOVE, Verdict, limited
from mcae_jax.noise.axes import fit_axes

NOISE, MEASURED = 0.3, 24
LOADINGS = np.random.default_rng(9).normal(size=(3, MEASURED))


def table(count, noise, seed):
    """Measurements, then a rare flag, a mostly empty amount and a code; true and as given."""
    random = np.random.default_rng(seed)
    clean, draws = random.normal(size=(count, 3)) @ LOADINGS, random.random((3, count))
    extra = np.c_[
        draws[0] < 0.02, (draws[1] < 0.05) * 100 * draws[2], random.integers(3, size=count)
    ]
    return np.c_[clean, extra], np.c_[clean + random.normal(0, noise, clean.shape), extra]


def error_left(result, true, given):
    return np.linalg.norm(result - true) / np.linalg.norm(given - true)


@pytest.fixture(scope="module")
def model():
    return MCAE(3, alpha=0, max_steps=1, random_state=0, verbose=False).fit(table(400, NOISE, 0)[1])


def test_the_true_share_lies_in_the_stated_range(model):
    true, given = table(400, NOISE, 0)
    least, most = map(int, re.match(r"Denoising helps: (\d+)% to (\d+)%", model.summary()).groups())
    assert least <= 100 * error_left(model.denoise(given), true, given) <= most < 65


def test_columns_that_are_left_alone_add_nothing_to_the_gain():
    given = table(450, NOISE, 0)[1]
    with_flags = MCAE(3, alpha=0, max_steps=600, random_state=0, verbose=False).fit(given)
    assert with_flags.report().gain[0] < 0.3  # The rows are linear.


def test_flags_codes_and_amounts_are_kept_and_their_gaps_get_possible_values(model):
    given = table(300, NOISE, 1)[1]
    np.testing.assert_array_equal(model.denoise(given)[:, MEASURED:], given[:, MEASURED:])
    assert not model.jumps(given)[:, MEASURED:].any()
    assert "never smoothed: 3 column(s) (24, 25, 26)" in " ".join(model.summary().split())
    given[:, MEASURED:] = np.nan
    flag, amount, code = model.denoise(given)[:, MEASURED:].T
    assert set(flag) <= {0, 1}
    assert set(code) <= {0, 1, 2}
    assert amount.min() >= 0


@pytest.mark.parametrize("level", [0.003, 0.1, NOISE, 1])
def test_new_rows_are_corrected_for_their_own_noise(model, level):
    true, given = table(300, level, 1)
    for noise in level, "auto":
        assert error_left(model.denoise(given, noise=noise), true, given) < 1


@pytest.mark.parametrize("count", [5, 12, 80])
def test_far_cleaner_rows_come_to_no_harm_and_ordinary_ones_are_cleaned(model, count):
    true, given = table(count, NOISE / 100, 1)
    assert error_left(model.denoise(given, noise="fitted"), true, given) > 3
    with warnings.catch_warnings(action="ignore"):
        assert error_left(model.denoise(given), true, given) <= 1
    true, given = table(count, NOISE, 1)
    with warnings.catch_warnings(action="error"):
        assert error_left(model.denoise(given), true, given) < 0.6


@pytest.mark.parametrize("count", [1, 3, 6])
def test_a_few_clean_rows_keep_a_feature_that_moves_them_as_far_as_noise(model, count):
    true, _ = table(count, 0, 1)
    true[:, ::2] += 1.4 * NOISE * np.random.default_rng(2).choice([-1, 1], true[0, ::2].shape)
    with pytest.warns(UserWarning, match='noise="fitted"'):
        np.testing.assert_array_equal(model.denoise(true), true)


def test_rows_of_another_kind_keep_their_signal(model):
    true, given = table(300, NOISE, 1)
    unfamiliar = np.random.default_rng(2).normal(size=(300, MEASURED))
    true[:, :MEASURED] += unfamiliar
    given[:, :MEASURED] += unfamiliar
    assert error_left(model.denoise(given), true, given) <= 1


def test_jumps_are_kept_unless_they_are_to_be_replaced(model):
    true, given = table(200, NOISE, 1)
    given[::20, 4] += 15 * NOISE
    assert model.jumps(given)[::20, 4].all()
    np.testing.assert_array_equal(model.denoise(given)[::20, 4], given[::20, 4])
    np.testing.assert_allclose(model.standard_error(given)[::20, 4], NOISE, rtol=0.1)
    assert np.abs(model.denoise(given, keep_jumps=False) - true)[::20, 4].max() < 3 * NOISE


@pytest.mark.parametrize("noise", [None, "auto", NOISE])
@pytest.mark.parametrize(
    "change", [lambda x: x + 3, lambda x: 10 * x, lambda x: x[::-1], np.zeros_like, np.sign]
)
def test_a_column_that_changed_its_meaning_is_left_alone(model, change, noise):
    true, given = table(300, NOISE, 1)
    true[:, 4] = given[:, 4] = change(given[:, 4])
    result = model.denoise(given, noise=noise)
    np.testing.assert_array_equal(result[:, 4], given[:, 4])
    assert error_left(result, true, given) < 1


def test_the_noise_that_fills_gaps_is_not_taken_for_the_rows_own(model):
    true, given = table(300, NOISE / 100, 1)
    seen = np.random.default_rng(2).random(given.shape) < 0.4
    gappy = np.where(seen, given, np.nan)
    assert error_left(model.denoise(gappy, noise="auto")[seen], true[seen], given[seen]) < 1.1
    with pytest.warns(UserWarning, match='noise="fitted"'):
        model.denoise(gappy)


def test_a_column_that_is_said_to_be_noisier_is_smoothed_and_has_no_jumps(model):
    true, given = table(300, NOISE, 1)
    given[:, 4] += np.random.default_rng(2).normal(0, 10 * NOISE, 300)
    levels = np.where(np.arange(given.shape[1]) == 4, 10 * NOISE, NOISE)
    result = model.denoise(given, noise=levels, keep_jumps=True)
    assert error_left(result[:, 4], true[:, 4], given[:, 4]) < 0.5


def test_levels_in_a_series_are_matched_by_name(model):
    given = pd.DataFrame(table(20, NOISE, 1)[1])
    levels = pd.Series(np.linspace(0, NOISE, given.shape[1]))
    assert model.denoise(given, noise=levels[::-1]).equals(model.denoise(given, noise=levels))


def test_clean_rows_keep_their_flags_too():
    rows = table(60, 0, 0)[0]
    model = MCAE(3, alpha=0, noise=0, max_steps=1, random_state=0, verbose=False).fit(rows)
    np.testing.assert_array_equal(model.denoise(rows)[:, MEASURED:], rows[:, MEASURED:])


def test_rounding_to_whole_numbers_counts_against_the_gain():
    helps = Verdict("helps", (0.4, 0.5))
    assert helps.after_rounding(np.array([0, 1 / 12 / 0.11])) == (
        "helps",
        pytest.approx((0.4, 0.6)),
    )
    assert helps.after_rounding(np.array([0.1])) == ("cannot tell", None)


def test_cells_that_agree_are_a_rare_event_and_one_alone_is_a_jump():
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 30))
    rows[:, :3] += 2 * random.normal(size=(2000, 1))  # The toe, the ankle and the knee.
    kick, jump = np.zeros((2, 30))
    kick[:3], jump[0] = (60, 45, 30), 15
    found = find_jumps(fit_axes(rows), np.stack([kick, jump]), np.full(30, 5.0))
    assert np.argwhere(found).tolist() == [[1, 0]]


def test_a_cell_is_not_contradicted_by_a_row_far_from_all_others():
    rows = table(2000, NOISE, 0)[1][:, :MEASURED] / NOISE
    new = np.outer([0, 5], LOADINGS[0] / NOISE) + 8 * np.eye(MEASURED)[np.argmin(LOADINGS[0] ** 2)]
    assert find_jumps(fit_axes(rows), new, np.full(MEASURED, 5.0)).sum(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_no_cell_moves_further_than_noise_or_against_its_correction(seed):
    random = np.random.default_rng(seed)
    corrections = random.standard_cauchy((200, 12)) * 10.0 ** random.integers(-3, 4, (200, 1))
    variances = random.choice([0, 0.01, 1, 9], 12)
    moves, _ = limited(corrections, random.random((200, 12)) < 0.8, variances, random.random(12))
    assert (np.abs(moves) <= np.minimum(LARGEST_MOVE * variances**0.5, np.abs(corrections))).all()
    assert (moves * corrections >= 0).all()


@pytest.mark.parametrize("noise", [-1, [1, 2], "loud", np.nan, 1e200])
def test_a_wrong_level_is_refused(model, noise):
    with pytest.raises(ValueError, match="noise"):
        model.denoise(table(5, NOISE, 1)[1], noise=noise)
