import contextlib
import shutil
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
import pytest
from command_line import assert_refused, contents, inae, mcae

import mcae_jax
from inae_jax import InAE
from mcae_jax import MCAE, load_run, restore_state, save_state
from mcae_jax.storage import checkpoints

NAMES = ["runs/hidden=[8,8]", "study [2026]/run", "a\\b", "c\\[d]/run"]


def state_at(step):
    params = {"layer/0": jnp.full(3, float(step)), "W": jnp.ones(1), "w": jnp.zeros(1)}
    state = mcae_jax.init_state(params, optax.adam(1.0), jax.random.key(0))
    return state._replace(step=jnp.int32(step))


def restored(folder):
    return restore_state(folder, state_at(0)).params["layer/0"].tolist()


@pytest.mark.parametrize("name", NAMES)
def test_what_is_saved_opens_also_after_a_move(tmp_path, name, caplog):
    for step in 1, 2, 3:
        save_state(tmp_path / name, state_at(step))
    assert "merge" not in caplog.text
    assert checkpoints.saved_steps(tmp_path / name) == [2, 3]
    assert (tmp_path / name / "checkpoints/3/state/manifest.ocdbt").exists()
    assert all(path.is_relative_to(tmp_path / name) for path in contents(tmp_path))
    assert restored(tmp_path / name) == [3] * 3
    assert restored((tmp_path / name).rename(tmp_path / "plain")) == [3] * 3


@pytest.mark.parametrize("name", [*NAMES, "e\\f/.draft-12ab-model"])
def test_what_was_saved_without_precautions_opens_and_goes_on(tmp_path, name, monkeypatch):
    with monkeypatch.context() as unguarded:
        unguarded.setattr(checkpoints, "_plainly_named", contextlib.nullcontext)
        save_state(tmp_path / name, state_at(1))
    folder = (tmp_path / name).rename(tmp_path / name.replace(".draft-12ab-", ""))
    assert not (folder / "checkpoints/1/state/manifest.ocdbt").exists()
    before = contents(tmp_path)
    assert restored(folder) == [1] * 3
    assert contents(tmp_path) == before
    save_state(folder, state_at(2))
    assert restored(folder) == [2] * 3


def test_a_checkpoint_with_a_folder_for_each_array_opens(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        handler = partial(ocp.StandardCheckpointHandler, use_ocdbt=False)
        earlier.setattr(ocp, "StandardCheckpointHandler", handler)
        save_state(folder := tmp_path / NAMES[0], state_at(1))
    assert (folder / "checkpoints/1/state/params.W").is_dir()
    assert restored(folder) == [1] * 3


def test_a_url_is_refused_and_makes_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url, state = "gs://bucket/run", state_at(0)
    for use in [
        lambda: save_state(url, state),
        lambda: restore_state(url, state),
        lambda: mcae_jax.train(
            lambda p, x, k: (0.0, {}), state, optax.adam(1.0), jnp.ones(4), steps=1, folder=url
        ),
        *(lambda load=load: load(url) for load in (load_run, MCAE.load, InAE.load)),
    ]:
        with pytest.raises(ValueError, match="gs://bucket/run is a URL"):
            use()
    for words in "train sine", "experiment table1", "demo", "benchmark":
        assert_refused(mcae(*words.split(), "--out", url), "is a URL")
    assert_refused(inae("train", "moons", "--out", "s3://bucket/run"), "is a URL")
    assert not any(tmp_path.iterdir())


def test_a_local_folder_that_a_url_once_made_still_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_state("run", state_at(1))
    shutil.copytree("run", Path("gs://bucket/run"))
    with pytest.warns(RuntimeWarning, match="is the local folder"):
        assert restored("gs://bucket/run") == [1] * 3
