"""Pictures, repeats and sparse counts."""

import re

import numpy as np
import pandas as pd
import pytest
import tifffile
from command_line import assert_refused, mcae
from PIL import Image
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.signal import lfilter
from sklearn.datasets import load_sample_image

from mcae_jax import MCAE
from mcae_jax.denoiser import fit
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.denoiser.selection import measured_verdict
from mcae_jax.files.patches import Patches

QUICK = {"latent_dim": None, "random_state": 0, "verbose": False}


@pytest.fixture(autouse=True)
def linear_only(monkeypatch):
    monkeypatch.setattr(fit, "STAGES", [Linear])


def blobs(seed=0, shared=True):
    """A picture, and the same with noise that each pixel may share with its neighbours."""
    scene, noise = np.random.default_rng(seed).normal(size=(2, 116, 120))
    true = 120 + 400 * gaussian_filter(scene, 6)
    return true, true + 10 * (2 * uniform_filter(noise, 2) if shared else noise)


def left(result, true, given):
    return np.linalg.norm(result - true) / np.linalg.norm(given - true)


@pytest.mark.parametrize(("shape", "dilation"), [((1, 33, 40), 1), ((2, 32, 37, 3), 3)])
def test_patches_cover_a_picture_and_give_it_back_exactly(shape, dilation, monkeypatch):
    monkeypatch.setattr("mcae_jax.files.patches.MOST_VALUES", 5000)
    pictures, patches = np.random.default_rng(0).random(shape), Patches(shape, dilation)
    np.testing.assert_array_equal(patches.merged(rows := patches.of(pictures)), pictures)
    np.testing.assert_array_equal(rows[0], pictures[0, ::dilation, ::dilation][:6, :6].ravel())


@pytest.mark.parametrize(("shared", "dilation"), [(False, 1), (True, 2)])
def test_a_picture_is_cleaned_and_its_model_takes_other_sizes(shared, dilation, tmp_path):
    true, given = blobs(shared=shared)
    given[5, 5], given[40, 40] = np.nan, 400
    MCAE(**QUICK).fit(given[None]).save(tmp_path)
    model = MCAE.load(tmp_path)
    (result,), (least, most) = model.denoise(given[None]), model.report().share_left
    assert (model.dilation_, result[40, 40]) == (dilation, 400)
    assert abs(result[5, 5] - true[5, 5]) < 10
    assert least < left(result[45:], true[45:], given[45:]) < min(most, 0.45)
    true, given = (picture[:50, :64] for picture in blobs(1, shared))
    assert left(model.denoise(given[None])[0], true, given) < 0.5


@pytest.mark.parametrize("part", [np.s_[100:230, 200:330], np.s_[330:394, 380:444]])
def test_a_clean_photograph_is_left_alone_even_if_it_is_all_foliage(part):
    photo = load_sample_image("china.jpg")[part].mean(axis=2)[None]
    np.testing.assert_array_equal(MCAE(**QUICK).fit(photo).denoise(photo), photo)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_the_command_takes_one_image_for_a_picture(suffix, tmp_path):
    true, given = blobs()
    source, out = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}"
    write = (
        tifffile.imwrite
        if suffix == "tif"
        else lambda p, x: Image.fromarray(x).convert("RGB").save(p)
    )
    write(source, given.round().astype(np.uint8))
    assert "pixels 2 apart" in " ".join(mcae("denoise", source, "-o", out).stdout.split())
    assert Image.open(out).mode == Image.open(source).mode
    assert left(np.asarray(Image.open(out).convert("L")), true, given) < 0.45


def test_an_alpha_channel_is_kept_and_a_pictures_model_refuses_a_table(tmp_path):
    colours = [blobs(seed, shared=False) for seed in range(3)]
    true, given = (np.dstack([*x, np.full((116, 120), 255)]) for x in zip(*colours, strict=True))
    source, out, model = tmp_path / "in.png", tmp_path / "out.png", tmp_path / "model"
    Image.fromarray(given.round().astype(np.uint8)).save(source)
    mcae("denoise", source, "-o", out, "--save-model", model, "--max-steps", 1)
    assert left(result := np.asarray(Image.open(out)), true, given) < 0.5
    assert (result[..., 3] == 255).all()
    np.save(table := tmp_path / "t.npy", pair()[1])
    assert_refused(mcae("denoise", table, "-o", tmp_path / "o.npy", "--model", model), "pictures")


def pair(rows=300):
    """Four columns, whose noise no floor shows."""
    random = np.random.default_rng(0)
    true = random.normal(size=(rows, 2)) @ random.normal(size=(2, 4))
    return true, *random.normal(true, [0.3, 0.5, 0.7, 1], (2, rows, 4))


