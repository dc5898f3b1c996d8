"""Words and declared fill values among a file's numbers."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from typer.testing import CliRunner

from mcae_jax.commands.cli import app
from mcae_jax.files.coordinates import marked_as_lost


def denoise(source, out, *flags):
    arguments = ["denoise", str(source), "-o", str(out), "--max-steps", "20", *flags]
    return CliRunner().invoke(app, arguments)


@pytest.fixture
def pair():
    random = np.random.default_rng(0)
    true = 20 + random.normal(size=(200, 2)) @ random.normal(0, 3, (2, 12))
    return true, true + random.normal(size=true.shape)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_word_that_repeats_stays_among_cleaned_numbers(tmp_path, pair, suffix):
    (true, noisy), source, out = pair, tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    over = noisy > np.quantile(noisy, 0.98)
    cells = pd.DataFrame(noisy.round(3)).add_prefix("well").astype(object).mask(over, "OVER")
    (cells.to_csv if suffix == ".csv" else cells.to_excel)(source, index=False)
    result = denoise(source, out, "--changes", str(tmp_path / "changes.csv"))
    assert result.exit_code == 0
    assert " missing" not in result.output
    assert set(pd.read_csv(tmp_path / "changes.csv").to_numpy()[over]) == {"kept"}
    written = (pd.read_csv if suffix == ".csv" else pd.read_excel)(out).to_numpy()
    assert np.array_equal(written == "OVER", over)
    assert np.std(written[~over].astype(float) - true[~over]) < 0.55
    refused = denoise(source, tmp_path / "other.parquet")
    assert refused.exit_code
    assert "would lose the words" in f"{refused.output}{refused.exception}"


@pytest.mark.parametrize("suffix", [".h5", ".tif"])
def test_a_declared_fill_value_stays_even_if_it_occurs_once(tmp_path, pair, suffix):
    (true, noisy), source, out = pair, tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    given = noisy.astype(np.float32)
    given[7, 3] = fill = round(true[7, 3], 1) + 2.01  # Only the declaration tells it from noise.
    if suffix == ".h5":
        h5py = pytest.importorskip("h5py")
        with h5py.File(source, "w") as file:
            file.create_dataset("v", data=given).attrs["_FillValue"] = np.float32([fill])
    else:
        tifffile.imwrite(source, given, extratags=[(42113, "s", 0, f"{fill:.2f}", True)])
    assert denoise(source, out).exit_code == 0
    if suffix == ".h5":
        with h5py.File(out) as file:
            written = file["v"][()]
    else:
        written = tifffile.imread(out)
    assert np.argwhere(written == given).tolist() == [[7, 3]]
    assert np.std(written - true) < 0.55


@pytest.mark.parametrize(("noise", "decimals"), [(0, 3), (0, 0), (0.05, 3), (1, 0)])
def test_only_a_point_that_jitters_is_lost_at_the_origin(noise, decimals):
    path = 300 + 100 * np.sin(np.arange(400)[:, None] / [20, 31])
    path = (path + np.random.default_rng(0).normal(0, noise, path.shape)).round(decimals)
    path[100:120] = 0
    assert marked_as_lost(path, None, False).sum() == (20 if noise else 0)
