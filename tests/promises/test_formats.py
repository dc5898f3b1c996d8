import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pandas as pd
import pytest
from command_line import assert_refused, contents, inae, mcae

from inae_jax import InAE
from mcae_jax import MCAE, load_run
from mcae_jax.storage.formats import FORMAT
from mcae_jax.training.record import read_history
from promises.saved_work import COMMANDS, results, run_command


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format, autouse=True)
def among_saved_work(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{request.param}.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def test_saved_models_give_what_they_gave():
    first = json.loads(Path("mcae-model/run.json").read_text())["format"] == 1
    with np.load("expected.npz") as expected:
        rows, gave = expected["rows"], results(expected["rows"])
        if first:  # Its corrections are all there, but now have a limit.
            fitted = MCAE.load("mcae-model")._fitted
            whole = fitted.pipeline.clean(fitted.row_model.complete(fitted.view(rows).known).values)
            limited, gave["denoised"] = gave["denoised"].to_numpy(), fitted.to_data(whole)
            shares = ((limited - rows) / (gave["denoised"] - rows))[~np.isnan(rows)]
            assert 0.5 < shares.min() <= shares.max() < 1.001
        for name, values in gave.items():
            # Standard errors come from random draws, which differ between releases.
            tolerance = np.array([2e-3, 0.1])[:, None, None] if "kind" in name else 2e-3
            assert np.isclose(values, expected[name], rtol=tolerance, atol=2e-3).all(), name


@pytest.mark.filterwarnings("ignore:these rows are too few")
@pytest.mark.parametrize("count", [1, 60])
def test_saved_models_do_far_cleaner_rows_no_harm(count):
    random, model = np.random.default_rng(1), MCAE.load("mcae-model")
    true = np.exp(-((np.arange(20) - random.uniform(0, 20, (count, 1))) ** 2) / 8)
    given = pd.DataFrame(true + random.normal(0, 0.002, true.shape)).add_prefix("x")
    before, trusting, safe = (
        np.linalg.norm(rows - true)
        for rows in (given, model.denoise(given, noise="fitted"), model.denoise(given))
    )
    assert safe <= before < trusting / 2


def test_a_stopped_run_goes_on():
    history = read_history(Path("mcae-run"))
    shutil.rmtree("mcae-run/checkpoints/20")
    run_command("mcae-run")
    resumed = read_history(Path("mcae-run"))
    assert resumed[:2] == history[:2]
    # Curvature is measured at other random points than that release drew.
    for key, tolerance in ("reconstruction", 0.02), ("validation", 0.02), ("curvature", 0.2):
        found, expected = ([line[key] for line in lines] for lines in (resumed, history))
        chex.assert_trees_all_close(found, expected, rtol=tolerance)


def test_finished_work_is_not_done_again(monkeypatch):
    monkeypatch.setattr("mcae_jax.commands.experiments.runner.source_checksum", lambda *_: "later")
    earlier = contents(cells := Path("mcae-experiment/cells"))
    run_command("mcae-experiment")  # The cells of another release are run again, and stay.
    assert earlier.items() < contents(cells).items()

    def refuse(*arguments):
        pytest.fail("finished work was done again")

    monkeypatch.setattr("mcae_jax.training.train.Driver.advanced", refuse)
    monkeypatch.setattr("mcae_jax.commands.experiments.experiment.score_cells", refuse)
    for name in COMMANDS:
        run_command(name)


@pytest.mark.parametrize("among_saved_work", [1], indirect=True)
def test_a_model_that_names_only_axes_takes_the_columns_in_order():
    rows = np.load("expected.npz")["rows"][1:]
    expected = InAE.load("inae-model").transform(pd.DataFrame(rows).add_prefix("x"))
    names = ["X", "Y", *(f"{axis} ({marker})" for marker in range(2, 11) for axis in "XY")]
    for path in Path().glob("*-model/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"feature_names": names}))
    header = pd.MultiIndex.from_product([[f"joint{i}" for i in range(10)], ["X", "Y"]])
    pd.DataFrame(rows, columns=header).to_csv("in.csv", index=False)
    result = inae("features", "in.csv", "-o", "f.npy", "--model=inae-model", "--columns=joint*")
    assert "must be in its order" in result.stderr
    np.testing.assert_allclose(np.load("f.npy"), expected, atol=1e-5)
    with pytest.warns(RuntimeWarning, match="must be in its order"):
        assert not hasattr(MCAE.load("mcae-model"), "feature_names_in_")


def test_saving_again_changes_nothing():
    for kind, name in (MCAE, "mcae-model"), (InAE, "inae-model"):
        before, model = contents(Path(name)), kind.load(name)
        model.save(name)
        assert contents(Path(name)) == before
    rows = pd.DataFrame(np.load("expected.npz")["rows"]).add_prefix("x")
    (model := MCAE.load("mcae-model")).save("copy")
    pd.testing.assert_frame_equal(
        *(m.denoise(rows, noise="fitted") for m in (MCAE.load("copy"), model))
    )


def test_a_description_with_a_key_missing_is_called_damaged():
    for load, name, keys in [
        (MCAE.load, "mcae-model", ["config", "shape", "account", "feature_names"]),
        (InAE.load, "inae-model", ["config", "kind"]),
        (load_run, "mcae-run", ["config", "sample_shape", "format"]),
    ]:
        whole = json.loads((path := Path(name, "run.json")).read_text())
        for key in keys:
            path.write_text(json.dumps({k: v for k, v in whole.items() if k != key}))
            with pytest.raises(ValueError, match=f"run.json is damaged.*lacks '{key}'"):
                load(name)


def test_a_newer_format_is_refused():
    for path in Path().glob("*/run.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1}))
    for load, name in (MCAE.load, "mcae-model"), (InAE.load, "inae-model"), (load_run, "mcae-run"):
        with pytest.raises(ValueError, match="upgrade mcae-jax"):
            load(name)
    for name, arguments in COMMANDS.items():
        command = inae if name.startswith("inae") else mcae
        assert_refused(command(*arguments.split(), "--out", name), "upgrade mcae-jax")


def test_a_truncated_model_gives_one_error_and_nothing_else(capfd):
    files = (path for path in Path("mcae-model/checkpoints").rglob("d/*") if path.is_file())
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:20_000])
    for _ in range(3):
        with pytest.raises(ValueError, match="is damaged"):
            MCAE.load("mcae-model")
    assert not capfd.readouterr().err
