"""No output is more readable than its input."""

import os
import struct

import numpy as np
import pandas as pd
import pytest
from command_line import inae, mcae

from mcae_jax.denoiser import fit
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.files.privacy import private_as

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize(
    ("modes", "expected"),
    [
        ([0o600], 0o600),
        ([0o440], 0o640),
        ([0o444], 0o644),
        ([0o604], 0o600),
        ([0o666, 0o640], 0o640),
    ],
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_even_a_draft_is_as_private_as_the_most_private_input(modes, expected, as_folder, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for number, given in enumerate(modes):
        (folder / str(number)).touch()
        (folder / str(number)).chmod(given)
    with private_as([folder] if as_folder else list(folder.iterdir()), [tmp_path / "out"]):
        (tmp_path / "draft").touch()
    assert mode(tmp_path / "draft") == expected


def test_a_private_output_stays_private_when_it_is_replaced(tmp_path):
    (source := tmp_path / "in").touch()
    (out := tmp_path / "out").touch(0o600)
    with private_as([source], [out]):
        out.unlink()
        out.touch()
    assert mode(out) == 0o600


def test_another_group_may_not_read_what_the_inputs_group_may(tmp_path, monkeypatch):
    (source := tmp_path / "in").touch(0o640)
    monkeypatch.setattr("mcae_jax.files.privacy._group_of_new", lambda _: -2)
    with private_as([source], [out := tmp_path / "out"]):
        out.touch()
    assert mode(out) == 0o600


def test_a_folders_default_access_list_does_not_open_the_output(tmp_path):
    (source := tmp_path / "in").touch(0o600)
    entries = (struct.pack("<HHi", who, 0o7, -1) for who in (0x01, 0x04, 0x20))
    try:
        os.setxattr(tmp_path, "system.posix_acl_default", struct.pack("<I", 2) + b"".join(entries))
    except (OSError, AttributeError):
        pytest.skip("this file system has no access lists")
    with private_as([source], [out := tmp_path / "out"]):
        out.touch()
    assert mode(out) == 0o600


def test_all_that_a_command_writes_from_a_private_file_is_private(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "STAGES", [Linear])
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    values = random.normal(random.normal(size=(40, 1)) * np.ones(6), 0.1)
    pd.DataFrame(values).add_prefix("c").to_csv("in.csv", index=False)
    (tmp_path / "in.csv").chmod(0o600)
    result = mcae("denoise", "in.csv", "-o", "in.csv", "--force", "--save-model", "model")
    assert result.exit_code == 0, result.output
    assert {mode(path) & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_an_inae_experiment_on_private_rows_is_private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).random((60, 4))
    np.savez("in.npz", train=rows, train_labels=np.arange(60) % 2)
    (tmp_path / "in.npz").chmod(0o600)
    (tmp_path / "plan.yaml").write_text(
        "title: Private\nseeds: 1\ncandidates: {pixels: {}}\n"
        "data: {source: in.npz, train_rows: 30, validation_rows: 10, test_rows: 10}"
    )
    result = inae("experiment", "plan.yaml", "--out", "out")
    assert result.exit_code == 0, result.output
    assert {mode(path) & 0o077 for path in (tmp_path / "out").rglob("*")} == {0}
