from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec

from decoders import mlp, random_layers
from mcae_jax import compose, curvature_loss, init_state, make_train_step, train
from mcae_jax.training.feeds import Batches, rows_of

# Plain SGD at rate 1 shows the gradient itself; Adam would hide a wrong scale.
SGD = optax.sgd(1.0)
LOSS = compose({"bend": (1.0, lambda layers, zs, key: curvature_loss(mlp(layers), zs, key))})
ROWS = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def problem():
    state = init_state(random_layers(2, 8, 4), SGD, jax.random.key(0))
    shards = Batches(12, 12, 4, state.key).take(rows_of(ROWS), 0, 1)[:, 0]
    gradient = jax.jit(jax.grad(LOSS, has_aux=True))
    key = jax.random.fold_in(state.key, 0)
    parts = [gradient(state.params, shards[i], jax.random.fold_in(key, i))[0] for i in range(4)]
    return state, shards, jax.tree.map(lambda *leaves: sum(leaves) / 4, *parts)


def with_pmap(state, shards):
    step = make_train_step(LOSS, SGD, "i")
    return jax.pmap(step, "i", in_axes=(None, 0), out_axes=None)(state, shards)[0]


def with_shard_map(state, shards):
    step = jax.shard_map(
        make_train_step(LOSS, SGD, "i"),
        mesh=Mesh(jax.devices(), ("i",)),
        in_specs=(PartitionSpec(), PartitionSpec("i")),
        out_specs=PartitionSpec(),
    )
    return jax.jit(step)(state, shards.reshape(12, 2))[0]


def with_train(state, shards):
    return train(LOSS, state, SGD, ROWS, steps=1, progress=False)


@pytest.mark.parametrize("advance", [with_pmap, with_shard_map, with_train])
@pytest.mark.usefixtures("four_devices")
def test_four_devices_give_the_mean_of_the_shards_gradients(problem, advance):
    state, shards, expected = problem
    after = jax.device_get(advance(state, shards).params)
    gradient = jax.tree.map(np.subtract, jax.device_get(state.params), after)
    chex.assert_trees_all_close(gradient, jax.device_get(expected), rtol=1e-3, atol=1e-4)


def test_a_step_is_traced_once_and_draws_afresh():
    loss = compose({"noise": (1.0, lambda p, batch, key: p * jax.random.uniform(key))})
    step = jax.jit(chex.assert_max_traces(make_train_step(loss, SGD), 1))
    state, first = step(init_state(1.0, SGD, jax.random.key(0)), None)
    state, second = step(state, None)
    assert state.step == 2
    assert first["grad_norm"] != second["grad_norm"]


def test_a_bare_scalar_loss_is_explained():
    step = make_train_step(lambda p, batch, key: jnp.sum(p), SGD)
    with pytest.raises(ValueError, match="compose builds one"):
        partial(step, init_state(jnp.ones(2), SGD, jax.random.key(0)))(None)
