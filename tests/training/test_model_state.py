"""What a loss can carry and be told beside its parameters, and the callback."""

from collections import namedtuple
from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec

import mcae_jax
from mcae_jax import compose, init_state, make_train_step, restore_state
from mcae_jax.training.devices import ReusableLoss
from mcae_jax.training.record import read_history

train = partial(mcae_jax.train, batch_size=8, report_every=5, progress=False)
SGD, KEY = optax.sgd(1.0), jax.random.key(0)
ROWS = np.arange(8, dtype=np.float32)[:, None]


def climb(_):
    def loss(height, seen, rows, key):
        seen = seen | {"count": seen["count"] + 1, "sum": seen["sum"] + rows.mean()}
        return -height, {}, seen

    return loss


CLIMB = ReusableLoss(climb, None)


def ground():
    return init_state(0.0, SGD, KEY, model_state={"count": 0, "sum": 0.0, "key": KEY})


def test_a_state_without_model_state_still_has_four_fields():
    params, _, step, _ = init_state(1.0, SGD, KEY)
    assert (params, step) == (1, 0)


def test_a_step_takes_any_state_with_the_four_fields():
    own = namedtuple("Own", "params opt_state step key average")(*init_state(1.0, SGD, KEY), 5.0)
    assert make_train_step(lambda p, x, k: (p, {}), SGD)(own, None)[0].params == 0


def test_batch_norm_learns_its_statistics():
    layer = nn.BatchNorm(False, momentum=0.5)
    stats = layer.init(KEY, ROWS)

    def loss(params, stats, rows, key):
        output, stats = layer.apply(params | stats, rows, mutable="batch_stats")
        return output.mean(), {}, stats

    state = init_state({"params": stats.pop("params")}, SGD, KEY, model_state=stats)
    mean = train(loss, state, SGD, ROWS, steps=2).model_state["batch_stats"]["mean"]
    assert mean == pytest.approx(0.75 * ROWS.mean())


def test_shard_map_averages_the_model_state():
    mesh, whole = Mesh(jax.devices()[:4], ("i",)), PartitionSpec()
    specs = {"in_specs": (whole, PartitionSpec("i")), "out_specs": whole}
    step = jax.shard_map(make_train_step(CLIMB, SGD, "i"), mesh=mesh, **specs)
    seen = jax.jit(step)(ground(), ROWS)[0].model_state
    assert (seen["count"], seen["count"].dtype, seen["sum"]) == (1, np.int32, 3.5)


def test_the_best_parameters_keep_their_model_state_through_a_resume(tmp_path):
    def validate(height, seen):
        return abs(seen["count"] - 11)

    run = partial(train, CLIMB, ground(), SGD, ROWS, folder=tmp_path)
    run(steps=15, validate=validate, patience=3)
    best = run(steps=100, validate=validate, patience=3)
    assert (best.step, best.params, best.model_state["sum"]) == (25, 10, 35)
    chex.assert_trees_all_equal(restore_state(tmp_path, ground()), best)
    assert run(steps=30).model_state["count"] == 30


@pytest.mark.parametrize(
    ("loss", "error", "cause"),
    [
        (lambda p, s, x, k: (p, {}), ValueError, "new model_state"),
        (lambda p, s, x, k: (p, {}, {"a": s}), ValueError, "in the form that it got"),
        (lambda p, s, x, k: (p, {}, s | {"sum": s["sum"] * jnp.nan}), FloatingPointError, "NaN"),
    ],
)
def test_a_wrong_model_state_is_named(loss, error, cause):
    with pytest.raises(error, match=cause):
        train(loss, ground(), SGD, ROWS, steps=1)


def test_a_callback_sees_each_report_and_can_end_the_run(tmp_path):
    rows = []

    def callback(state, metrics):
        rows.append(metrics)
        return state.params >= 10

    run = partial(train, CLIMB, ground(), SGD, ROWS, folder=tmp_path)
    assert run(steps=100, callback=callback).step == 10
    assert rows == read_history(tmp_path)
    assert restore_state(tmp_path, ground()).step == 10
    # Whatever else a logger returns is no request to stop.
    assert run(steps=20, callback=lambda state, metrics: 17).step == 20


@pytest.mark.parametrize(
    ("loss", "height"),
    [
        (lambda p, x, k, *, step: (-p * step, {}), 0 + 1 + 2 + 3),
        (lambda p, x, k, *, step=0.5: (-p * step, {}), 2),
        (compose({"up": (lambda *_, step: step, lambda p, x, k, *, step: -p * step)}), 1 + 4 + 9),
        (partial(lambda p, x, k, step: (-p * step, {}), step=0.5), 2),
    ],
    ids=["asked for", "with a default", "composed", "bound"],
)
def test_only_a_loss_that_lacks_its_step_is_given_it(loss, height):
    assert train(loss, init_state(0.0, SGD, KEY), SGD, ROWS, steps=4).params == height
