"""The noise level, gaps, jumps and clipping, which need no network."""

import numpy as np
import pytest
from sklearn import datasets

from mcae_jax.denoiser.inference.contract import fill
from mcae_jax.denoiser.prepare import prepare
from mcae_jax.denoiser.settings import Settings
from mcae_jax.noise.axes import fit_axes
from mcae_jax.settings import validated


def low_rank(rows, columns, rank=3, seed=0):
    random = np.random.default_rng(seed)
    clean = random.normal(size=(rows, rank)) @ random.normal(size=(rank, columns))
    return clean, random.normal(size=clean.shape)


def prepared(rows, **settings):
    return prepare(rows, Settings(**settings), np.random.default_rng(0))


def in_own_units(found):
    return found.columns.restored(found.noise.unwhiten(found.rows))


@pytest.mark.parametrize("shape", [(600, 40), (60, 300), (600, 10)])
def test_equal_noise_gets_one_level(shape):
    clean, noise = low_rank(*shape)
    unit = prepared(clean + 0.3 * noise).noise.unit
    assert np.median(unit) == pytest.approx(0.3, rel=0.06)
    assert np.mean(np.isclose(unit, np.median(unit))) > 0.95


@pytest.mark.parametrize("columns", [10, 40])
def test_each_column_gets_its_own_level(columns):
    clean, noise = low_rank(1000, columns, rank=2)
    levels, units = np.geomspace(0.1, 0.6, columns), 1000.0 ** (np.arange(columns) % 3 - 1)
    found = prepared((clean + levels * noise) * units + 1e4).noise.unit
    np.testing.assert_allclose(found, levels * units, rtol=0.25)


def test_a_curve_in_the_plane_has_its_thickness_measured():
    random = np.random.default_rng(0)
    t = random.uniform(0, 2 * np.pi, 500)
    rows = np.c_[np.cos(t), np.sin(t)] + random.normal(0, 0.05, (500, 2))
    np.testing.assert_allclose(prepared(rows).noise.unit, 0.05, rtol=0.15)


def test_gaps_get_the_gaussian_conditional_mean():
    clean, noise = low_rank(300, 12)
    axes, row = fit_axes(clean + noise), clean[0] + noise[0]
    covariance = (axes.vectors / (1 - axes.gains)) @ axes.vectors.T
    known = np.linalg.solve(covariance[4:, 4:], (row - axes.mean)[4:])
    filled = fill(axes, np.r_[[np.nan] * 4, row[4:]][None])[0]
    np.testing.assert_allclose(filled[:4], axes.mean[:4] + covariance[:4, 4:] @ known, atol=1e-5)
    np.testing.assert_array_equal(filled[4:], row[4:])


@pytest.mark.parametrize("noise", ["auto", 0.3])
def test_gaps_and_jumps_of_any_size_leave_no_trace(noise):
    clean, draws = low_rank(500, 40)
    rows, random = clean + 0.3 * draws, np.random.default_rng(1)
    jumped = random.random(rows.shape) < 0.01
    rows[jumped] += 3
    rows[0, :10], jumped[0, :10] = clean[0, :10] + 10 * 2.0 ** np.arange(10), True
    missing = (random.random(rows.shape) < 0.1) & ~jumped
    found = prepared(np.where(missing, np.nan, rows), noise=noise)
    assert np.mean(~found.measured[jumped]) > 0.97
    assert np.mean(~found.measured[~jumped & ~missing]) < 1e-3
    assert np.median(found.noise.unit) == pytest.approx(0.3, rel=0.06)
    assert np.std(in_own_units(found) - clean) < 0.34


def test_clipped_noise_is_measured_as_it_was_before_clipping():
    clean, noise = low_rank(800, 40)
    found = prepared((0.3 + 0.05 * clean + 0.3 * noise).clip(0, 1), bounds=(0, 1))
    assert found.clipped
    assert np.median(found.noise.unit) == pytest.approx(0.3, rel=0.05)


def test_a_gap_in_few_clean_rows_is_filled_from_the_others():
    clean, _ = low_rank(10, 100, rank=2)
    holed = clean.copy()
    holed[3, :5] = np.nan
    found = prepared(holed, noise=0)
    error = in_own_units(found)[3, :5] - clean[3, :5]
    assert np.abs(error).max() < 0.3 * np.abs(np.nanmedian(holed, axis=0) - clean[3])[:5].max()


def test_a_column_that_changes_once_does_no_harm():
    rows = low_rank(200, 5)[1]
    rows[:, 0] = np.arange(200) == 7
    np.testing.assert_allclose(prepared(rows).noise.unit[1:], 1, rtol=0.25)


@pytest.mark.parametrize("level", [0, 3e-4, 1e-3])
def test_a_precise_column_holds_no_jumps(level):
    t, random = np.linspace(-3, 3, 200), np.random.default_rng(0)
    rows = np.c_[t, np.sin(t)] + random.normal(size=(200, 2)) * [level, 0.2]
    assert prepared(rows, noise=[level, 0.2]).measured.all()


@pytest.mark.parametrize("columns", [7, 40])
def test_copies_show_no_noise_and_faint_noise_shows(columns):
    clean, noise = low_rank(600, columns, rank=1)
    rows = clean + 0.3 * noise
    assert not prepared(np.c_[rows, rows[:, 0]]).noise.deviations[[0, -1]].any()
    faint = prepared(clean + 1e-2 * noise).noise.deviations
    np.testing.assert_allclose(faint, 1e-2, rtol=0.15)


@pytest.mark.parametrize("name", ["wine", "iris", "diabetes", "breast_cancer"])
@pytest.mark.parametrize("level", [0, 0.1])
def test_a_tables_own_variation_is_not_taken_for_noise(name, level):
    rows = getattr(datasets, f"load_{name}")().data
    noise = level * rows.std(axis=0)
    found = prepared(rows + noise * np.random.default_rng(0).normal(size=rows.shape)).noise
    assert (found.deviations <= 2**0.5 * noise).all()


def test_a_column_that_no_other_predicts_shows_no_noise():
    clean, noise = low_rank(600, 40)
    clean[:, 0] = np.random.default_rng(1).normal(0, 2, 600)
    found = prepared(clean + 0.3 * noise).noise.evidence
    assert found.level[0] < 2 * 0.3**2
    assert ((found.low[1:] < 0.3**2) & (found.high[1:] > 0.3**2)).all()


def test_clipping_in_float32_is_noticed():
    clean, noise = low_rank(300, 20)
    settings = Settings(bounds=(-1.1, 1.3))
    rows = settings.widened(np.float32(clean.clip(-1, 1) + 0.3 * noise).clip(-1.1, 1.3))
    assert prepared(rows, bounds=settings.bounds).clipped


@pytest.mark.parametrize(
    ("given", "message"),
    [({"latent_dim": 0}, "^latent_dim: .* greater than 0"), ({"noise": [1, -1]}, "^noise.1: .* 0")],
)
def test_a_wrong_argument_is_named_plainly(given, message):
    with pytest.raises(ValueError, match=message):
        validated(Settings, given)


def test_half_of_the_columns_in_another_unit_keep_their_evidence():
    random, units = np.random.default_rng(0), np.resize([1, 1000], 40)
    clean = np.pad(random.normal(size=(800, 3)) @ random.normal(size=(3, 20)), [(0, 0), (0, 20)])
    found = prepared(random.normal(clean, 0.3) * units).noise.deviations
    np.testing.assert_allclose(found / units, 0.3, rtol=0.05)
