"""Two processes with two devices each, against this one with four."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import chex
import filelock
import numpy as np
import pytest
from command_line import assert_refused, inae, mcae

from inae_jax import InAE
from mcae_jax.commands.app import one_line_errors
from mcae_jax.commands.cluster import joined
from mcae_jax.storage.checkpoints import read_checkpoint, saved_steps
from mcae_jax.training.record import read_history

PATIENCE = 180  # Only against a hang.


@contextmanager
def two_processes(package, arguments, heartbeat, second_only=()):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", package, *map(str, arguments), f"--heartbeat={heartbeat}"]
    usual = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    usual |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    usual |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    flags = [f"--coordinator={address}", "--processes=2", "--process-id=0"]
    variables = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_NUM_PROCESSES": "2",
        "JAX_PROCESS_ID": "1",
    }
    processes = [
        subprocess.Popen(command + flags, env=usual, stdout=subprocess.PIPE, text=True),
        subprocess.Popen(
            [*command, *second_only], env=usual | variables, stdout=subprocess.PIPE, text=True
        ),
    ]
    try:
        yield processes
    finally:
        for process in processes:
            with process:
                process.kill()


def finish_in_two(package, arguments):
    with two_processes(package, arguments, heartbeat=60) as processes:
        first, second = (process.communicate(timeout=PATIENCE)[0] for process in processes)
        assert [process.returncode for process in processes] == [0, 0]
    assert "Picture" in first
    assert "Picture" not in second


def assert_same_history(one, other):
    chex.assert_trees_all_close(read_history(one), read_history(other), rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_mcae_outlives_a_killed_process_and_matches_one_process(tmp_path):
    run = ["train", "sine", "model.hidden=[8]", "compare=false", "train.epochs=200"]
    run += ["train.report_every=10", "train.checkpoint_every=40", "--out"]
    with two_processes("mcae_jax", [*run, tmp_path / "two"], heartbeat=10) as (first, second):
        while not saved_steps(tmp_path / "two") and first.poll() is None:
            time.sleep(0.01)
        second.kill()
        assert first.wait(PATIENCE) != 0
    assert saved_steps(tmp_path / "two")[-1] < 200
    finish_in_two("mcae_jax", [*run, tmp_path / "two"])
    assert mcae(*run, tmp_path / "one").exit_code == 0
    one, two = (read_checkpoint(tmp_path / name).items for name in ("one", "two"))
    chex.assert_trees_all_close(one, two, atol=1e-4)
    assert_same_history(tmp_path / "one", tmp_path / "two")


@pytest.mark.slow
def test_inae_matches_one_process(tmp_path):
    run = ["train", "moons", "data.train_rows=100", "model.hidden=[6]", "model.graph=knn"]
    run += ["model.rounds=1", "model.steps_per_round=30", "--out"]
    finish_in_two("inae_jax", [*run, tmp_path / "two"])
    assert inae(*run, tmp_path / "one").exit_code == 0
    rows = np.random.default_rng(0).normal(size=(20, 9))
    one, two = (InAE.load(tmp_path / name).transform(rows) for name in ("one", "two"))
    np.testing.assert_allclose(one, two, atol=1e-4)
    assert_same_history(tmp_path / "one", tmp_path / "two")


@pytest.mark.slow
def test_processes_with_different_settings_are_refused(tmp_path, capfd):
    run = ["train", "moons", "--out", tmp_path]
    with two_processes("inae_jax", run, 60, ["model.learning_rate=0.1"]) as processes:
        assert [process.wait(PATIENCE) for process in processes] == [1, 1]
    assert "process 1 differs from process 0 in its config" in capfd.readouterr().err


def test_a_second_launch_is_refused_before_it_joins_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr("mcae_jax.storage.atomic.CHECK_SECONDS", 0)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("it joined"))
    flags = "--coordinator=127.0.0.1:1", "--processes=2", "--process-id=1"
    with filelock.FileLock(tmp_path / ".lock"):
        assert_refused(mcae("train", "sine", *flags, "--out", tmp_path), "another run is using")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--processes=2"], "give --coordinator"),
        (["--coordinator=127.0.0.1", "--processes=2", "--process-id=0"], "HOST:PORT"),
    ],
)
def test_half_a_cluster_is_refused(tmp_path, flags, cause):
    assert_refused(mcae("train", "sine", *flags, "--out", tmp_path), cause)


SLURM = {"SLURM_STEP_NUM_NODES": "2", "SLURM_NTASKS": "2"}
OPEN_MPI = {"OMPI_COMM_WORLD_SIZE": "16", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}


@pytest.mark.parametrize(
    ("variables", "device_ids"),
    [
        (SLURM, []),
        (OPEN_MPI, []),
        (SLURM | {"SLURM_NTASKS": "16"}, None),
        (SLURM | OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, None),
        (SLURM | {"JAX_LOCAL_DEVICE_IDS": "0,1"}, None),
        ({}, None),
    ],
)
def test_only_a_hosts_one_process_takes_all_its_gpus(tmp_path, monkeypatch, variables, device_ids):
    asked = {}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: asked.update(options))
    with joined(tmp_path, True, None, None, None, 30):
        monkeypatch.undo()
    assert asked["local_device_ids"] == device_ids


THIRD_OF_EIGHT = SLURM | {"SLURM_NTASKS": "16", "SLURM_LOCALID": "2"}


@pytest.mark.parametrize(
    ("variables", "device_ids"),
    [
        (THIRD_OF_EIGHT, [2]),
        (THIRD_OF_EIGHT | {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}, [2]),
        (THIRD_OF_EIGHT | {"CUDA_VISIBLE_DEVICES": "2"}, []),
        (THIRD_OF_EIGHT | {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "2"}, []),
        (OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "8", "OMPI_COMM_WORLD_LOCAL_RANK": "5"}, [5]),
        (SLURM | {"SLURM_LOCALID": "0"}, []),
        ({"SLURM_NTASKS": "16", "SLURM_LOCALID": "0"}, None),  # A batch script, without srun.
    ],
)
def test_the_three_flags_share_out_a_hosts_gpus(tmp_path, monkeypatch, variables, device_ids):
    asked = {}
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr("jax.config.update", lambda *_: None)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **options: asked.update(options))
    with joined(tmp_path, False, "127.0.0.1:1", 16, 2, 30):
        monkeypatch.undo()
    assert asked["local_device_ids"] == device_ids


@pytest.mark.parametrize("named", [None, "/shared/cache"])
def test_several_processes_use_only_a_cache_that_the_user_named(tmp_path, monkeypatch, named):
    options = {"jax_compilation_cache_dir": named, "jax_enable_compilation_cache": True}
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr("jax.config", SimpleNamespace(values=options, update=options.__setitem__))
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: None)
    with one_line_errors():
        assert options["jax_compilation_cache_dir"] == (named or str(tmp_path / "cache"))
        with joined(tmp_path, False, "127.0.0.1:1", 2, 1, 30):
            assert options["jax_compilation_cache_dir"] == named
