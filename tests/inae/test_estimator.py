import inspect
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

from inae_jax import InAE
from inae_jax.commands.cli import app
from inae_jax.commands.train import RunSettings
from inae_jax.settings import StackSettings
from mcae_jax.commands.configs import load_shipped, shipped_names
from mcae_jax.commands.data.splits import load_splits
from mcae_jax.settings import DataSettings
from mcae_jax.training.record import read_history

X, Y = (part[:200] for part in load_digits(return_X_y=True))


def small(**changes):
    return InAE(
        **{"hidden": (32,), "rounds": 1, "steps_per_round": 40, "random_state": 0} | changes
    )


def test_the_arguments_are_the_settings():
    names = set(inspect.signature(InAE).parameters) - {"random_state", "verbose"}
    assert names | {"method", "contraction"} == set(StackSettings.model_fields)


def test_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(small(), RidgeClassifier(0.01))
    search = GridSearchCV(pipeline, {"inae__hidden": [(1,), (32,)]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"inae__hidden": (32,)}
    assert search.best_score_ > 0.7


def test_saves_and_loads(tmp_path):
    x = X / 7 + 1e6
    model = small(hidden=(8, 3)).fit(x)
    model.save(tmp_path)
    model.save(tmp_path)
    loaded = InAE.load(tmp_path)
    assert loaded.get_params() == model.get_params()
    assert np.array_equal(loaded.transform(x), model.transform(x))
    assert loaded.get_feature_names_out().tolist() == ["inae0", "inae1", "inae2"]
    with pytest.raises(ValueError, match="holds another run"):
        model.fit(X).save(tmp_path)


def test_the_seed_fixes_the_model_and_pixels_may_come_in_any_form():
    features = small().fit_transform(X / 16)
    assert np.array_equal(small().fit_transform(np.uint8(X).reshape(-1, 8, 8)), features)
    assert not np.array_equal(small(random_state=1).fit_transform(X / 16), features)


@pytest.mark.parametrize(
    ("changes", "x", "message"),
    [
        ({"k": 200}, X, "below the number of rows"),
        ({"form": "both"}, X, "'solve' or 'penalty'"),
        ({"noise": 1.0}, X, "below 1"),
        ({"reconstruction": "cross_entropy"}, X - 1, r"needs data in \[0, 1\]"),
        ({}, np.where(X > 15, np.nan, X), "NaN"),
        ({}, X[:1], "1 sample"),
    ],
)
def test_bad_input_names_the_cause(changes, x, message):
    with pytest.raises(ValueError, match=message):
        small(**changes).fit(x)


def test_an_outlier_does_not_flatten_the_other_rows():
    x = np.vstack([X[1:] / 7, np.full(64, 1e9)])
    features = small().fit_transform(x)[:-1]
    assert features.std(axis=0).mean() > 0.05


def test_a_run_on_bytes_leaves_a_model_for_bytes(tmp_path):
    np.savez(tmp_path / "x.npz", train=np.uint8(15 * X), train_labels=np.ones(200))
    (tmp_path / "x.yaml").write_text(f"data: {{source: {tmp_path / 'x.npz'}}}")
    changes = ["model.steps_per_round=40", "model.rounds=1", "model.hidden=[32]"]
    command = ["train", str(tmp_path / "x.yaml"), *changes, "--out", str(tmp_path / "out")]
    assert "not scored" in CliRunner().invoke(app, command, catch_exceptions=False).stdout
    rows = load_splits(DataSettings(source=str(tmp_path / "x.npz")), 0).train.clean
    loaded = InAE.load(tmp_path / "out").transform(np.uint8(15 * X))
    np.testing.assert_allclose(loaded, small().fit(rows).transform(15 * X / 255), atol=1e-5)


@pytest.mark.parametrize("name", shipped_names("inae"))
def test_the_command_trains_resumes_and_leaves_a_model(tmp_path, name):
    command = ["train", name, "model.steps_per_round=50", "model.rounds=1", "--out", str(tmp_path)]
    first = CliRunner().invoke(app, command, catch_exceptions=False)
    picture = (tmp_path / "result.png").read_bytes()
    assert CliRunner().invoke(app, command).stdout == first.stdout
    assert (tmp_path / "result.png").read_bytes() == picture
    assert json.loads((tmp_path / "result.json").read_text())["layer 1"]["svm_error"] < 0.25
    assert [(row["layer"], row["step"]) for row in read_history(tmp_path)] == [(1, 50), (1, 100)]

    rows = load_splits(load_shipped(RunSettings, "inae", name).data, 0).train.noisy
    model = InAE.load(tmp_path)
    assert np.array_equal(model.transform(rows), model.fit_transform(rows))


def test_a_failed_fit_leaves_no_model():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5))).add_prefix("x")
    model = InAE(hidden=(8,), steps_per_round=5, random_state=0).fit(table)
    renamed = table.add_prefix("new ")
    with pytest.raises(ValueError, match="k must be below"):
        model.set_params(k=50).fit(renamed)
    with pytest.raises(NotFittedError):
        model.transform(renamed)