def test_a_repeat_settles_the_noise_and_the_verdict(tmp_path):
    true, first, second = pair()
    assert not MCAE(**QUICK).fit(first).noise_.any()
    model = MCAE(**QUICK).fit(first, repeat=second)
    np.testing.assert_allclose(model.noise_, [0.3, 0.5, 0.7, 1], rtol=0.1)
    least, most = model.report().share_left
    assert (
        least < left(*(x / model.noise_ for x in (model.denoise(first), true, first))) < most < 0.85
    )

    a, b, out = (tmp_path / f"{name}.csv" for name in ("a", "b", "out"))
    pd.DataFrame(first, columns=[*"pqrs"]).to_csv(a, index=False)
    pd.DataFrame(second, columns=[*"pqrs"]).iloc[:, ::-1].to_csv(b, index=False, sep=";")
    assert "against the repeat" in " ".join(
        mcae("denoise", a, "-o", out, "--repeat", b).stdout.split()
    )
    np.testing.assert_allclose(pd.read_csv(out), model.denoise(first), atol=0.01)
    assert mcae("denoise", a, "-o", b, "--repeat", b, "--force").exit_code == 1
    pd.DataFrame(second[:200], columns=[*"pqrs"]).to_csv(b, index=False)
    assert_refused(mcae("denoise", a, "-o", out, "--repeat", b, "--force"), "(200, 4)")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a, b: b[:, :3], "shape"),
        (lambda a, b: a, "a copy"),
        (lambda a, b: a.round(6) + 1, "a copy"),
        (lambda a, b: b[::-1], "unrelated"),
        (lambda a, b: b * [1, np.nan, 1, 1], "values in every column"),
    ],
)
def test_a_repeat_that_is_none_is_refused(change, cause):
    _, first, second = pair()
    with pytest.raises(ValueError, match=cause):
        MCAE(**QUICK).fit(first, repeat=change(first, second))


def test_a_correction_that_the_repeat_refutes_is_not_made():
    _, first, second = pair()
    model = MCAE(noise=3, **QUICK).fit(first, repeat=second)
    assert model.summary().startswith("Against the repeat, no correction")
    np.testing.assert_array_equal(model.denoise(first), first)


@pytest.mark.parametrize("size", [0, 0.5, 1, 1.3])
def test_the_measured_range_holds_the_true_share_whatever_the_repeats_noise(size):
    true, first, second = pair(3000)
    both = first, true + size * (second - true)
    least, most = measured_verdict(both, [(x + true) / 2 for x in both]).share_left
    assert 0.42 < least <= 0.505
    assert 0.495 <= most < 0.58


def test_glitches_in_the_repeat_are_no_noise():
    _, first, second = pair()
    second[7], second[50, 0] = -999, 100
    model = MCAE(**QUICK).fit(first, repeat=second)
    np.testing.assert_allclose(model.noise_, [0.3, 0.5, 0.7, 1], rtol=0.1)


@pytest.mark.parametrize(
    ("empty", "order", "cause"),
    [
        (([], [50]), range(300), None),
        (([20], [20, 50]), range(300), None),
        (([20], [50]), range(300), "empty rows in different places"),
        (([], []), [1, 0, *range(2, 300)], "its id in another order"),
    ],
)
def test_rows_are_paired_rightly_or_not_at_all(empty, order, cause, tmp_path):
    a, b, out = (tmp_path / f"{name}.csv" for name in ("a", "b", "out"))
    for path, rows, lost in zip((a, b), pair()[1:], empty, strict=True):
        rows[lost] = np.nan
        table = pd.DataFrame(rows, columns=[*"pqrs"]).rename("s{}".format).rename_axis("id")
        (table.iloc[order] if path == b else table).to_csv(path)
    result = mcae("denoise", a, "-o", out, "--repeat", b)
    if cause:
        assert_refused(result, cause)
    else:
        least = re.search(r"from ([\d.]+) to", " ".join(result.stdout.split()))[1]
        assert float(least) == pytest.approx(0.3, rel=0.1)


