"""Faults of the disk, which say nothing about what is saved on it."""

import errno
import os
import resource
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from command_line import contents
from etils import epath

import mcae_jax
from mcae_jax.storage import checkpoints
from mcae_jax.storage.atomic import replacing, write_text
from mcae_jax.training.record import append_history

SGD = optax.sgd(1.0)
FAULTS = [
    OSError(errno.EIO, "Input/output error"),
    ValueError("UNKNOWN: Error reading local file [os_error_code='116']"),
    RuntimeError("can't start new thread"),
]


def state_at(step):
    return mcae_jax.init_state(float(step), SGD, jax.random.key(0))._replace(step=np.int32(step))


def train(folder):
    def climb(height, rows, key):
        return -height, {}

    return mcae_jax.train(climb, state_at(0), SGD, np.ones(4), steps=3, folder=folder)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr("mcae_jax.storage.checkpoints.PAUSE_SECONDS", 0)
    for step in 1, 2:
        mcae_jax.save_state(tmp_path, state_at(step))
    return tmp_path


def fail_reads(monkeypatch, faults):
    restore, faults = checkpoints._restore, iter(faults)

    def failing(handler, path, args):
        if path.parent.name == "2" and (fault := next(faults, None)):
            raise fault
        return restore(handler, path, args)

    monkeypatch.setattr(checkpoints, "_restore", failing)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_read_that_fails_once_is_tried_again(saved, monkeypatch):
    for fault in FAULTS[0], FileNotFoundError(), Exception("no cause"):
        fail_reads(monkeypatch, [fault])
        assert mcae_jax.restore_state(saved, state_at(0)).params == 2


def test_a_checkpoint_that_cannot_be_read_stays_where_it_is(saved, monkeypatch):
    before, wrapped = contents(saved), Exception("Encountered error while reading array")
    wrapped.__cause__ = FAULTS[1]
    for fault in *FAULTS, wrapped:
        fail_reads(monkeypatch, [fault] * 2)
        with pytest.raises(OSError, match="checkpoints/2 could not be read"):
            train(saved)
    assert contents(saved) == before


def test_a_folder_that_cannot_be_listed_is_not_taken_for_empty(saved, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    with monkeypatch.context() as patch, pytest.raises(PermissionError):  # noqa: PT012
        patch.setattr(os, "scandir", refuse)
        checkpoints.saved_steps(saved)


def save_array(path):
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, np.ones(50_000))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_text(path, "x" * 200_000),
        lambda path: append_history(path.parent, {"x": "x" * 200_000}),
        save_array,
    ],
    ids=["text", "history", "array"],
)
def test_a_full_disk_is_reported_with_the_path(tmp_path, write):
    path, usual = tmp_path / "metrics.jsonl", resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
    try:
        with pytest.raises(OSError, match=r"space|too large") as caught:
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert str(caught.value).endswith(repr(str(path)))


@pytest.mark.parametrize("root", ["gs", "s3", "az", "hf"])
def test_orbax_is_given_no_path_that_it_takes_for_a_bucket(root, monkeypatch):
    given = []

    def restore(handler, path, args):
        given.append((str(epath.Path(path)), str(path), path.readlink()))
        raise LookupError

    monkeypatch.setattr(checkpoints, "_restore", restore)
    with pytest.raises(LookupError):
        checkpoints._read(f"/{root}/project/run", 1)
    ((understood, meant, target),) = given
    assert (understood, target) == (meant, Path(f"/{root}/project/run/checkpoints/1/manifest"))
