import jax
import numpy as np
import optax
import pytest
from command_line import mcae

import mcae_jax
from mcae_jax.arrays import rows as stream
from mcae_jax.commands.data.splits import load_splits
from mcae_jax.settings import DataSettings
from mcae_jax.training.feeds import Batches, rows_of

ROWS = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)


@pytest.fixture
def streamed(monkeypatch, tmp_path):
    """A small file that counts as large."""
    for module in "sources", "splits":
        monkeypatch.setattr(f"mcae_jax.commands.data.{module}.STREAMED_ABOVE", 100)
    monkeypatch.setattr("mcae_jax.commands.data.splits.MOST_SAMPLED_ROWS", 10)
    np.save(tmp_path / "x.npy", ROWS)
    return tmp_path / "x.npy"


@pytest.mark.parametrize("count", [2, 3, 64, 65, 1000, 4097])
def test_a_computed_order_is_a_permutation(monkeypatch, count):
    monkeypatch.setattr(stream, "MOST_STORED_PLACES", 1)
    order = stream.shuffled(count, np.random.default_rng(count))
    assert sorted(order[:]) == list(range(count))
    np.testing.assert_array_equal(order[np.array([1, 0])], order[:2][::-1])


def test_the_order_of_a_billion_rows_is_well_mixed():
    start = stream.shuffled(10**9, np.random.default_rng(0))[:20_000] / 10**9
    assert abs(np.corrcoef(start[1:], start[:-1])[0, 1]) < 0.03
    np.testing.assert_allclose(np.histogram(start, 10, (0, 1))[0], 2000, rtol=0.1)


def test_a_process_reads_its_own_shards_alone():
    batches, read = Batches(300, 12, 4, jax.random.key(0)), []
    everything = batches.take(rows_of(np.arange(300)), 7, 3)
    own = batches.take(lambda ids, steps: read.append(ids) or ids, 7, 3, [2, 3])
    np.testing.assert_array_equal(own, everything[2:])
    assert sorted(np.ravel(read)) == sorted(everything[2:].ravel())


def test_mapped_files_and_record_sources_train_like_arrays(streamed):
    class Records:
        def __len__(self):
            return len(ROWS)

        def __getitem__(self, number):
            return {"x": ROWS[number]}

    loss = mcae_jax.compose({"fit": (1.0, lambda p, batch, key: ((batch["x"] - p) ** 2).mean())})
    optimizer = optax.sgd(0.5)
    start = mcae_jax.init_state(1.0, optimizer, jax.random.key(0))
    held, mapped, records = (
        mcae_jax.train(loss, start, optimizer, data, steps=9, progress=False).params
        for data in ({"x": ROWS}, {"x": np.load(streamed, mmap_mode="r")}, Records())
    )
    assert held == mapped == records != 1


def test_a_streamed_row_keeps_its_noise_and_is_not_held_out(streamed):
    train, *held_out = load_splits(DataSettings(source=str(streamed), noise=0.01), 0, True)
    rows = train.all_noisy[:]
    assert (len(train.noisy), len(rows)) == (10, 280)
    np.testing.assert_array_equal(train.all_noisy[np.array([9, 4])], rows[[9, 4]])
    every = np.concatenate([rows, *(part.noisy for part in held_out)])
    nearest = np.linalg.norm(every[:, None] - ROWS, axis=2).argmin(axis=1)
    assert sorted(nearest) == list(range(300))
    assert np.std(every - ROWS[nearest]) == pytest.approx(0.01, rel=0.1)


def test_a_streamed_nan_is_named_when_it_is_read(streamed, tmp_path):
    rows = ROWS.copy()
    rows[123, 4] = np.nan
    np.save(streamed, rows)
    quick = "train.epochs=2", "model.hidden=[8]", "compare=false", "curvature.alpha=0"
    result = mcae("train", "sine", f"data.source={streamed}", *quick, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert result.stderr.endswith("NaN at index [123, 4]\n")
