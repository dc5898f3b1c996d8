import json

import chex
import jax
import jax.numpy as jnp
import optax
import pytest

from mcae_jax import init_state, restore_params, restore_state, save_state
from mcae_jax.storage.checkpoints import saved_steps


def state_of(params, step=0, key=None):
    key = jax.random.key(step) if key is None else key
    return init_state(params, optax.adam(1e-3), key)._replace(step=jnp.int32(step))


@pytest.mark.parametrize("key", [jax.random.key(3), jax.random.PRNGKey(3)], ids=["typed", "raw"])
def test_round_trip(tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    params = {"half": jnp.ones(2, jnp.bfloat16), "empty": jnp.ones((0, 3)), "layer/0": [1.5, None]}
    state = state_of(params, 7, key)
    save_state("relative", state)
    like = state._replace(params=jax.tree.map(jnp.zeros_like, state.params), step=jnp.int32(0))
    chex.assert_trees_all_equal(restore_state("relative", like), state, strict=True)


def test_an_nnx_state_comes_back(tmp_path, nnx):
    state, like = (state_of(nnx.state(nnx.Linear(2, 3, rngs=nnx.Rngs(seed)))) for seed in (0, 1))
    save_state(tmp_path, state)
    chex.assert_trees_all_equal(restore_state(tmp_path, like), state, strict=True)


def test_nothing_is_dropped_or_replaced_silently(tmp_path):
    save_state(tmp_path, state_of(1.0, 5))
    save_state(tmp_path, state_of(1.0, 5))
    for other in state_of(2.0, 5), state_of(1.0, 4):
        with pytest.raises(ValueError, match="already holds another state, at step 5"):
            save_state(tmp_path, other)
    assert restore_state(tmp_path, state_of(0.0)).params == 1


def test_another_model_is_refused(tmp_path):
    save_state(tmp_path, state_of({"w": jnp.ones(2)}))
    with pytest.raises(ValueError, match=r"w is float32\[2\] there and float32\[3\] here"):
        restore_state(tmp_path, state_of({"w": jnp.ones(3)}))


def test_a_missing_folder_is_not_created(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        restore_state(tmp_path / "absent", state_of(1.0))
    assert not (tmp_path / "absent").exists()


def test_a_newer_format_is_refused(tmp_path):
    save_state(tmp_path, state_of(1.0))
    manifest = tmp_path / "checkpoints/0/manifest/metadata"
    manifest.write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="format 99"):
        restore_state(tmp_path, state_of(1.0))


def test_the_parameters_and_the_model_state_come_back_alone(tmp_path):
    state = init_state({"w": 2.0}, optax.adam(1), jax.random.key(0), model_state=3.0)
    save_state(tmp_path, state)
    assert restore_params(tmp_path, {"w": 0.0}) == {"w": 2}
    assert restore_params(tmp_path, 0.0, field="model_state") == 3
    with pytest.raises(ValueError, match=r"params\.v is absent there"):
        restore_params(tmp_path, {"v": 0.0})


def test_as_many_checkpoints_are_kept_as_asked_and_each_opens(tmp_path):
    for step in range(3):
        save_state(tmp_path, state_of(float(step), step), keep_checkpoints=None)
    assert restore_state(tmp_path, state_of(9.0), step=0).params == 0
    assert restore_params(tmp_path, 9.0, step=1) == 1
    with pytest.raises(ValueError, match="keep_checkpoints must be at least 1"):
        save_state(tmp_path, state_of(3.0, 3), keep_checkpoints=0)
    save_state(tmp_path, state_of(3.0, 3), keep_checkpoints=3)
    assert saved_steps(tmp_path) == [1, 2, 3]
    with pytest.raises(FileNotFoundError, match=r"step 0, only of \[1, 2, 3\]"):
        restore_params(tmp_path, 9.0, step=0)
