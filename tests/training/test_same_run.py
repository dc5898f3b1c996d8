"""A folder resumes only the run that it holds."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from command_line import contents

import mcae_jax
from mcae_jax import init_state, restore_state
from mcae_jax.storage import checkpoints
from mcae_jax.training import resuming as identities
from mcae_jax.training.feeds import indexable
from mcae_jax.training.resuming import Probe, row_identity

SGD, KEY = optax.sgd(0.1), jax.random.key(0)
ROWS = np.random.default_rng(0).normal(size=(5000, 2)).astype(np.float32)
START = init_state(jnp.array([1.0, -2.0]), SGD, KEY)


def penalised(weight=0.01):
    def loss(w, rows, key):
        noisy = rows + 0.1 * jax.random.normal(key, rows.shape)
        return jax.lax.pmean(jnp.mean((noisy - w) ** 2), "devices") + weight * w @ w, {}

    return loss


def train(folder, steps, loss=None, state=START, optimizer=SGD, data=ROWS, **options):
    options = {"batch_size": 8, "progress": False, "report_every": 2} | options
    loss = loss or penalised()
    return mcae_jax.train(loss, state, optimizer, data, steps=steps, folder=folder, **options)


def batches(rows=ROWS, first=0):
    return (rows[8 * number : 8 * number + 8] for number in itertools.count(first))


def with_one_change(row):
    rows = ROWS.copy()
    rows[row, 1] += 0.1
    return rows


def test_other_rows_another_loss_or_another_rate_are_refused_and_need_a_new_folder(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    saved = train(old, 4)
    before = contents(old)
    for cause, change in {
        "data set": {"data": with_one_change(4321)},
        "loss": {"loss": penalised(0.011)},
        "optimizer": {"optimizer": optax.sgd(0.11)},
    }.items():
        with pytest.raises(ValueError, match=f"another {cause};.* restore_state"):
            train(old, 8, **change)
    assert contents(old) == before
    gone_on = train(new, 5, lambda w, rows, key: (w.sum(), {}), restore_state(old, START))
    np.testing.assert_allclose(gone_on.params, saved.params - 0.1)


def test_a_run_resumes_on_other_devices_with_other_rounding_and_a_longer_schedule(tmp_path):
    def run(steps, factor, devices):
        def loss(*arguments):
            return factor * penalised()(*arguments)[0], {}

        sgd = optax.sgd(optax.cosine_decay_schedule(0.1, steps))
        return train(
            tmp_path, steps, loss, init_state(START.params, sgd, KEY), sgd, devices=devices
        )

    run(4, 1, jax.devices())
    assert run(8, 1 + 2e-6, jax.devices()[-1:]).step == 8


@pytest.mark.usefixtures("four_devices")
def test_a_loss_for_one_size_of_batch_resumes_on_other_devices(tmp_path):
    for count in 2, 4:

        def loss(w, rows, key, share=8 // count):
            return (rows.reshape(share, 2) @ w).mean(), {}

        assert train(tmp_path, count, loss, devices=jax.devices()[:count]).step == count


@pytest.mark.parametrize(
    ("saved", "given", "changed"),
    [
        (lambda w, step: (w[0] - 1) ** 2, lambda w, step: (w[0] - 1 + 1e-7) ** 2, []),
        (lambda w, step: w @ w, lambda w, step: (1.003 * w @ w).astype(jnp.bfloat16), []),
        (lambda w, step: w @ w, lambda w, step: w @ w + (step % 4 == 0), ["loss"]),
        (lambda w, step: w @ w, lambda w, step: w @ w + 0.1 * step, ["loss"]),
        (lambda w, step: w @ w, lambda w, step: jnp.nan * w @ w, ["loss"]),
        (lambda w, step: jnp.nan * w @ w, lambda w, step: jnp.nan * w @ w, []),
    ],
    ids=["at its minimum", "bfloat16", "lazy", "warmed up", "NaN now", "NaN in both"],
)
def test_rounding_is_told_from_another_loss(saved, given, changed):
    def probe(term):
        return Probe(lambda w, rows, key, *, step: (term(w, step), {}), SGD, jax.devices()[0])

    state = START._replace(step=jnp.int32(7))
    assert probe(given).changed(state, ROWS, probe(saved).values(state, ROWS)) == changed


def test_an_iterator_must_yield_what_the_run_trained_on(tmp_path):
    train(tmp_path, 3, data=batches())
    restored = restore_state(tmp_path, START)
    with pytest.raises(ValueError, match="another loss"):
        train(tmp_path, 6, penalised(0.02), restored, data=batches(first=3))
    train(tmp_path, 6, state=restored, data=batches(first=3))
    swapped = np.concatenate([ROWS[8:16], ROWS[:8], ROWS[16:]])
    for steps, rows in (9, with_one_change(11)), (6, with_one_change(37)), (9, swapped):
        with pytest.raises(ValueError, match="iterator's batches before step 6 are not those"):
            train(tmp_path, steps, data=batches(rows))
    assert train(tmp_path, 9, data=batches(np.nextafter(ROWS, np.float32(9)))).step == 9


@pytest.mark.filterwarnings("ignore:nothing is left")
def test_a_program_with_an_iterator_for_each_epoch_resumes(tmp_path):
    for epochs in 2, 3:
        state = START
        for epoch in range(epochs):
            data = itertools.islice(batches(first=epoch), 2)
            state = train(tmp_path, 2 * epoch + 2, state=state, data=data)
    assert state.step == 6


def test_a_finished_or_stopped_run_says_that_nothing_is_left(tmp_path):
    options = {"validate": lambda w: 1.0, "patience": 1}
    stopped = train(tmp_path, 100, **options)
    for steps, why in (200, "stopped early at step 4"), (3, "is at step 4 of 3"):
        with pytest.warns(RuntimeWarning, match=f"nothing is left to train: .* {why}") as caught:
            again = train(tmp_path, steps, **options)
        assert caught[0].filename == __file__
        np.testing.assert_array_equal(again.params, stopped.params)


def test_a_run_of_format_3_resumes_on_what_it_noted(tmp_path):
    spaced = [5000, checkpoints.fingerprint(ROWS[::50])]
    notes = {"setup": {"key": [0, 0], "data set": spaced, "batch size": 8}}
    checkpoints.write_checkpoint(tmp_path, 2, {"state": START._replace(step=jnp.int32(2))}, notes)
    with pytest.raises(ValueError, match="another data set"):
        train(tmp_path, 4, data=with_one_change(50))
    assert train(tmp_path, 4).step == 4


def test_rows_on_disk_are_read_whole_only_if_that_is_cheap(tmp_path, monkeypatch):
    class Records:
        reads = 0

        def __len__(self):
            return 10**9

        def __getitem__(self, number):
            Records.reads += 1
            return np.float32(number)

    row_identity(Records(), None)
    assert Records.reads < 2500
    np.save(tmp_path / "x.npy", ROWS)
    mapped = indexable(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert row_identity(mapped, None) == row_identity(ROWS, None)
    monkeypatch.setattr(identities, "MOST_BYTES_FROM_DISK", ROWS.nbytes // 2)
    assert row_identity(mapped, None) == row_identity(ROWS, None) | {"data set, whole": None}
    assert row_identity(ROWS, None) != row_identity(with_one_change(4321), None)
