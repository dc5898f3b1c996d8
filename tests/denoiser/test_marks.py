"""Values that repeat exactly among continuous ones, angles that wrap, and exact records."""

import numpy as np
import pandas as pd
import pytest

from mcae_jax import MCAE
from mcae_jax.denoiser.clips import find_clips, unwrapped
from mcae_jax.denoiser.marks import Marks
from mcae_jax.denoiser.records import money_columns, whole_columns

FILL = 9.969209968386869e36


def model(**options):
    return MCAE(None, max_steps=20, random_state=0, verbose=False, **options)


def table(seed=0, count=300):
    random = np.random.default_rng(seed)
    true = random.normal(size=(count, 2)) @ np.random.default_rng(9).normal(0, 3, (2, 12))
    return true, true + random.normal(size=true.shape), random


def error(values, true, where):
    return np.sqrt(np.mean((values - true) ** 2, where=where))


@pytest.mark.parametrize(
    ("mark", "share", "dtype"),
    [(FILL, 0.1, np.float32), (FILL, 0.001, float), (0, 0.1, float), (-1, 0.008, float)],
)
def test_marks_in_rows_come_back_and_stay_out_of_the_fit(mark, share, dtype):
    true, noisy, random = table()
    marked = random.random(true.shape) < share
    rows = np.where(marked, mark, noisy).astype(dtype)
    fitted = model().fit(rows)
    found = fitted.examine(rows)
    assert marked.any()
    assert np.array_equal(found.values[marked], rows[marked])
    assert not found.errors[marked].any()
    assert not found.jumps[marked].any()
    assert error(found.values, true, ~marked) < 0.55
    assert np.allclose(fitted.noise_, 1, atol=0.15)
    assert " missing" not in fitted.summary()
    assert f"repeat exactly, such as {mark:g}, are kept" in fitted.summary()


def test_a_saved_model_knows_its_marks_and_finds_those_of_new_rows(tmp_path):
    _, noisy, _ = table()
    noisy[::9, 3] = 0
    model().fit(noisy).save(tmp_path / "model")
    loaded, (true, rows, _) = MCAE.load(tmp_path / "model"), table(1)
    rows[0, 3], rows[1::10, 5] = 0, 0.5
    assert loaded.denoise(rows[:1], noise="fitted")[0, 3] == 0
    marked = np.isin(rows, [0, 0.5])
    for values in loaded.denoise(rows), loaded.assess(rows).denoise(rows, noise="fitted"):
        assert np.array_equal(values[marked], rows[marked])
        assert error(values, true, ~marked) < 0.55


def test_sensors_that_mostly_rest_are_cleaned_while_they_move():
    phase = (np.arange(600)[:, None] - [0, 60, 120]) / 100 % 3
    resting, true = phase >= 1, 10 + 300 * np.sin(np.pi * phase)
    rows = np.where(resting, 0, true + np.random.default_rng(0).normal(0, 3, true.shape))
    values = model(temporal=True).fit(rows).denoise(rows)
    assert not values[resting].any()
    assert error(values, true, ~resting) < 0.8 * 3


def test_a_sensor_that_saturates_is_cleaned_below_its_ceiling():
    true = 50 + 20 * np.sin(np.arange(800)[:, None] / [20, 31, 45, 17])
    rows = np.random.default_rng(1).normal(true).clip(max=65).round(2)
    values = model(temporal=True).fit(rows).denoise(rows)
    assert (values[rows == 65] == 65).all()
    assert error(values, true, rows < 65) < 0.4
    at_the_limit = np.random.default_rng(0).normal(size=(800, 1)).clip(0)
    assert Marks.of(at_the_limit, None, ordered=1).hidden.tolist() == [False]


def test_a_mask_stays_and_the_picture_in_it_is_cleaned():
    y, x = np.mgrid[-1:1:60j, -1:1:60j][:, None]
    true, inside = 80 + 300 * np.sin(3 * x) ** 2 * y**2, x**2 + y**2 < 0.9
    noisy = (true + np.random.default_rng(0).normal(0, 40, true.shape)).round().clip(1)
    picture = noisy * inside
    values = model().fit(picture).denoise(picture)
    assert not values[~inside].any()
    assert error(values, true, inside) < 20


