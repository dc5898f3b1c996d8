"""A saved model shows where its rows were, and gives none of them back."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mcae_jax import MCAE, geodesic
from mcae_jax.core.storage.checkpoints import read_checkpoint
from mcae_jax.denoiser.models.manifold.groups import FEWEST_ROWS, group_means, support_around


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
