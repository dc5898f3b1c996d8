import numpy as np
import pytest

from mcae_jax.denoiser.inference.risk import best_blend, make_folds
from mcae_jax.denoiser.models.cross_validation import CrossValidation
from mcae_jax.denoiser.prepare import prepare
from mcae_jax.denoiser.settings import Settings
from mcae_jax.objective.charts import peel


def test_a_narrow_ribbon_is_charted_by_its_width_and_not_by_its_bend():
    along, across = np.repeat([-2, -1, 0, 1, 2], 2), np.tile([-0.1, 0.1], 5)
    chart = peel(np.c_[along, along**2 / 4, across], 2)
    np.testing.assert_allclose(np.abs(chart), np.abs(np.c_[along, across]), atol=1e-9)


def test_blocks_are_contiguous_and_every_fold_sees_the_whole_range():
    folds = make_folds(1000, None)
    assert np.count_nonzero(np.diff(folds.fold)) == 19
    assert all(np.ptp(np.flatnonzero(held)) > 800 for held in folds.held_out())


def test_a_group_is_held_out_whole():
    groups = np.random.default_rng(0).integers(7, size=200)
    folds = make_folds(200, groups)
    assert len(folds.held_out()) == 4
    assert all(len(set(folds.fold[groups == group])) == 1 for group in range(7))


@pytest.fixture(scope="module")
def risks():
    clean, noise = np.random.default_rng(0).normal(size=(2, 4000, 10))
    rows = 2 * clean + noise
    data = CrossValidation(
        prepare(rows, told := Settings(noise=1), np.random.default_rng(0)), None, told
    )
    rows, clean = (x[np.any(data.scored, axis=0)] - np.median(rows, 0) for x in (rows, 2 * clean))
    methods = np.zeros_like, np.copy, lambda x: 3 * np.tanh(x / 3)
    errors = [np.mean(np.sum((method(rows) - clean) ** 2, axis=1)) for method in methods]
    return data, [data.risk(lambda fold, x, f=f: f(x)) for f in methods], errors


def test_noisy_rows_tell_how_two_methods_differ_on_clean_ones(risks):
    data, (_, same, bent), errors = risks
    improvement, standard_error = data.improvement(bent, same)
    assert abs(improvement - (errors[1] - errors[2])) < 3 * standard_error < 0.4


def test_the_best_blend_of_nothing_and_everything_is_the_wiener_gain(risks):
    weights, _ = best_blend(risks[1][:2])
    np.testing.assert_allclose(weights, [0.2, 0.8], atol=0.01)
