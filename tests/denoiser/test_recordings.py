import warnings
from copy import copy

import numpy as np
import pandas as pd
import pytest
from command_line import assert_refused, mcae

from mcae_jax import MCAE
from mcae_jax.denoiser import fit
from mcae_jax.denoiser.clips import find_clips
from mcae_jax.denoiser.inference.contract import conditional_mean
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.denoiser.order import is_recording
from mcae_jax.denoiser.points import find_points
from mcae_jax.denoiser.temporal.bands import BandPrecision, fit_bands
from mcae_jax.denoiser.temporal.jumps import lasting_steps
from mcae_jax.denoiser.temporal.learning import learn
from mcae_jax.denoiser.temporal.smoother import padded
from mcae_jax.errors import InputError

QUICK = {"random_state": 0, "verbose": False}
NAMES = [f"{joint}_{axis}" for joint in "abcd" for axis in "xyz"]
CLIPS = np.repeat([0, 1], 300)


def moving(times, seed=0):
    """Four points that swing about a centre that wanders."""
    random = np.random.default_rng(seed)
    waves = np.sin(times[:, None] * np.geomspace(0.02, 0.3, 9) + random.uniform(0, 6, 9))
    centre, swing = np.split(waves @ np.random.default_rng(0).normal(size=(9, 6)), 2, axis=1)
    return 100 * centre[:, None] + 30 * swing[:, None] * np.arange(-1, 3)[:, None]


def jittered(true, level=5):
    return true + np.random.default_rng(1).normal(0, level, true.shape)


def rms(errors):
    return np.sqrt(np.nanmean(errors**2))


