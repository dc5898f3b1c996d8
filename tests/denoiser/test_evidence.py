"""What counts as evidence of noise, and of a tracker's errors."""

import numpy as np
import pandas as pd
import pytest
from command_line import mcae
from scipy.signal import lfilter

from mcae_jax import MCAE
from mcae_jax.denoiser import fit
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.denoiser.temporal.jumps import lost_sightings
from mcae_jax.denoiser.temporal.learning import learn
from mcae_jax.denoiser.temporal.smoother import padded

QUICK = {"latent_dim": None, "random_state": 0, "verbose": False}


@pytest.fixture(autouse=True)
def linear_only(monkeypatch):
    monkeypatch.setattr(fit, "STAGES", [Linear])


def shown_jitter(series):
    known = padded(series[:, None] - series.mean())
    return learn([known], np.zeros((1, 1), int), None, 0).evidence.level[0] ** 0.5


def swing(frames):
    return np.exp(-np.arange(frames) / 150) * np.cos(np.arange(frames) / 8.7)


def paths(frames=400):
    """Three points that move, and one that stays."""
    phases, rates = np.arange(8).reshape(4, 2), np.array([[0.05], [0.07], [0.04], [0]])
    return 300 + 100 * np.sin(np.arange(frames)[:, None, None] * rates + phases)


def test_short_recordings_show_their_noise():
    noise = np.random.default_rng(0).normal(0, 0.006, (10, 142))
    levels = np.array([shown_jitter(swing(142) + each) for each in noise])
    assert np.count_nonzero(levels) >= 8
    assert np.median(levels) == pytest.approx(0.006, rel=0.2)


@pytest.mark.parametrize("frames", [40, 80, 142])
def test_short_recordings_without_noise_show_none(frames):
    steps = np.random.default_rng(0).normal(size=(3, frames))
    clean = swing(frames), *steps.cumsum(axis=1), *lfilter([1], [1, -0.9], steps)
    assert not any(map(shown_jitter, clean))


def test_a_cameras_noise_is_found_in_spectra_of_which_some_are_dark():
    random, channels = np.random.default_rng(0), np.arange(200)
    peaks = np.exp(-(((channels - np.c_[[60, 100, 150]]) / 9) ** 2))
    true = 500 + random.uniform(1000, 3000, (100, 3)) @ peaks
    true[:25] *= 0.1
    given = 0.243 * random.poisson(true / 0.243) + random.normal(0, 0.5, true.shape)
    model = MCAE(**QUICK).fit(given)
    assert model.noise_kind_ == "counts"
    ratios = model.noise_ / np.sqrt(0.243 * np.median(true, axis=0))
    assert np.median(ratios) == pytest.approx(1, abs=0.05)
    assert np.linalg.norm(model.denoise(given) - true) < 0.4 * np.linalg.norm(given - true)


def test_a_point_that_its_tracker_lost_for_long_is_put_back():
    true, random = paths(), np.random.default_rng(0)
    given, likelihoods = random.normal(true, 0.5), np.full((400, 4), 0.99)
    given[100:250, 3] += np.repeat(random.uniform(100, 500, (5, 2)), 30, axis=0)
    given[370:, 3] -= 200
    likelihoods[100:250, 3] = likelihoods[370:, 3] = 0.005
    model = MCAE(temporal=True, **QUICK).fit(given)
    assert np.abs(model.denoise(given, likelihoods=likelihoods) - true).max() < 4


def test_doubt_without_a_leap_loses_no_sighting():
    path, likelihoods = np.random.default_rng(0).normal(size=(400, 2)), np.full((400, 2), 0.99)
    path[50:, 0] += (60 * np.arange(350)).clip(max=360)  # A blurred stroke.
    path[250] += 100  # One glitch in a long, faint stretch.
    likelihoods[48:58], likelihoods[100:150], likelihoods[200:300] = 0.01, 0.01, 0.3
    lost = lost_sightings(path, np.array([[0, 1]]), likelihoods)
    np.testing.assert_array_equal(np.flatnonzero(lost.any(axis=1)), [250])


@pytest.mark.parametrize("decimals", [0, 1, 3, 12])
def test_a_recording_that_shows_no_noise_keeps_its_jumps(decimals):
    given = paths()
    given[100:120, 0] += 300
    given[200, 1] -= 300
    model = MCAE(temporal=True, **QUICK).fit(given := given.round(decimals))
    result = model.denoise(given)
    assert np.abs(result - given).max() < 2 * 10.0**-decimals
    assert "are replaced" not in " ".join(model.summary().split())
    assert np.abs(model.denoise(given, keep_jumps=False) - paths())[200].max() < 2


def test_a_model_of_a_noisy_tracker_keeps_the_jumps_of_a_drawn_path():
    drawn = paths()
    drawn[100:120, 0] += 300
    noisy = np.random.default_rng(0).normal(drawn, 0.5)
    model = MCAE(temporal=True, **QUICK).fit(noisy)
    assert np.abs(model.denoise(noisy) - paths()).max() < 5
    with pytest.warns(UserWarning, match="noise"):
        np.testing.assert_array_equal(model.denoise(drawn), drawn)


def test_helps_says_what_it_takes_for_noise(tmp_path):
    premise = "independent scatter for noise"
    given, repeat = np.random.default_rng(0).normal(paths(200), 2, (2, 200, 4, 2))
    pd.DataFrame(given.reshape(200, -1)).add_prefix("c").to_csv(tmp_path / "a.csv", index=False)
    said = mcae("denoise", tmp_path / "a.csv", "-o", tmp_path / "b.csv", "--temporal").stdout
    summary = MCAE(temporal=True, **QUICK).fit(given).summary()
    for text in said, summary, (tmp_path / "b.html").read_text(encoding="utf-8"):
        assert premise in " ".join(text.split())
    measured = MCAE(temporal=True, **QUICK).fit(given, repeat=repeat).report()
    assert measured.outcome == "helps"
    assert premise not in " ".join(measured.reasons)
