import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from command_line import assert_refused, contents, mcae

import mcae_jax
from mcae_jax.commands.data.splits import sine

QUICK = ["train.epochs=2", "model.hidden=[8]", "compare=false"]


@pytest.mark.slow
def test_the_demo_shows_that_curvature_helps(tmp_path, monkeypatch):
    # In a process of its own, with one device, as users run it.
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    command = [sys.executable, "-m", "mcae_jax", "demo", "--out", tmp_path]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    for name in "sine", "digits":
        scores = json.loads((tmp_path / name / "result.json").read_text())
        assert scores["MCAE"]["denoising_psnr"] > scores["AE"]["denoising_psnr"] + 1
        assert f"{scores['PCA']['denoising_psnr']:.2f} dB" in printed
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert float(re.search(r"fell from 0.5 to ([\d.]+)", printed)[1]) < 0.4
    assert "Denoising helps" in (tmp_path / "cells-clean.html").read_text(encoding="utf-8")

    model, clean = mcae_jax.load_run(tmp_path / "sine"), sine(np.linspace(0, 1, 1000))
    error = np.mean((jax.vmap(model.decode)(jax.vmap(model.encode)(clean)) - clean) ** 2)
    reported = json.loads((tmp_path / "sine/result.json").read_text())["MCAE"]["mse"]
    assert error == pytest.approx(reported, rel=1e-3)


def test_the_same_command_resumes_and_any_other_is_refused(tmp_path):
    data, out = tmp_path / "table.npy", tmp_path / "out"
    np.save(data, np.random.default_rng(0).normal(size=(30, 6)))
    data.chmod(0o600)
    command = ["train", "sine", f"data.source={data}", *QUICK, "--out", out]
    first = mcae(*command)
    assert first.exit_code == 0
    before = contents(out)
    assert out / "result.png" in before
    assert not any(path.stat().st_mode & 0o077 for path in before)
    assert mcae(*command).stdout == first.stdout
    assert_refused(mcae(*command, "curvature.alpha=1"), "curvature.alpha is 0.02 there and 1.0")
    np.save(data, np.random.default_rng(1).normal(size=(30, 6)))
    assert_refused(mcae(*command), "data_checksum")
    assert contents(out) == before


def test_the_config_says_how_many_checkpoints_stay(tmp_path):
    often = "train.report_every=1", "train.checkpoint_every=1", "train.max_steps=2"
    mcae("train", "sine", *QUICK, *often, "train.keep_checkpoints=1", "--out", tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["2"]


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "result.png").write_text("mine")
    assert_refused(mcae("train", "sine", *QUICK, "--out", tmp_path), "not empty")
    assert_refused(mcae("demo", "--out", tmp_path), "not empty")
    assert contents(tmp_path) == {tmp_path / "result.png": b"mine"}


@pytest.mark.parametrize(
    ("array", "overrides", "cause"),
    [
        (None, [], "is missing"),
        (np.ones(30), [], "shape (30,)"),
        (np.full((30, 3), np.nan), [], "NaN"),
        (np.ones((30, 3)), ["model.latent_dim=3"], "curvature is zero"),
        (np.full((30, 3), 200.0), ["model.output=sigmoid"], "sigmoid output cannot"),
        (np.full((30, 3), 200.0), ["model.output=sphere"], "unit length"),
        (np.ones((30, 3)), ["train.patience=1", "data.validation_rows=0"], "validation_rows"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(tmp_path, array, overrides, cause):
    if array is not None:
        np.save(tmp_path / "x.npy", array)
    arguments = [f"data.source={tmp_path / 'x.npy'}", *QUICK, *overrides, "--out", tmp_path / "out"]
    assert_refused(mcae("train", "sine", *arguments), cause)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("method", ["fast", "encoder"])
def test_a_relu_network_is_penalised_too(tmp_path, method):
    overrides = "model.activation=relu", f"curvature.method={method}"
    result = mcae("train", "sine", *QUICK, *overrides, "--out", tmp_path)
    assert "warning" not in result.stderr
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])["curvature"] > 0


def test_a_batch_that_the_devices_cut_is_reported(tmp_path):
    result = mcae("train", "sine", *QUICK, "train.batch_size=7", "--out", tmp_path)
    assert result.stderr.startswith("warning: 4 devices cut the batch of 7 to 4 rows")


def test_a_sphere_output_stays_on_the_sphere(tmp_path):
    assert mcae("train", "s_curve", *QUICK, "--out", tmp_path).exit_code == 0
    points = jax.vmap(mcae_jax.load_run(tmp_path).decode)(np.linspace(-9, 9, 5)[:, None])
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, rtol=1e-5)


def test_divergence_is_an_error_that_names_the_term(tmp_path):
    result = mcae("train", "sine", *QUICK, "train.learning_rate=1e30", "--out", tmp_path)
    assert result.exit_code == 1
    assert "the term 'reconstruction'" in result.stderr.splitlines()[-1]