@pytest.fixture(scope="module", autouse=True)
def linear_only():
    """The networks serve only the embedding of a recording."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "STAGES", [Linear])
        yield


@pytest.fixture(scope="module")
def case():
    true = np.concatenate([moving(np.arange(300), seed) for seed in (0, 1)])
    given = jittered(true)
    given[100:130, 1] = given[400:403] = np.nan
    given[200:202, 2] += 150, 0, 8
    return MCAE(temporal=True, **QUICK).fit(given, groups=CLIPS), given, true


def test_jitter_gaps_and_jumps_are_mended_and_the_account_is_true(case):
    model, given, true = case
    errors, hidden = model.denoise(given, groups=CLIPS) - true, np.isnan(given)
    np.testing.assert_allclose(model.noise_, 5, rtol=0.07)
    assert rms(errors[hidden]) < 5
    least, most = model.report().share_left
    assert least < rms(errors[~hidden]) / 5 < min(most, 0.35)
    thrown = np.zeros(given.shape, bool)
    thrown[200:202, 2] = True
    np.testing.assert_array_equal(model.jumps(given, groups=CLIPS), thrown)
    kept = model.denoise(given, groups=CLIPS, keep_jumps=True)
    np.testing.assert_array_equal(kept[thrown], given[thrown])


def test_nothing_lags_and_the_ends_of_a_clip_keep_their_speed(case):
    model, given, true = case
    errors, speeds = model.denoise(given, groups=CLIPS) - true, np.gradient(true, axis=0)
    inside = np.r_[1:299, 301:599]
    assert abs(np.sum((errors * speeds)[inside]) / np.sum(speeds[inside] ** 2)) < 0.01
    assert rms(errors[[0, 299, 300, 599]]) < 5


@pytest.mark.parametrize(
    "apart",
    [{"groups": CLIPS}, {"times": np.arange(600) % 300}, {"times": np.arange(600) + 50 * CLIPS}],
)
def test_nothing_leaks_across_a_clip_or_a_break(case, apart):
    model, given, _ = case
    np.testing.assert_array_equal(model.denoise(given, **apart)[:300], model.denoise(given[:300]))


def test_interleaved_tracks_and_skipped_frames_give_the_same(case):
    model, given, _ = case
    whole, order = model.denoise(given, groups=CLIPS), np.arange(600).reshape(2, -1).T.ravel()
    np.testing.assert_allclose(model.denoise(given[order], groups=CLIPS[order]), whole[order])
    order = order[~np.isnan(given[order]).all(axis=(1, 2))]
    times = pd.to_datetime(order % 300 * 40, unit="ms")
    result = model.denoise(given[order], groups=CLIPS[order], times=times)
    np.testing.assert_allclose(result, whole[order], atol=1e-6)


@pytest.mark.parametrize("truly", [True, False])
def test_an_uneven_clock_is_believed_only_if_the_frames_are_uneven(case, truly):
    times = np.arange(300) + np.random.default_rng(0).uniform(-0.24, 0.24, 300)
    true = moving(times if truly else np.arange(300))
    assert rms(case[0].denoise(jittered(true), times=times) - true) < 2


@pytest.mark.parametrize("rate", [70, 80, 120, 3000])
def test_rounded_stamps_skip_and_cut_nothing(rate):
    (clip,) = find_clips(600, None, (np.arange(600) / rate).round(2))
    np.testing.assert_array_equal(clip.frames, np.arange(600))


def test_a_short_clip_is_cleaned_as_it_is_beside_others(case):
    model, given, _ = case
    beside = model.denoise(given, groups=np.arange(600) < 12)[:12]
    np.testing.assert_array_equal(model.denoise(given[:12], noise="fitted"), beside)


def test_with_no_noise_only_gaps_change(case):
    seen = ~np.isnan(given := case[1][:300])
    np.testing.assert_array_equal(case[0].denoise(given, noise=0)[seen], given[seen])


def test_a_long_clip_has_no_seams(case, monkeypatch):
    given = jittered(moving(np.arange(900)))
    whole = case[0].denoise(given)
    monkeypatch.setattr("mcae_jax.denoiser.temporal.smoother.STRETCH", 200)
    assert np.abs(np.diff(case[0].denoise(given) - whole, axis=0))[199::200].max() < 1


def test_a_long_gap_is_a_guess_and_can_stay_empty(case):
    model, given = case[0], case[1][:300].copy()
    given[150:190] = np.nan
    guesses = model.guesses(given)
    assert guesses[165:175].all()
    assert not guesses[:150].any()
    assert model.guesses(np.where(np.arange(4)[:, None] == 2, np.nan, given))[:, 2].all()
    left = np.isnan(model.denoise(given, max_gap=30)).all(axis=(1, 2))
    np.testing.assert_array_equal(np.flatnonzero(left), np.arange(150, 190))
    assert np.isnan(model.denoise(given, max_gap=30)).sum() == 40 * 12


def test_a_step_and_a_quick_stroke_are_no_jumps(case):
    true = moving(np.arange(300))
    true[150:, 0] += 200
    true[:, 1, 0] += 400 * np.exp(-0.5 * ((np.arange(300) - 60) / 2) ** 2)
    assert not case[0].jumps(jittered(true)).any()
    assert np.abs(case[0].denoise(jittered(true)) - true).max() < 7 * 5


def test_jumps_that_touch_are_no_step():
    values = jittered(np.zeros((200, 1)), 1)
    values[100:102, 0] += 30, -30
    assert not lasting_steps(values, np.arange(200), np.zeros(1, bool)).any()


def test_a_level_that_chatters_before_it_settles_is_set_aside_whole():
    true = 100.0 * np.isin(np.arange(200), [98, *range(100, 200)])[:, None]
    steps = lasting_steps(jittered(true, 1), np.arange(200), np.zeros(1, bool))
    np.testing.assert_allclose(steps, true, atol=5)


def test_a_narrow_peak_shows_the_noise_of_the_channels_that_it_never_reaches():
    centres = 20 + 2 * np.sin(np.arange(200)[:, None] / 9)
    given = jittered(300 * np.exp(-(((np.arange(40) - centres) / 2) ** 2)))
    learnt = learn([padded(given - given.mean(axis=0))], np.arange(40)[:, None], None, 0)
    assert np.median(learnt.evidence.level) ** 0.5 == pytest.approx(5, rel=0.1)


def test_other_noise_is_measured(case):
    true = moving(np.arange(300), 5)
    assert rms(case[0].denoise(jittered(true, 0.3)) - true) < 0.25
    for count in 1, 5, 8, 12, 20:
        given = jittered(true, 0.03)[:count]
        with warnings.catch_warnings(action="ignore"):
            assert rms(case[0].denoise(given) - true[:count]) <= rms(given - true[:count])
    assert rms(case[0].denoise(jittered(true, 0.3), noise="auto") - true) < 0.25
    assert rms(case[0].denoise(jittered(true, 20), noise="auto") - true) < 8


def test_a_saved_model_gives_the_same(case, tmp_path):
    case[0].save(tmp_path)
    loaded = MCAE.load(tmp_path)
    assert loaded.temporal
    np.testing.assert_array_equal(*(m.denoise(case[1], groups=CLIPS) for m in (loaded, case[0])))


def test_shuffled_rows_give_the_row_by_row_result(case):
    rows = np.random.default_rng(0).permutation(jittered(case[2]))
    with pytest.warns(UserWarning, match="order in time"):
        shuffled = case[0].denoise(rows)
    np.testing.assert_array_equal(shuffled, copy(case[0]).set_params(temporal=False).denoise(rows))
    with pytest.warns(UserWarning, match="order in time"):
        model = MCAE(temporal=True, **QUICK).fit(rows)
    np.testing.assert_array_equal(model.denoise(rows), MCAE(**QUICK).fit(rows).denoise(rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 2]}, "one time for each"),
        ({"times": np.full(600, np.nan)}, "finite"),
        ({"max_gap": -1}, "whole number"),
    ],
)
def test_bad_options_are_named(case, options, message):
    with pytest.raises(InputError, match=message):
        case[0].denoise(case[1], **options)


def test_only_movement_counts_as_order():
    random = np.random.default_rng(0)
    classes = np.repeat(random.normal(0, 5, (8, 6)), 50, axis=0) + random.normal(size=(400, 6))
    by_age = np.sort(random.uniform(0, 9, 400))[:, None] + random.normal(size=(400, 4)) * [
        0,
        1,
        1,
        1,
    ]
    recorded = jittered(moving(np.arange(400)), 30).reshape(400, -1)
    tables = classes, by_age, random.permutation(recorded), recorded
    assert [is_recording(t, None, find_clips(400, None, None), False) for t in tables] == [
        False
    ] * 3 + [True]


def test_a_random_walk_and_independent_values_are_not_noise():
    steps = np.random.default_rng(0).normal(size=(1500, 3))
    rows = np.c_[
        steps[:, 0].cumsum(), 7 * steps[:, 1], np.sin(np.arange(1500) / 20) + steps[:, 2] / 9
    ]
    learnt = learn([padded(rows)], np.arange(3)[:, None], None, 0)
    np.testing.assert_allclose(learnt.evidence.level**0.5, [0, 0, 1 / 9], rtol=0.1)


@pytest.mark.parametrize("columns", [3, 200])
def test_the_filling_is_the_gaussian_mean(columns):
    random = np.random.default_rng(0)
    frames = random.normal(size=(64, 2)).cumsum(axis=0) @ random.normal(size=(2, columns))
    frames += random.normal(size=frames.shape)
    precision = BandPrecision(fit_bands([frames], np.arange(columns)[:, None]))
    hidden = np.zeros(frames.shape, bool)
    hidden[10:20, 1] = hidden[30:32, :3] = True
    units = np.zeros((hidden.sum(), *frames.shape))
    units[:, hidden] = np.eye(hidden.sum())
    block = np.array([precision(unit)[hidden] for unit in units])
    exact = np.linalg.solve(block, -precision(frames * ~hidden)[hidden])
    np.testing.assert_allclose(
        conditional_mean(precision, frames * ~hidden, hidden)[hidden], exact, atol=0.15
    )


def test_points_are_found_by_shape_name_or_gaps(case):
    rows, triples = case[1].reshape(600, -1), np.arange(12).reshape(4, 3)
    plain = np.random.default_rng(0).normal(size=rows.shape)
    for found in (
        find_points(plain, np.arange(12), (4, 3), None),
        find_points(plain, np.arange(12), (12,), NAMES),
        find_points(plain, np.arange(12), (12,), [f"{a}{j}" for j in range(4) for a in "XYZ"]),
        find_points(rows, np.arange(12), (12,), None),
    ):
        np.testing.assert_array_equal(found, triples)
    assert find_points(plain, np.arange(12), (12,), ["max", "size"] * 6).shape == (12, 1)


def test_the_command_finds_tracks_and_the_clock(case, tmp_path):
    _, given, true = case
    given = given.copy()
    given[500:545] = np.nan
    table = pd.DataFrame(given.reshape(600, -1).round(2), columns=NAMES)
    table.insert(0, "Frame", np.arange(600) % 300)
    table.insert(0, "who", np.array(["ann", "bo"])[CLIPS])
    table = table.drop([50, 51]).sort_values("Frame", kind="stable")
    table.to_csv(source := tmp_path / "in.csv", index=False)
    out, marks, model = (tmp_path / name for name in ("out.csv", "marks.csv", "model"))
    quick = "--save-model", model
    result = mcae("denoise", source, "-o", out, "--changes", marks, *quick)
    assert "by the values of Frame: 2 clip(s), told apart by who, with 2 skipped" in result.stdout
    assert "too long to fill" in result.stdout
    cleaned, done = (pd.read_csv(path).set_index(table.index) for path in (out, marks))
    assert rms((cleaned[NAMES] - true.reshape(600, -1)[table.index]).drop(range(500, 545))) < 2
    assert list(done.loc[[10, 110, 200, 520], "b_x"]) == [
        "smoothed",
        "filled",
        "smoothed",
        "guessed",
    ]
    page = out.with_suffix(".html").read_text()
    assert all(f"The {it}" in page for it in ("longest gap", "largest jump", "fastest movement"))

    again = "denoise", source, "-o", out, "--model", model, "--force"
    assert mcae(*again, "--max-gap", 40, "--groups", "who").exit_code == 0
    limited = pd.read_csv(out).set_index(table.index)[NAMES]
    assert limited.loc[range(500, 545)].isna().all(axis=None)
    np.testing.assert_allclose(limited.dropna(), cleaned[NAMES].drop(range(500, 545)), atol=0.11)
    assert "on its own" in mcae(*again, "--no-temporal").stdout
    assert_refused(mcae(*again, "--time", "who"), "must hold numbers")
