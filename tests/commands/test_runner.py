"""The shared runner, with methods whose scores are known."""

import sys

import numpy as np
import pytest
from command_line import read_csv

from mcae_jax.commands.experiments.plan import Plan, Setup
from mcae_jax.commands.experiments.runner import Measure, Study, run_experiment, source_checksum
from mcae_jax.commands.experiments.tables import write_tables
from mcae_jax.settings import validated

ARGUMENTS = ("coefficient", "seed", "data")
EXTRAS = ()


def bowl(coefficient, seed, data):
    """Validation prefers 10 x noise, while the test rows would prefer the largest coefficient."""
    return abs(coefficient - 10 * data.noise), seed + data.dimension - coefficient


def unstable(coefficient, seed, data):
    return (np.nan, np.nan) if coefficient <= 1 else (5, seed)


def run(folder, calls, stop_after=None, **changes):
    def score(cells, data):
        if len(calls) == stop_after:
            raise OSError("stopped")
        calls.extend(cells)
        scores = (c.method.function(c.coefficient, c.seed, c.setup.data) for c in cells)
        return [dict(zip(("validation_error", "test_error"), s, strict=True)) for s in scores]

    plan = {
        "title": "Toy",
        "data": {"source": "moons", "train_rows": 5, "test_rows": 5},
        "conditions": {"noise": [0.1, 0.2]},
        "search_seeds": 1,
        "workers": 1,
        "candidates": {"bowl": {"coefficients": [3, 1, 2]}},
    }
    measures = [Measure("error", "Error", "error", scale=100)]
    study = Study("experiment", Setup, sys.modules[__name__], measures, lambda *_: None, score)
    text = write_tables(
        run_experiment(validated(Plan, plan | changes), study, folder), "", [], folder
    )
    return read_csv(folder / "results.csv"), text


def test_coefficients_are_chosen_on_validation_rows(tmp_path):
    rows, text = run(tmp_path, calls := [])
    assert list(rows[0]) == ["method", "noise", "coefficient", "metric", "mean", "stderr"]
    assert [(r["noise"], r["coefficient"], r["mean"]) for r in rows] == [
        ("0.1", "1.0", "9.0"),
        ("0.2", "2.0", "8.0"),
    ]
    assert float(rows[0]["stderr"]) == pytest.approx(3**-0.5)
    assert "**900.00** ± 57.74 (1†) | **800.00** ± 57.74 (2) " in text
    assert len(calls) == len(set(calls)) == 2 * (3 + 2)
    assert len(read_csv(tmp_path / "search.csv")) == 2 * 3 * 2


def test_a_stopped_sweep_resumes_and_a_grown_one_runs_only_what_is_new(tmp_path):
    with pytest.raises(OSError, match="stopped"):
        run(tmp_path / "a", [], stop_after=4)
    assert run(tmp_path / "a", calls := [], workers=2) == run(tmp_path / "b", [])
    assert len(calls) == 10 - 4
    run(tmp_path / "a", calls := [], candidates={"bowl": {"coefficients": [1, 2, 3, 4]}})
    assert [cell.coefficient for cell in calls] == [4, 4]
    next((tmp_path / "b/cells").iterdir()).write_bytes(b"PK")
    run(tmp_path / "b", calls := [])
    assert len(calls) == 1
    run(tmp_path / "b", calls := [], data={"source": "moons", "train_rows": 6, "test_rows": 5})
    assert len(calls) == 10


def test_an_axis_can_be_averaged_over(tmp_path):
    conditions = {"noise": 0.2, "dimension": [2, 4]}
    (row,), text = run(tmp_path, [], conditions=conditions, average_over="dimension", seeds=1)
    assert ("dimension" in row, row["mean"], row["stderr"]) == (False, "1.0", "1.0")
    assert "of 2 runs" in text


def test_divergence_is_avoided_or_shown_and_names_stay_text(tmp_path):
    candidates = {
        "unstable": {"coefficients": [1, 2]},
        "=1+1": {"function": "unstable", "coefficients": [1]},
    }
    rows, text = run(tmp_path, [], candidates=candidates, conditions={}, seeds=1)
    assert [(r["method"], r["mean"], r["stderr"]) for r in rows] == [
        ("unstable", "0.0", ""),
        ("'=1+1", "nan", ""),
    ]
    assert "diverged" in text


def test_a_changed_library_runs_every_cell_again(tmp_path, monkeypatch):
    (source := tmp_path / "toy_library").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    checksum = lambda *packages: source_checksum("toy_library")  # noqa: E731
    monkeypatch.setattr("mcae_jax.commands.experiments.runner.source_checksum", checksum)
    for text, count in ("RATE = 1", 10), ("RATE = 1", 0), ("RATE = 2", 10):
        (source / "__init__.py").write_text(text)
        run(tmp_path / "out", calls := [])
        assert len(calls) == count
