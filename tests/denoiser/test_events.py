"""Real events, steps and records stay, and the messages say what was done."""

import numpy as np
import pandas as pd
import pytest
from command_line import mcae
from round_trip_tables import write_sheet
from scipy import sparse

from inae_jax import InAE, knn_graph
from mcae_jax import MCAE
from mcae_jax.denoiser import fit
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.denoiser.points import tracked_columns
from mcae_jax.denoiser.records import record_columns
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.temporal.jumps import lasting_steps
from mcae_jax.denoiser.upgrades import upgraded

QUICK = {"random_state": 0, "verbose": False}
SUBJECTS = [f"subject_{letter}" for letter in "abcdefghijkl"]


@pytest.fixture(scope="module", autouse=True)
def linear_only():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "STAGES", [Linear])
        yield


def denoised(table, folder, *options):
    """What the command writes, what it says, and its page."""
    table.to_csv(folder / "in.csv", index=False)
    result = mcae("denoise", folder / "in.csv", "-o", folder / "out.csv", "--force", *options)
    assert result.exit_code == 0, result.stderr
    said = " ".join(result.stdout.split())
    return pd.read_csv(folder / "out.csv"), said, (folder / "out.html").read_text()


def waves(count, columns):
    return 10 * np.sin(np.arange(count)[:, None] / np.linspace(20, 50, columns) + range(columns))


def noisy(true, level=1):
    return true + np.random.default_rng(0).normal(0, level, true.shape)


def marks():
    random = np.random.default_rng(0)
    ability = random.normal(60, 10, (300, 1))
    return pd.DataFrame(noisy(ability + np.zeros(12), 5).round().astype(int), columns=SUBJECTS)


def test_spikes_stay_and_are_listed_while_a_position_has_its_jump_replaced(tmp_path):
    names = ["nerve_uV", "acc_x", "acc_y", "nose_x", "nose_y"]
    table = pd.DataFrame(noisy(true := waves(600, 5)).round(2), columns=names)
    table.insert(0, "time", np.arange(600) / 100)
    for row, name in (100, "nerve_uV"), (200, "acc_x"), (300, "nose_x"):
        table.loc[row, name] += 80
    out, said, page = denoised(table := table.round(2), tmp_path, "--save-model", tmp_path / "m")
    assert (out.nerve_uV[100], out.acc_x[200]) == (table.nerve_uV[100], table.acc_x[200])
    assert abs(out.nose_x[300] - true[300, 3]) < 2
    assert "3 cell(s) look like jumps" in said
    assert "--replace-jumps" in said
    assert "2 cell(s) are replaced" in said
    assert f"<td>{table.nerve_uV[100]:.5g}</td>" in page.split("Jumps that were kept")[1]
    model = MCAE.load(tmp_path / "m")
    np.testing.assert_allclose(model.denoise(table[names]), out[names], atol=0.02)
    assert np.abs(model.denoise(table[names], keep_jumps=False) - true).max(axis=None) < 2


def test_bursts_in_counts_stay():
    random = np.random.default_rng(0)
    rates = np.exp(random.normal(size=(400, 2)) @ random.normal(0, 0.4, (2, 40)))
    bursts = np.arange(0, 400, 20), np.arange(20)
    rates[bursts] += 60
    given = pd.DataFrame(random.poisson(rates), columns=[f"gene{i}" for i in range(40)])
    result = MCAE(**QUICK).fit(given).denoise(given).to_numpy()
    np.testing.assert_array_equal(result[bursts], given.to_numpy()[bursts])
    assert np.linalg.norm(result - rates) < 0.7 * np.linalg.norm(given - rates)


def test_frequent_events_are_not_removed_as_heavy_tails():
    random = np.random.default_rng(0)
    given = random.normal(size=(600, 3)) @ random.normal(0, 3, (3, 40))
    given += random.standard_t(4, given.shape)
    events = random.random(given.shape) < 0.003
    given[events] += 12
    model = MCAE(**QUICK).fit(given)
    assert model.noise_kind_ == "heavy_tailed"
    assert np.mean((model.denoise(given) == given)[events]) > 0.95


def test_a_quaternion_that_changes_its_sign_keeps_its_rotation():
    true = waves(600, 4) + np.array([30, 0, 0, 0])
    true /= np.linalg.norm(true, axis=1, keepdims=True)
    true[150:400] *= -1
    true[500:502] *= -1
    given = pd.DataFrame(noisy(true, 0.003), columns=[f"Quat_{axis}" for axis in "WXYZ"])
    errors = MCAE(temporal=True, **QUICK).fit(given).denoise(given) - true
    assert np.abs(errors).max(axis=None) < 4 * 0.003
    assert np.linalg.norm(errors) < 0.7 * np.linalg.norm(given - true)


