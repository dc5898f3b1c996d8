import itertools
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_digits

from decoders import assert_unbiased
from inae_jax import diffusion_loss, knn_graph
from inae_jax.incremental import Increments, incremental_loss
from inae_jax.layer import contraction, draw_copies, encode, init_layer, training_data
from inae_jax.settings import StackSettings
from inae_jax.stack import fit_stack
from mcae_jax import train
from mcae_jax.storage import checkpoints
from mcae_jax.training import train as driver
from mcae_jax.training.record import read_history

ROWS = np.float32(load_digits().data[:120] / 16)
KEY = jax.random.key(0)
DATA = training_data(StackSettings(noise=0), ROWS, KEY)
PARAMS = init_layer(KEY, 64, 6)


def settings(**changes):
    return StackSettings(
        **{"hidden": (8,), "rounds": 2, "steps_per_round": 60, "batch_size": 20} | changes
    )


@pytest.mark.parametrize("form", ["solve", "penalty"])
def test_resumes_exactly_from_the_middle_of_a_round_in_each_layer(tmp_path, monkeypatch, form):
    monkeypatch.setattr("inae_jax.stack.train", partial(train, checkpoint_every=100))
    chosen = settings(hidden=(8, 4), rounds=1, steps_per_round=250, form=form, batch_size=1)
    unbroken = fit_stack(chosen, ROWS, 0, tmp_path / "a")
    append, stops = driver.append_history, {("layer-1", 500), ("layer-2", 500)}

    def append_or_stop(folder, row):
        append(folder, row)
        if (folder.name, row["step"]) in stops:
            stops.remove((folder.name, row["step"]))
            raise KeyboardInterrupt

    monkeypatch.setattr(driver, "append_history", append_or_stop)
    for name in "layer-1", "layer-2":
        with pytest.raises(KeyboardInterrupt):
            fit_stack(chosen, ROWS, 0, tmp_path / "b")
        assert checkpoints.saved_steps(tmp_path / "b" / name)[-1] == 400
    chex.assert_trees_all_equal(fit_stack(chosen, ROWS, 0, tmp_path / "b"), unbroken)
    assert read_history(tmp_path / "a/layer-2") == read_history(tmp_path / "b/layer-2")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"components": None, "copies": 2, "average_copies": False}
        | {"inner": None, "schedule": "constant", "learning_rate": 0.002}
        | {"graph": "adaptive", "rebuild_graph": True},
        {"form": "penalty", "corruption": "gaussian", "reconstruction": "squared"},
    ],
    ids=["whitened", "solve", "penalty"],
)
def test_diffusion_makes_features_smoother_on_the_graph(changes):
    def roughness(tau):
        h = fit_stack(settings(tau=tau, alpha=10, **changes), ROWS, 0).transform(ROWS)
        # The penalty form minimises Eq. 11 as it stands; the solve form keeps the variance.
        size = 1 if changes.get("form") == "penalty" else h.var(axis=0).sum()
        return diffusion_loss(knn_graph(ROWS), h, h, 1.0) / size

    assert roughness(10) < 0.8 * roughness(0)


@pytest.mark.parametrize("form", ["solve", "penalty"])
def test_a_rounds_diffusion_term_is_the_papers(form):
    chosen = settings(
        form=form, noise=0, tau=2, graph="knn", k=10, keep_variance=False, reconstruction="squared"
    )
    gather = Increments(chosen, DATA, KEY).start_round(1, PARAMS)
    batches = gather(np.tile(np.arange(120), (200, 1)), np.arange(200))
    values = jax.vmap(incremental_loss(chosen), (None, 0, None))(PARAMS, batches, KEY)[1]
    s, h = knn_graph(ROWS).to_scipy().toarray(), np.asarray(encode(PARAMS, ROWS))
    step = 2 * (np.diag(s.sum(axis=1)) - s) / s.sum(axis=1).mean()
    if form == "penalty":
        assert_unbiased(values["diffusion"], np.trace(h.T @ step @ h) / 120)
    else:
        expected = np.sum((np.linalg.solve(np.eye(120) + step, h) - h) ** 2) / 120
        np.testing.assert_allclose(values["diffusion"], expected, rtol=0.02)


def test_without_whitening_the_targets_keep_the_features_variance():
    gather = Increments(settings(noise=0, components=None), DATA, KEY).start_round(1, PARAMS)
    targets = gather(np.arange(120)[None], np.zeros(1, int))["anchors"][0, :, 0]
    h = np.asarray(encode(PARAMS, ROWS))
    np.testing.assert_allclose(targets.std(axis=0), h.std(axis=0), rtol=1e-3)
    assert np.abs(targets - h).mean() > 0.1 * h.std(axis=0).mean()


def test_a_failed_solve_stops_training():
    with pytest.raises(FloatingPointError, match="did not converge"):
        fit_stack(settings(tau=1e12), ROWS, 0)


def test_fixed_copies_are_few_and_fresh_ones_are_not():
    def distinct(copies):
        batch = training_data(settings(), np.ones((2, 500)), KEY)
        chosen = settings(copies=copies)
        noisy, _ = jax.vmap(lambda key: draw_copies(chosen, batch, key))(jax.random.split(KEY, 50))
        assert 1 - noisy.mean() == pytest.approx(settings().noise, abs=0.03)
        return len(np.unique(noisy.reshape(100, 500), axis=0))

    assert (distinct(3), distinct(None)) == (6, 100)


def test_contraction_is_the_jacobians_squared_norm():
    jacobians = jax.vmap(jax.jacrev(lambda row: encode(PARAMS, row[None])))(ROWS)
    expected = float(jnp.sum(jacobians**2)) / len(ROWS)
    assert contraction(PARAMS, {"rows": ROWS}, KEY) == pytest.approx(expected, rel=1e-4)


def test_the_rbm_raises_the_exact_likelihood():
    rows = np.float32([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]] * 20)
    chosen = settings(method="rbm", hidden=(3,), learning_rate=0.05)
    (layer,) = fit_stack(chosen, rows, 0).layers
    states = np.array(list(itertools.product((0, 1), repeat=6)))
    inputs = states @ layer["encoder"]["kernel"] + layer["encoder"]["bias"]
    weights = np.exp(states @ layer["decoder"]["bias"] + np.logaddexp(0, inputs).sum(axis=1))
    assert weights[[0b111000, 0b000111]].sum() > 0.8 * weights.sum()


@pytest.mark.parametrize("method", ["ae", "dae", "cae"])
def test_baselines_stack_and_learn(tmp_path, method):
    stack = fit_stack(settings(method=method, hidden=(16, 5), batch_size=1), ROWS, 0, tmp_path)
    assert stack.transform(ROWS).shape == (120, 5)
    history = read_history(tmp_path / "layer-1")
    assert history[-1]["reconstruction"] < 0.9 * history[0]["reconstruction"]
    assert ("contraction" in history[0]) == (method == "cae")


def test_an_upper_layer_resumes_where_features_round_differently(tmp_path, monkeypatch):
    chosen = settings(hidden=(8, 4), rounds=0, steps_per_round=5)
    first = fit_stack(chosen, ROWS, 0, tmp_path)
    monkeypatch.setattr("inae_jax.stack.encode", lambda layer, h: encode(layer, h) + 1e-6)
    chex.assert_trees_all_equal(fit_stack(chosen, ROWS, 0, tmp_path), first)


def test_a_narrow_layer_does_not_saturate_into_a_constant():
    features = fit_stack(settings(hidden=(2,)), ROWS, 0).transform(ROWS)
    assert features.std(axis=0).min() > 0.2
