"""A saved model shows where its rows were, and gives none of them back."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mcae_jax import MCAE, geodesic
from mcae_jax.denoiser import fit
from mcae_jax.denoiser.models.autoencoder import FEWEST_ROWS, group_means, support_around
from mcae_jax.denoiser.models.stage import Linear
from mcae_jax.noise.axes import lone_rows
from mcae_jax.storage.checkpoints import read_checkpoint


def cloud(count, dimension=2):
    return np.random.default_rng(0).uniform(-1, 1, (count, dimension))


@pytest.mark.parametrize("count", [25, 45, 300])
def test_each_mean_is_of_many_rows_and_no_row_is_in_two(count):
    """Each row has a coordinate of its own, so a mean shows which rows it is made of."""
    shares = group_means(np.c_[cloud(count), 1e-3 * np.eye(count)])[:, 2:] / 1e-3
    assert shares.max() <= 1.001 / FEWEST_ROWS
    assert np.count_nonzero(shares, axis=0).max() == 1
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)


def test_order_copies_and_outliers_leave_no_trace():
    codes = cloud(200)
    more = np.vstack([codes, np.tile(codes[0], (30, 1)), [[0, -9]], 40 + cloud(9), [[np.nan, 0]]])
    shuffled = np.random.default_rng(1).permutation(more)
    np.testing.assert_array_equal(group_means(shuffled), group_means(codes))


@pytest.mark.parametrize("count", [1, 9, 19])
def test_nothing_is_kept_of_a_few_rows(count):
    assert not group_means(cloud(count)).size


@pytest.mark.parametrize(("count", "nearest"), [(100, 0.5), (1000, 0.55)])
def test_a_path_among_the_means_goes_round_a_hole(count, nearest):
    turns, across = cloud(count).T
    ring = (0.8 + 0.2 * across[:, None]) * np.c_[np.cos(np.pi * turns), np.sin(np.pi * turns)]
    ends = jnp.array([[-0.8, 0], [0.8, 0]])
    path = geodesic(lambda z: z, *ends, support=support_around(group_means(ring)))
    assert np.linalg.norm(path.zs, axis=1).min() > nearest
    assert path.length < 0.8 * np.pi


@pytest.mark.parametrize(("count", "size"), [(40, 3), (40, 100), (300, 10)])
def test_no_saved_array_points_to_an_outlying_row(tmp_path, monkeypatch, count, size):
    monkeypatch.setattr(fit, "STAGES", [Linear])
    random = np.random.default_rng(0)
    true = 2 * np.sin(np.arange(count)[:, None] / [3, 5, 8]) @ random.normal(size=(3, 100))
    true[17] += size * (odd := random.normal(size=100))
    given = random.normal(true)
    model = MCAE(None, random_state=0, verbose=False).fit(given)
    model.save(tmp_path / "model")
    saved = read_checkpoint(tmp_path / "model")
    for name, array in (saved.items["model"] | saved.notes).items():
        if 100 in np.shape(array):
            vectors = np.moveaxis(array, np.shape(array).index(100), -1).reshape(-1, 100)
            vectors = vectors[np.isfinite(vectors).all(axis=1)].astype(float)
            assert not (np.abs(1 - cdist(vectors, [odd], "correlation")) > 0.5).any(), name
    errors = model.denoise(given) - true
    assert errors.std() < 0.5
    assert errors[17].std() < 1.2


@pytest.mark.parametrize(("copies", "shift", "decimals"), [(9, 0, 9), (30, 0, 2), (2, 50, 9)])
def test_a_row_with_copies_is_not_saved_as_marks(tmp_path, monkeypatch, copies, shift, decimals):
    monkeypatch.setattr(fit, "STAGES", [Linear])
    given = np.random.default_rng(0).normal(cloud(300) @ (9 * cloud(12).T)).round(decimals)
    given[:copies] = given[0] + shift
    given[100:110], given[200::9, 3] = -999, 777
    model = MCAE(None, random_state=0, verbose=False).fit(given)
    model.save(tmp_path / "model")
    assert set(read_checkpoint(tmp_path / "model").notes["marks.values"]) == {-999, 777}
    loaded = MCAE.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.denoise(given), model.denoise(given))


@pytest.mark.parametrize(("count", "columns", "rank"), [(40, 100, 3), (12, 500, 11), (500, 30, 30)])
def test_rows_that_are_alike_all_stay_in_the_fit(count, columns, rank):
    random = np.random.default_rng(0)
    true = random.normal(size=(count, rank)) @ random.normal(size=(rank, columns))
    assert not lone_rows(random.normal(true)).any()


def test_a_model_of_format_3_is_saved_again_without_its_rows(tmp_path):
    def stored(name):
        return read_checkpoint(tmp_path / name).items["model"]

    shutil.unpack_archive(Path(__file__).parents[1] / "promises/format-3.zip", tmp_path)
    MCAE.load(tmp_path / "mcae-model").save(tmp_path / "again")
    old, new = stored("mcae-model"), stored("again")
    codes = old.pop("pipeline.stages.manifold.codes")
    means = new.pop("pipeline.stages.manifold.group_means")
    assert new.keys() == old.keys()
    assert len(codes) / 20 < len(means) <= len(codes) / 10
    assert cdist(codes, means).min() > 0
    assert cdist(codes, means).min(axis=1).mean() < 0.05 * codes.std()
