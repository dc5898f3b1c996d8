"""Only the work that can change the output is done, and one pass gives all results."""

import numpy as np
import pytest

from mcae_jax import MCAE
from mcae_jax.denoiser.models.training import Trainer

QUICK = {"random_state": 0, "verbose": False}
RANDOM = np.random.default_rng(0)
WAVES = 10 * np.sin(np.arange(300)[:, None] / np.linspace(20, 50, 6) + range(6))
LINEAR = RANDOM.normal(size=(400, 3)) @ RANDOM.normal(size=(3, 12))


@pytest.fixture
def trained(monkeypatch):
    """The stages that ask for training. Each keeps its start, which is the linear model."""
    titles = []

    def train(self, objective, problems, *_, **__):
        titles.append(self.title)
        return [problem.params for problem in problems], 1

    monkeypatch.setattr(Trainer, "train", train)
    return titles


def test_nothing_is_trained_where_no_value_can_change(trained):
    rows = RANDOM.normal(size=(400, 5)) @ RANDOM.normal(size=(5, 5))
    model = MCAE(None, **QUICK).fit(rows)
    assert (trained, "Manifold" in model.summary()) == ([], False)
    np.testing.assert_array_equal(model.denoise(rows), rows)
    rows[0, 0] = np.nan
    MCAE(None, **QUICK).fit(rows)
    assert trained == ["whole-row network"]


def test_a_recording_is_cleaned_alike_with_and_without_an_embedding(trained):
    given = RANDOM.normal(WAVES, 1)
    quick = MCAE(None, temporal=True, **QUICK).fit(given)
    assert (trained, quick.temporal_) == ([], True)
    embedding = MCAE(temporal=True, **QUICK).fit(given)
    assert trained
    np.testing.assert_array_equal(quick.denoise(given), embedding.denoise(given))


def test_linear_rows_get_no_manifold_and_are_examined_and_assessed(trained):
    model = MCAE(**QUICK).fit(given := RANDOM.normal(LINEAR, 0.5))
    assert trained == ["whole-row network"]
    given[0, 0], given[1, 1] = np.nan, 50
    values, jumps, guesses, errors = model.examine(given)
    np.testing.assert_array_equal(values, model.denoise(given))
    assert (np.argwhere(jumps).tolist(), guesses.any()) == ([[1, 1]], False)
    assert errors[0, 0] > np.median(errors[:, 0]) > 0

    other = model.assess(fainter := RANDOM.normal(LINEAR, 0.1))
    np.testing.assert_allclose([model.noise_, 5 * other.noise_], 0.5, rtol=0.1)
    left = np.std(other.denoise(fainter, noise="fitted") - LINEAR) / 0.1
    least, most = other.report().share_left
    assert least < left < most


@pytest.mark.usefixtures("long_training")
def test_networks_beat_the_linear_model_on_counts(monkeypatch):
    true = 1 + 40 * np.exp(-(((np.linspace(0, 1, 20) - RANDOM.random((450, 1))) / 0.1) ** 2))
    counts = np.random.default_rng(0).poisson(true)
    model = MCAE(None, max_steps=400, **QUICK)
    monkeypatch.setattr("mcae_jax.denoiser.models.manifold.OnManifold.fit", lambda *_: None)
    result = model.fit(counts).denoise(counts)
    assert model.noise_kind_ == "counts"
    np.testing.assert_allclose(result.sum(axis=0), counts.sum(axis=0), rtol=0.01)
    np.testing.assert_allclose(model.noise_at(true), np.sqrt(true + 3 / 8), rtol=0.2)
    monkeypatch.setattr(
        Trainer, "train", lambda self, _, problems, *__, **___: ([p.params for p in problems], 1)
    )
    linear = model.fit(counts).denoise(counts)
    assert np.linalg.norm(result - true) < 0.9 * np.linalg.norm(linear - true)
