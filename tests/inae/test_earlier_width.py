"""Work that was saved when all rows had one Gaussian width keeps that width."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from inae_jax import InAE, incremental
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
