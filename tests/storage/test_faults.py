import itertools
import resource
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import typer
from command_line import contents

import mcae_jax
from mcae_jax.commands.app import one_line_errors
from mcae_jax.storage.atomic import replacing
from mcae_jax.storage.checkpoints import read_checkpoint, saved_steps, write_model
from mcae_jax.storage.run_folder import claim_folder, describing
from mcae_jax.training.devices import ReusableLoss
from mcae_jax.training.record import read_history
from mcae_jax.training.settings import TrainSettings

ADAM = optax.adam(0.05)
ROWS = np.random.default_rng(0).normal(size=(23, 5000))


def noisy_distance(_):
    def loss(params, rows, key):
        return jnp.mean((rows + jax.random.normal(key, rows.shape) - params) ** 2), {}

    return loss


def train(folder, steps=40, at_third_report=lambda: None):
    reports = itertools.count(1)

    def validate(params):
        if next(reports) == 3:
            at_third_report()
        return 0.0

    start = mcae_jax.init_state(jnp.ones(5000), ADAM, jax.random.key(0))
    run = partial(
        mcae_jax.train, ReusableLoss(noisy_distance, None), start, ADAM, ROWS, batch_size=4
    )
    options = {"report_every": 5, "checkpoint_every": 10, "progress": False}
    return run(steps=steps, folder=folder, validate=validate, **options)


@pytest.fixture(scope="module")
def assert_ends_as_unbroken(tmp_path_factory):
    whole = tmp_path_factory.mktemp("unbroken")
    unbroken = train(whole)

    def check(folder):
        chex.assert_trees_all_equal(train(folder), unbroken)
        assert (folder / "metrics.jsonl").read_text() == (whole / "metrics.jsonl").read_text()

    return check


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_a_signal_saves_before_it_takes_effect(tmp_path, assert_ends_as_unbroken, number, ending):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    with pytest.raises(ending):
        train(tmp_path, at_third_report=lambda: signal.raise_signal(number))
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler
    assert saved_steps(tmp_path) == [10, 15]
    assert_ends_as_unbroken(tmp_path)


def flip_bits(checkpoint):
    largest = max(contents(checkpoint), key=lambda path: path.stat().st_size)
    data = bytearray(largest.read_bytes())
    for eighth in range(1, 8):  # One bit alone can fall in a part of the file that is never read.
        data[len(data) * eighth // 8] ^= 1
    largest.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        flip_bits,
        lambda checkpoint: shutil.rmtree(checkpoint / "state"),
        lambda checkpoint: [path.write_bytes(b"") for path in contents(checkpoint)],
    ],
    ids=["bits", "a folder", "emptied"],
)
def test_a_damaged_checkpoint_gives_way_and_is_kept(tmp_path, assert_ends_as_unbroken, damage):
    train(tmp_path, steps=20)
    damage(tmp_path / "checkpoints/20")
    with pytest.warns(RuntimeWarning, match="step 20 .* is damaged; using step 10"):
        assert_ends_as_unbroken(tmp_path)
    assert len(list(tmp_path.glob("damaged-*/20"))) == 1


def test_a_run_with_only_damaged_checkpoints_is_not_started_afresh(tmp_path):
    train(tmp_path, steps=10)
    flip_bits(tmp_path / "checkpoints/10")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"every checkpoint .* is damaged"):
        train(tmp_path)
    assert contents(tmp_path) == before


def test_a_disk_that_takes_no_more_harms_nothing_saved(tmp_path, assert_ends_as_unbroken):
    train(tmp_path, steps=20)
    before, usual = contents(tmp_path / "checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]))
    try:
        with pytest.raises(OSError, match="step 30 could not be saved"):
            train(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert contents(tmp_path / "checkpoints") == before
    assert_ends_as_unbroken(tmp_path)


@pytest.mark.filterwarnings("ignore:nothing is left")
def test_a_second_run_in_the_folder_is_refused(tmp_path, assert_ends_as_unbroken):
    second = []
    with ThreadPoolExecutor(1) as pool:
        train(tmp_path, 40, lambda: second.append(pool.submit(train, tmp_path).exception()))
    assert "another run is using" in str(second[0])
    assert_ends_as_unbroken(tmp_path)


def test_saving_into_a_live_run_is_refused(tmp_path):
    state, refusals = mcae_jax.init_state(1.0, ADAM, jax.random.key(0)), []
    with ThreadPoolExecutor(1) as pool:
        save = partial(pool.submit, mcae_jax.save_state, tmp_path, state)
        train(tmp_path, 20, lambda: refusals.append(save().exception()))
    assert "another run is using" in str(refusals[0])


def test_damaged_metrics_do_not_stop_a_run(tmp_path):
    train(tmp_path, steps=10)
    with (tmp_path / "metrics.jsonl").open("r+b") as file:
        file.write(b"\0\xff" * 10)
    with pytest.warns(RuntimeWarning, match="1 damaged line"):
        train(tmp_path, steps=20)
    assert [row["step"] for row in read_history(tmp_path)] == [10, 15, 20]


def test_a_damaged_model_is_written_again(tmp_path):
    write_model(tmp_path, {"rows": {"x": ROWS}}, {})
    flip_bits(tmp_path / "checkpoints/0")
    write_model(tmp_path, {"rows": {"x": ROWS}}, {})
    np.testing.assert_array_equal(read_checkpoint(tmp_path).items["rows"]["x"], np.float32(ROWS))


def test_a_run_keeps_its_folder_once_it_has_saved_something(tmp_path):
    for epochs in 1, 2:
        claim_folder(tmp_path, "run", TrainSettings(epochs=epochs))
    with describing(tmp_path, "run") as description:
        assert description["config"]["epochs"] == 2
    train(tmp_path, steps=5)
    with pytest.raises(ValueError, match="epochs is 2 there"):
        claim_folder(tmp_path, "run", TrainSettings(epochs=3))


def test_two_writers_of_a_file_do_not_mix(tmp_path):
    path = tmp_path / "out"
    with replacing(path) as slow:
        slow.write_text("slow")
        with replacing(path) as quick:
            quick.write_text("quick")
    assert contents(tmp_path) == {path: b"slow"}


def test_a_device_out_of_memory_is_one_line(capsys):
    with pytest.raises(typer.Exit), one_line_errors():
        jnp.zeros((2**25, 2**25)).block_until_ready()
    assert "out of memory" in capsys.readouterr().err
