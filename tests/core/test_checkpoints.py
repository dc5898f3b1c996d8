import json

import chex
import jax
import jax.numpy as jnp
import optax
import pytest

from mcae_jax import init_state, restore_state, save_state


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
