"""Optimizers that need more than the gradient."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec
from optax import contrib

from mcae_jax import init_state, make_train_step, train

KEY, SGD = jax.random.key(0), optax.sgd(0.1)
ROWS = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32) * np.float32([1, 3])
WEIGHTS = jnp.array([1.0, -2.0])


def error(weights, rows):
    return jnp.mean((rows @ weights - 1) ** 2)


def loss(weights, rows, key):
    return error(weights, rows), {}


def with_pmap(step, state):
    return jax.pmap(step, "i", in_axes=(None, 0), out_axes=None)(state, ROWS.reshape(4, 2, 2))


def with_shard_map(step, state):
    specs = {"in_specs": (PartitionSpec(), PartitionSpec("i")), "out_specs": PartitionSpec()}
    return jax.jit(jax.shard_map(step, mesh=Mesh(jax.devices(), ("i",)), **specs))(state, ROWS)


@pytest.mark.parametrize("mapped", [with_pmap, with_shard_map])
@pytest.mark.usefixtures("four_devices")
def test_a_line_search_sees_the_mean_loss_and_its_gradient(mapped):
    lbfgs = optax.lbfgs()
    state, _ = jax.device_get(
        mapped(make_train_step(loss, lbfgs, "i"), init_state(WEIGHTS, lbfgs, KEY))
    )
    found = tuple(optax.tree.get(state.opt_state, name) for name in ("value", "grad"))
    chex.assert_trees_all_close(found, jax.value_and_grad(error)(state.params, ROWS), rtol=1e-4)
    assert found[0] < error(WEIGHTS, ROWS)


@pytest.mark.usefixtures("four_devices")
def test_parameters_that_differ_between_the_shards_are_refused():
    def step(state, rows):
        return make_train_step(loss, SGD, "i")(state._replace(params=rows[0]), rows)

    with pytest.raises(ValueError, match="the state varies over 'i'"):
        with_shard_map(step, init_state(WEIGHTS, SGD, KEY))


def test_lbfgs_resumes_and_solves_least_squares(tmp_path):
    lbfgs = optax.lbfgs()
    run = partial(train, loss, init_state(WEIGHTS, lbfgs, KEY), lbfgs, ROWS, folder=tmp_path)
    run(steps=2, progress=False)
    solution = np.linalg.lstsq(ROWS, np.ones(8))[0]
    np.testing.assert_allclose(run(steps=8, progress=False).params, solution, atol=1e-3)


@pytest.mark.parametrize(
    ("optimizer", "after"),
    [
        (optax.polyak_sgd(), 0.5),
        (optax.MultiSteps(optax.polyak_sgd(), 1), 0.5),
        (optax.chain(SGD, contrib.reduce_on_plateau()), 0.8),
        (optax.chain(contrib.sam(SGD, SGD, opaque_mode=True)), 1 - 0.1 * 2 * 1.2),
        (contrib.sophia(0.1, weight_decay=0), 0.9),
    ],
    ids=["polyak", "accumulated", "plateau", "sam", "sophia"],
)
def test_the_first_step_on_a_parabola(optimizer, after):
    step = jax.jit(make_train_step(lambda x, batch, key: (x**2, {}), optimizer))
    assert step(init_state(1.0, optimizer, KEY), None)[0].params == pytest.approx(after)


def test_lookahead_follows_its_fast_parameters():
    optimizer = optax.lookahead(SGD, sync_period=1, slow_step_size=0.5)
    step = jax.jit(make_train_step(lambda x, batch, key: (x.fast**2, {}), optimizer))
    state = init_state(optax.LookaheadParams.init_synced(1.0), optimizer, KEY)
    assert step(state, None)[0].params.slow == pytest.approx(0.9)


def test_private_training_is_refused_since_it_would_not_be_private():
    optimizer = contrib.dpsgd(0.1, 1.0, 1.0, 0)
    with pytest.raises(ValueError, match="each row's gradient"):
        jax.jit(make_train_step(loss, optimizer))(init_state(WEIGHTS, optimizer, KEY), ROWS)
