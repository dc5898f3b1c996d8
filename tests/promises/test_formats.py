import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

from commands import assert_refused, contents, inae, mcae
from inae_jax import InAE
from mcae_jax import MCAE, load_run
from mcae_jax.core.storage.version import FORMAT
from mcae_jax.core.training.history import read_history
from promises.saved_work import COMMANDS, results, run_command


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format, autouse=True)
def among_saved_work(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def test_saved_models_give_what_they_gave():
    with np.load("expected.npz") as expected:
        for name, values in results(expected["rows"]).items():
            np.testing.assert_allclose(values, expected[name], rtol=2e-3, atol=2e-3, err_msg=name)


def test_a_stopped_run_goes_on():
    history = read_history(Path("mcae-run"))
    shutil.rmtree("mcae-run/checkpoints/20")
    run_command("mcae-run")
    resumed = read_history(Path("mcae-run"))
    assert resumed[:2] == history[:2]
    chex.assert_trees_all_close(resumed, history, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "part"), [("inae-run", "layer-1/checkpoints"), ("mcae-experiment", "cells")]
)
def test_finished_work_is_not_done_again(name, part):
    before = contents(Path(name, part))
    run_command(name)
    assert contents(Path(name, part)) == before


def test_a_newer_format_is_refused():
    for path in Path().glob("*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1}))
    for load, name in (MCAE.load, "mcae-model"), (InAE.load, "inae-model"), (load_run, "mcae-run"):
        with pytest.raises(ValueError, match="upgrade mcae-jax"):
            load(name)
    for name, arguments in COMMANDS.items():
        command = inae if name.startswith("inae") else mcae
        assert_refused(command(*arguments.split(), "--out", name), "upgrade mcae-jax")
