"""Work that was saved when all rows had one Gaussian width keeps that width."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from inae_jax import InAE, incremental
from inae_jax.commands.train import RunSettings
from inae_jax.stack import KIND
from mcae_jax.storage.run_folder import as_begun
from promises.saved_work import run_command


@pytest.mark.parametrize("number", [1, 2])
def test_saved_models_and_runs_keep_the_median(number, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / f"promises/format-{number}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    model = InAE.load("inae-model")
    assert (model.sigma, model.inner, model.components) == ("median", None, None)
    expected, widths, build = np.load("expected.npz")["run features"], [], incremental.knn_graph

    def watched(*arguments, **options):
        widths.append(options["sigma"])
        return build(*arguments, **options)

    monkeypatch.setattr(incremental, "knn_graph", watched)
    for trained in "layer-1", "checkpoints":
        shutil.rmtree(Path("inae-run", trained))
    run_command("inae-run")
    assert widths == ["median"]
    np.testing.assert_allclose(InAE.load("inae-run").transform(np.eye(9)), expected, atol=2e-3)


@pytest.mark.parametrize(("number", "sigma"), [(1, "median"), (2, "median"), (3, None)])
def test_a_config_without_a_model_section_gets_the_earlier_defaults(number, sigma, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / f"promises/format-{number}.zip", tmp_path)
    config = RunSettings(data={"source": "moons"})
    model = as_begun(tmp_path / "inae-run", KIND, config).model
    assert (model.inner, model.components, model.graph, model.sigma) == (None, None, "knn", sigma)
    assert (model.schedule, model.learning_rate, model.round_steps(40)) == ("constant", 0.002, 700)
    assert as_begun(tmp_path / "new", KIND, config) == config