def test_sparse_counts_train_no_network_and_are_checked_on_their_other_half(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("mcae_jax.denoiser.models.training.Trainer.train", None)
    random = np.random.default_rng(0)
    rates = 0.3 * np.exp(random.normal(size=(600, 2)) @ random.normal(0, 0.5, (2, 40)))
    model = MCAE(**QUICK).fit(counts := random.poisson(rates))
    assert "half of the counts" in " ".join(model.summary().split())
    assert left(model.denoise(counts), rates, counts) < 0.7


def track(frames=600):
    """Four points in a video, each with a level of noise of its own."""
    random = np.random.default_rng(0)
    waves = np.sin(np.arange(frames)[:, None] * np.geomspace(0.02, 0.2, 6) + range(6))
    true = 300 + (waves @ random.normal(0, 20, (6, 8))).reshape(frames, 4, 2)
    return true, random.normal(size=true.shape) * np.geomspace(0.5, 4, 4)[:, None]


def test_correlated_bursts_are_found_in_every_point_and_promise_little():
    true, white = track()
    bursts = np.exp(2.5 * gaussian_filter(np.random.default_rng(1).normal(size=(600, 4)), (2, 0)))
    given = true + lfilter([1], [1, -0.4], white * bursts[..., None], axis=0)
    model = MCAE(temporal=True, **QUICK).fit(given)
    least, most = model.report().share_left
    assert model.noise_.all()
    assert least < left(model.denoise(given), true, given) < min(most, 0.75)


def test_a_point_that_stays_away_is_an_error_and_a_filling_stays_in_range():
    true, noise = track()
    given = true + noise
    given[100:120, 0] += 450
    given[300:380, 1] -= 450
    given[560:, 2] = np.nan
    model = MCAE(temporal=True, **QUICK).fit(given)
    result, jumps = model.denoise(given), model.jumps(given)
    assert jumps[100:120, 0].all() & jumps[300:380, 1].all() & (jumps.sum() < 210)
    assert np.abs(result - true)[:560].max() < 40
    assert (np.ptp(result[:, 2], axis=0) <= np.ptp(given[:560, 2], axis=0) + 1).all()


@pytest.mark.parametrize("lost", [10, 200])
def test_the_good_frames_between_two_errors_are_kept(lost):
    true, noise = track()
    given, likelihoods = true + noise, np.full((600, 4), 0.99)
    for end in slice(lost), slice(-lost, None):
        given[end, 0] += 300
        likelihoods[end, 0] = 0.02
    model = MCAE(temporal=True, **QUICK).fit(given)
    result = model.denoise(given, likelihoods=likelihoods if lost > 10 else None)
    assert np.abs(result - true)[lost + 5 : -lost - 5, 0].max() < 10


def test_a_scene_that_moves_and_comes_back_is_no_error():
    true, noise = track()
    true[200:300] += 150
    result = MCAE(temporal=True, **QUICK).fit(true + noise).denoise(true + noise)
    assert left(result, true, true + noise) < 1


def test_a_trackers_likelihoods_weigh_its_points(tmp_path):
    true, noise = track()
    doubts = np.where(np.random.default_rng(1).random((600, 4, 1)) < 0.1, 0.2, 0.001)
    given = true + noise * (doubts / 0.001) ** 0.25
    parts = ["net"], ["nose", "ear", "paw", "tail"], ["x", "y", "likelihood"]
    columns = pd.MultiIndex.from_product(parts, names=["scorer", "bodyparts", "coords"])
    table = pd.DataFrame(np.dstack([given, 1 - doubts]).reshape(600, -1), columns=columns)
    table.to_csv(tmp_path / "in.csv")
    assert (
        "likelihoods weigh" in mcae("denoise", tmp_path / "in.csv", "-o", tmp_path / "o.csv").stdout
    )
    out = (
        pd.read_csv(tmp_path / "o.csv", header=[0, 1, 2], index_col=0).to_numpy().reshape(600, 4, 3)
    )
    model = MCAE(temporal=True, **QUICK).fit(given)
    np.testing.assert_allclose(
        out[..., :2], model.denoise(given, likelihoods=1 - doubts[..., 0]), atol=0.05
    )
    assert left(out[..., :2], true, given) < 0.9 * left(model.denoise(given), true, given)
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.denoise(given, likelihoods=100 * doubts[..., 0])


def test_a_few_peaks_beside_a_frame_number_are_a_recording(tmp_path):
    frames, levels = np.arange(240), np.geomspace(1, 0.4, 16)
    true = np.exp(-(((frames[:, None] - 120) / 20) ** 2)) * 60 / 2.0 ** np.arange(16)
    given = np.random.default_rng(0).normal(true, levels)
    pd.DataFrame(given).add_prefix("q").rename_axis("frame").to_csv(tmp_path / "in.csv")
    assert (
        "in time order, by" in mcae("denoise", tmp_path / "in.csv", "-o", tmp_path / "o.csv").stdout
    )
    assert left(pd.read_csv(tmp_path / "o.csv", index_col=0), true, given) < 0.4
