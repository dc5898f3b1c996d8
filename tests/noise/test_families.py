from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd
import pytest
from command_line import assert_refused, mcae

from benchmarks.noise_cases import NOISES
from mcae_jax import MCAE
from mcae_jax.denoiser import fit
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.denoiser.saved import SCHEMA
from mcae_jax.noise.families.counts import Counts
from mcae_jax.noise.families.shared import Shared
from mcae_jax.noise.family import Family
from mcae_jax.noise.kinds import KINDS


@pytest.fixture(autouse=True)
def linear_only(monkeypatch):
    monkeypatch.setattr(fit, "STAGES", [Linear])


def spectra(rows, seed=0):
    heights = np.random.default_rng(seed).uniform(0.1, 1, (rows, 3))
    return 3 + 60 * heights @ np.exp(-(((np.arange(48) - np.c_[[10, 24, 38]]) / 4) ** 2))


def fitted(rows, **options):
    return MCAE(random_state=0, verbose=False, **options).fit(rows)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("kind", NOISES)
def test_each_kind_is_found_removed_and_given_true_error_bars(kind, tmp_path):
    random, noise, true = np.random.default_rng(1), NOISES[kind], spectra(500, 1)
    train, new = noise.add(spectra(800), random), noise.add(true, random)
    fitted(train).save(tmp_path)
    model = MCAE.load(tmp_path)
    assert model.noise_kind_ == kind
    left = rms(model.denoise(new, keep_jumps=False) - true)
    assert left < 1.035 * rms(noise.informed(train, new) - true)
    least, most = model.report().share_left
    assert least < left / rms(new - true) < most
    assert model.jumps(new).mean() < (0.02 if kind == "heavy_tailed" else 0.002)
    assert rms(model.denoise(new, noise="auto", keep_jumps=False) - true) < 1.05 * left

    hidden = random.random(new.shape) < 0.1
    new[hidden] = np.nan
    errors = model.standard_error(new)
    inside = np.abs(model.denoise(new) - true) < 1.96 * errors
    assert 0.9 < inside[~hidden].mean() < 0.99
    assert 0.9 < inside[hidden].mean() < 0.99
    np.testing.assert_allclose(model.standard_error(new[:3], noise="fitted"), errors[:3], rtol=1e-3)

    if kind not in ("counts", "shared"):  # The others add only time to compile.
        return
    z = model.transform(true[:1])
    np.testing.assert_allclose(jax.jit(model.decode)(z[0]), model.inverse_transform(z)[0], 1e-3)
    np.testing.assert_allclose(jax.jit(model.encode)(true[0]), z[0], atol=0.02)
    assert (model.curvature(true[:2]) > 1e-9).all() == (kind == "counts")


def test_sparse_counts_keep_their_totals_and_stay_positive():
    true = spectra(600) / 25
    counts = np.random.default_rng(0).poisson(true)
    flagged = np.c_[counts, np.arange(600) % 9 == 0]
    model = fitted(flagged)
    result = model.denoise(flagged)
    assert "Noise: counts" in model.summary()
    assert rms(result[:, :-1] - true) < 0.4 * rms(counts - true)
    assert result.min() >= 0
    np.testing.assert_allclose(result.sum(axis=0), flagged.sum(axis=0), rtol=0.01)
    np.testing.assert_array_equal(result[:, -1], flagged[:, -1])
    assert not model.standard_error(flagged)[:, -1].any()


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (2.5, 0), (0.1, 100)])
def test_counts_are_found_on_any_scale_and_beside_other_columns(gain, offset):
    random, true = np.random.default_rng(0), spectra(400) / 8
    others = np.c_[random.normal(20, 3, 400), offset + gain * random.integers(18, 90, 400)]
    rows = np.c_[offset + gain * random.poisson(true), others]
    result = fitted(rows).denoise(rows)
    assert rms((result[:, :-2] - offset) / gain - true) < 0.4 * rms(np.sqrt(true))
    np.testing.assert_array_equal(result[:, -2:], others)


def test_shared_noise_is_removed_between_gaps():
    random, true = np.random.default_rng(0), spectra(100, 1)
    model = fitted(NOISES["shared"].add(spectra(800), random))
    new = NOISES["shared"].add(true, random)
    new[:, 1::2] = np.nan
    assert rms(model.denoise(new) - true) < 2.4


def test_a_camera_shows_its_gain_and_offset():
    random = np.random.default_rng(0)
    model = fitted(3 * random.poisson(spectra(1000)) + random.normal(100, 3, (1000, 48)))
    kind = model._fitted.noise.kind
    assert (kind.gain, kind.floor) == (pytest.approx(3, rel=0.15), pytest.approx(-97, abs=4))