@pytest.mark.parametrize("height", [6, -12, 300])
def test_a_step_is_set_aside_and_a_jump_is_not(height):
    values = noisy(waves(400, 2))
    values[200:, 0] += height
    values[200:203, 1] += height
    steps = lasting_steps(values, np.arange(400), np.zeros(2, bool))
    assert np.argwhere(np.diff(steps, axis=0)).tolist() == [[199, 0]]
    assert abs(steps[-1, 0] - height) < 3


def test_the_foot_of_a_peak_is_seldom_taken_for_a_step():
    peaks = 50 * np.exp(-((np.arange(120)[:, None] - np.linspace(40, 80, 300)) ** 2) / 150)
    assert lasting_steps(noisy(peaks), np.arange(120), np.zeros(300, bool)).any(axis=0).sum() < 6


@pytest.mark.parametrize(
    ("pattern", "tracked"),
    [
        ("{} {}", True),
        ("Left{}Position{}", True),
        ("{}_FreeAcc_{}", False),
        ("{} gyro {}", False),
        ("{} {} (m/s^2)", False),
        ("{} Force {}", False),
        ("{}_sensor1_{}", False),
    ],
)
def test_only_positions_are_tracked(pattern, tracked):
    names = [pattern.format(joint, axis) for joint in ("Hip", "Knee") for axis in "XYZ"]
    for points in None, np.arange(6).reshape(2, 3):
        assert tracked_columns((6,), names, points).tolist() == [tracked] * 6


@pytest.mark.parametrize(
    ("pattern", "axes", "tracked"),
    [
        ("{}", "xyz", False),
        ("{}-axis", "XY", False),
        ("wrist_{}", "xyz", False),
        ("nose_{}", "xy", True),
        ("POSITION_{}", "XYZ", True),
        ("{} (µm)", "xyz", True),
    ],
)
def test_a_lone_point_needs_a_sign_of_being_a_position(pattern, axes, tracked):
    names, point = [pattern.format(axis) for axis in axes], np.arange(len(axes))[None]
    assert tracked_columns((len(axes),), names, point).tolist() == [tracked] * len(axes)


def test_a_formula_and_a_merged_cell_are_not_counted_as_cleaned(tmp_path):
    rows = [list(row) for row in noisy(waves(200, 3)).round(2)]
    rows[50][0], rows[90][2] = f"<c><f>1+1</f><v>{rows[50][0]}</v></c>", "<c/>"
    merged = '<mergeCells><mergeCell ref="B92:C92"/></mergeCells>'
    path, changes = write_sheet(tmp_path / "in.xlsx", [[*"abc"], *rows], merged), tmp_path / "c.csv"
    result = mcae("denoise", path, "-o", tmp_path / "out.xlsx", "--temporal", "--changes", changes)
    done = pd.read_csv(changes)
    assert (done.a[49], done.a[50], done.c[90]) == ("smoothed", "kept", "kept")
    assert "filled" not in result.stdout


def test_arrays_are_positions_by_their_shape():
    assert tracked_columns((22, 3), None, None).all()
    assert not tracked_columns((66,), None, None).any()
    assert not tracked_columns((8, 8, 3), None, np.arange(192).reshape(-1, 3)).any()


def test_marks_stay_until_they_are_said_to_be_noisy(tmp_path):
    _, said, _ = denoised(table := marks(), tmp_path)
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "in.csv").read_bytes()
    assert "Left unchanged" in said
    assert "--noise-kind gaussian" in said
    assert np.mean(MCAE(noise_kind="gaussian", **QUICK).fit(table).denoise(table) != table) > 0.9


def test_half_marks_stay():
    assert (MCAE(**QUICK).fit(table := marks() / 2).denoise(table) == table).all(axis=None)


def test_tallies_stay_beside_measurements_and_the_headline_counts_them():
    random = np.random.default_rng(0)
    level = random.uniform(30, 90, (300, 1))
    table = pd.DataFrame(random.poisson(level, (300, 12)), columns=SUBJECTS)
    assert (MCAE(**QUICK).fit(table).denoise(table) == table).all(axis=None)
    table[SUBJECTS[:4]] += random.uniform(-0.5, 0.5, (300, 4))
    table.loc[7, SUBJECTS[-1]] = np.nan
    result = (model := MCAE(**QUICK).fit(table)).denoise(table)
    assert (result == table).sum().tolist() == [0] * 4 + [300] * 7 + [299]
    assert result.iloc[7, -1] % 1 == 0
    assert "8 of 12 columns are untouched, apart from" in " ".join(model.summary().split())