def test_counts_steps_and_clipped_values_are_no_marks():
    random, shape = np.random.default_rng(0), (2000, 8)
    counts = random.negative_binomial(0.1, 0.02, shape)
    for rows, bounds in [
        (counts, None),
        (0.37 * counts, None),
        (random.poisson(5, shape) * random.integers(0, 2, shape), None),
        (random.normal(0, 1, shape).round(1), None),
        (random.normal(0, 1, shape).round(2), None),
        ((random.normal(0, 9, shape) + 900 * (random.random(shape) < 0.1)).round(1), None),
        (random.normal(30, 40, shape).round().clip(0, 255), (0, 255)),
        (random.normal(0.5, 0.5, shape).clip(0, 1), (0, 1)),
        (np.repeat(random.normal(size=(200, 8)), 10, axis=0), None),
        (random.normal(size=shape) * (random.random(shape) < 0.02), None),
    ]:
        assert Marks.of(rows.astype(float), bounds).values.tolist() == []
    dark = random.poisson(np.where(np.arange(64) < 8, 9, 0.01), (1, 64, 64))
    assert Marks.of(dark[..., None].astype(float), None, ordered=2).values.tolist() == []


def test_a_floor_that_values_run_up_to_is_kept_but_still_informs_the_model():
    marks = Marks.of(np.random.default_rng(0).normal(size=(500, 1)).clip(0), None)
    assert (marks.values.tolist(), marks.hidden.tolist()) == ([0], [False])


def test_a_floor_of_all_columns_is_kept_even_in_one_that_seldom_reaches_it():
    rows = (np.random.default_rng(0).normal(size=(300, 3)) + np.array([1, 1, 2.5])).clip(0)
    assert 0 < np.sum(rows[:, 2] == 0) < 5
    assert np.array_equal(Marks.of(rows, None).cells(rows), rows == 0)


def test_a_mark_apart_from_coarse_values_need_not_outnumber_them():
    rows = np.random.default_rng(0).uniform(3.5, 4.5, (2000, 1)).round(2)
    rows[:10] = 0
    assert np.array_equal(np.isnan(Marks.of(rows, None).as_gaps(rows)), rows == 0)


@pytest.mark.parametrize(("lowest", "period"), [(-180, 360), (0, 2 * np.pi)])
def test_a_gap_across_the_seam_of_an_angle_is_filled_the_short_way(lowest, period):
    frames = np.arange(500)
    turns = np.c_[0.3 - frames / 150, 0.5 + 0.1 * np.sin(frames / 20)]
    rows = lowest + period * ((turns + np.random.default_rng(0).normal(0, 0.003, turns.shape)) % 1)
    rows[42:49, 0] = rows[192:198] = np.nan
    values = model(temporal=True).fit(rows).denoise(rows)
    off = ((values - lowest) / period - turns + 0.5) % 1 - 0.5
    assert np.abs(off).max() < 0.01
    assert off.std() < 0.002
    assert lowest <= values.min()
    assert values.max() <= lowest + period


def test_a_switch_between_two_levels_is_no_angle():
    rows = np.repeat([20.0, 300, 20, 300], 50) + np.random.default_rng(0).normal(size=200)
    assert np.array_equal(unwrapped(rows[:, None], find_clips(200, None, None))[:, 0], rows)


@pytest.mark.parametrize(("name", "step"), [("subject", 1 / 3), ("price", 0.01)])
def test_means_and_cents_are_exact_records(name, step):
    true, noisy, _ = table()
    exact = ((50 + noisy * 9) * 3).round() * step
    rows = pd.DataFrame(exact.round(2), columns=[f"{name}_{c}" for c in "abcdefghijkl"])
    rows.iloc[0, 0] = np.nan
    fitted = model().fit(rows)
    values = fitted.denoise(rows)
    assert values[1:].equals(rows[1:])
    assert "--noise-kind gaussian" in fitted.summary()
    assert abs(values.iloc[0, 0] - (50 + true[0, 0] * 9) * 3 * step) < 40 * step
    assert values.iloc[0, 0] % 1


def test_rounded_measurements_are_no_records():
    _, noisy, _ = table()
    means = [(10 * noisy[:, 0]).round() / count for count in (3, 5, 6, 7)]
    assert whole_columns(np.transpose(means).round(2).astype(np.float32)).all()
    for rows in noisy.round(1), noisy.round(2), (noisy / 1000).round(3), noisy * 1e-9, noisy + 1e9:
        assert not whole_columns(rows).any()
    rows = np.c_[noisy[:, :2].round(2), noisy[:, 2]]
    assert money_columns(rows, ["Total ($)", "length", "cost"]).tolist() == [True, False, False]


@pytest.mark.parametrize("decimals", [2, 3, 4])
def test_rounded_values_that_tie_by_chance_are_no_marks(decimals):
    rows = np.random.default_rng(0).normal(120, 20, (10_000, 25)).round(decimals)
    for count in 300, 1000, 10_000:
        assert not len(Marks.of(rows[:count], None).values)
    rows[::100, 3] = 120
    assert set(Marks.of(rows, None).values) == {120}