def test_smooth_or_skewed_signal_is_not_taken_for_a_kind_of_noise():
    random = np.random.default_rng(0)
    walks = random.normal(size=(500, 40)).cumsum(axis=1)
    for rows in (
        walks,
        np.exp(walks / 4),
        walks * random.uniform(0.2, 2, (500, 1)),
        random.poisson(0.3, (500, 30)),
    ):
        np.testing.assert_array_equal(fitted(rows).denoise(rows), rows)


def test_a_curved_signal_is_not_taken_for_noise_that_grows():
    random = np.random.default_rng(0)
    true = 1 / (
        1 + 25 * np.sum((random.random((1000, 1, 2)) - random.random((30, 2))) ** 2, axis=2)
    )
    assert fitted(random.normal(true, 0.05), latent_dim=None).noise_kind_ == "gaussian"


def test_the_choice_can_be_overridden():
    true = spectra(400)[:, 4:16]
    noisy = NOISES["proportional"].add(true, np.random.default_rng(0))
    assert fitted(noisy).noise_kind_ == "gaussian"
    model = fitted(noisy, noise_kind="proportional")
    np.testing.assert_allclose(model.noise_, 0.25 * np.median(noisy, axis=0), rtol=0.15)
    told = fitted(noisy, noise_kind="proportional", noise=model.noise_)
    np.testing.assert_allclose(told.noise_, model.noise_)
    assert rms(told.denoise(noisy) - true) < 0.6 * rms(noisy - true)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Saturating(Family):
    """Gaussian noise that was added before an amplifier bent each column about its median."""

    key, grows = "saturating", True

    knee: float

    def __str__(self):
        return "saturating"

    @classmethod
    def fit(cls, sample):
        return max(map(cls, (0.5, 2.0, 8.0)), key=lambda kind: kind.log_likelihood_ratio(sample))

    def stabilise(self, centred):
        return self.knee * np.sinh(centred / self.knee)

    def restore(self, stable):
        return self.knee * np.arcsinh(stable / self.knee)

    def slopes(self, centred):
        return 1 / np.cosh(centred / self.knee)


def test_a_new_family_is_one_class_and_two_lines(monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "saturating", f"{__name__}:Saturating")
    monkeypatch.setitem(SCHEMA, "saturating", "saved_knee")  # Which need not be the field's name.
    random, bend = np.random.default_rng(0), Saturating(2.0).restore
    true = random.normal(size=(600, 3)) @ random.normal(size=(3, 30))
    true, given = bend(true), bend(random.normal(true, 0.5))
    for key in "auto", "saturating":
        fitted(given, noise_kind=key).save(tmp_path / key)
        model = MCAE.load(tmp_path / key)
        assert model._fitted.noise.kind == Saturating(2.0)
        assert rms(model.denoise(given) - true) < 0.5 * rms(given - true)


def test_counts_come_back_without_bias_and_shared_noise_exactly():
    means, one = np.array([0.2, 1, 5, 50]), np.ones(4)
    kind = Counts(one > 0, 0 * one, one > 0, one, gain=1.0, floor=0.0)
    counts = np.random.default_rng(0).poisson(means, (100_000, 4))
    np.testing.assert_allclose(kind.restore(kind.stabilise(counts).mean(0)), means, 0.01, 0.02)
    rows = np.random.default_rng(0).normal(size=(2, 37))
    np.testing.assert_allclose(Shared(0.7).restore(Shared(0.7).stabilise(rows)), rows)


def test_a_recording_of_counts_has_error_bars():
    time = np.arange(400)[:, None]
    true = 3 + (spectra(3) - 3)[0] * (1.2 + np.sin(time / 9 + np.arange(48) // 16))
    given = np.random.default_rng(0).poisson(true).astype(float)
    given[100:110, 20:30] = np.nan
    model = fitted(given, temporal=True)
    wrong = model.denoise(given) - true
    assert model.noise_kind_ == "counts"
    assert rms(wrong) < 0.3 * rms(np.sqrt(true))
    assert 0.9 < np.mean(np.abs(wrong) < 1.96 * model.standard_error(given)) < 0.995


def test_the_command_writes_standard_errors(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).poisson(spectra(200))).add_prefix("c")
    table.rename_axis("id").to_csv(source := tmp_path / "in.csv")
    run = "denoise", source, "-o", tmp_path / "out.csv", "--errors", tmp_path / "errors.csv"
    assert_refused(mcae(*run, "--noise-kind", "pink"), "noise_kind")
    assert "Noise: counts" in mcae(*run, "--save-model", tmp_path / "model").stdout
    errors = pd.read_csv(tmp_path / "errors.csv", index_col="id")
    np.testing.assert_allclose(errors, MCAE.load(tmp_path / "model").standard_error(table), 0.006)
    assert "95% interval" in (tmp_path / "out.html").read_text()