def test_an_earlier_model_of_marks_leaves_them_alone():
    tree = {
        "account": {"verdict": "linear"},
        "shape": (3,),
        "dilation": 0,
        "pipeline": {"unlearnt": 0, "stages": {"manifold": {"projector": {"iterations": 0}}}},
        "columns": {
            "centre": [61, 59.5, 1],
            "varying": [0, 1, 2],
            "discrete": [False, False, True],
        },
        "noise": {"kind": {"key": "gaussian"}},
    }
    assert upgraded(tree, 2, Settings(), SUBJECTS[:3])["account"]["records"] == [0, 1]
    assert "records" not in upgraded(tree, 2, Settings(noise=5), SUBJECTS[:3])["account"]


@pytest.mark.parametrize(
    ("pattern", "count", "counted", "kept"),
    [
        ("q{}", 40, False, True),
        ("{}", 12, True, True),
        ("Question {}", 120, False, True),
        ("votes_{}", 40, True, True),
        ("gene{}", 30, True, False),
        ("pixel_{}", 64, False, False),
        ("4{}0 nm", 12, False, False),
        ("4{}0.5", 12, False, False),
        ("201{}", 10, True, True),
    ],
)
def test_images_spectra_and_wide_counts_are_no_records(pattern, count, counted, kept):
    whole, names = np.ones(count, bool), [pattern.format(number) for number in range(count)]
    assert record_columns(whole, names, counted).tolist() == [kept] * count


def test_a_recording_that_does_not_change_is_not_said_to_be_cleaned(tmp_path):
    walks = np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=0).round(3)
    out, said, page = denoised(table := pd.DataFrame(walks).add_prefix("w"), tmp_path, "--temporal")
    assert out.equals(table)
    assert "Cleaned in time" not in said + page


@pytest.mark.filterwarnings("ignore:these rows are too few")
def test_one_row_with_fine_detail_is_left_alone_since_it_cannot_show_its_noise():
    random = np.random.default_rng(0)
    true = random.normal(size=(640, 40)) * 8 / np.arange(1, 41) ** 1.5
    true = true @ np.linalg.qr(random.normal(size=(40, 40)))[0]
    model = MCAE(noise=0.3, **QUICK).fit(noisy(true[:600], 0.3))
    detailed = 4 * true[600:605]
    for row in detailed[:, None]:
        np.testing.assert_array_equal(model.denoise(row), row)
    given = noisy(true[600:], 0.3)
    assert np.linalg.norm(model.denoise(given) - true[600:]) < 0.7 * 0.3 * 40


def test_sparse_input_works_or_gets_advice_that_does():
    rows = np.random.default_rng(0).normal(size=(30, 4))
    table = pd.DataFrame(rows).astype(pd.SparseDtype(float, 0))
    np.testing.assert_array_equal(MCAE(**QUICK)._rows(table, reset=True)[0], rows)
    np.testing.assert_array_equal(InAE()._rows(table), rows)
    with pytest.raises(ValueError, match=r"pass x\.toarray\(\)"):
        knn_graph(sparse.csr_matrix(rows))


@pytest.mark.parametrize(
    ("names", "tracked"),
    [
        ("hip_x hip_y knee_x knee_y", [0, 1, 2, 3]),
        ("pos_x pos_y pos_z time", [0, 1, 2]),
        ("acc_x acc_y acc_z time", []),
        ("x y z time", []),
    ],
)
def test_an_earlier_model_tracks_the_columns_that_its_release_did(names, tracked):
    """Formats 1 to 3 did not save them. If a rule for names changes, keep the old one for these."""
    points = [[0, 1], [2, 3]] if "hip" in names else [[0, 1, 2]]
    tree = {
        "account": {},
        "shape": (4,),
        "dilation": 0,
        "pipeline": {"stages": {"manifold": {"codes": []}}},
        "columns": {"varying": range(4)},
        "motion": {"columns": range(4), "points": points},
    }
    assert (
        np.flatnonzero(upgraded(tree, 3, Settings(), names.split())["tracked"]).tolist() == tracked
    )
