"""Models with leaves that are not trained."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mcae_jax import init_state, make_train_step, restore_params, restore_state, train

KEY, ROWS = jax.random.key(0), np.ones((4, 1), np.float32)
# Weight decay would move any setting that was taken for a parameter.
SGD = optax.chain(optax.add_decayed_weights(0.5), optax.sgd(1.0))


class Model(eqx.Module):
    height: jax.Array
    order: jax.Array
    mask: jax.Array
    activation: object = jax.nn.relu
    dropout: eqx.nn.Dropout = eqx.nn.Dropout(0.25, inference=True)

    def __call__(self, rows):
        return self.height * self.activation(self.dropout(rows))[self.order].mean() * self.mask


def model(height=0.0, order=0):
    return Model(jnp.array(height), jnp.array([order]), jnp.array(True))


def climb(model, rows, key):
    return -model(rows), {}


def assert_is_model(found, height):
    assert eqx.tree_equal(jax.device_get(found), jax.device_get(model(height)))


def on_one_device(step):
    return lambda state, rows: jax.pmap(step, in_axes=(None, 0), out_axes=None)(state, rows[None])


@pytest.mark.parametrize("compiled", [jax.jit, eqx.filter_jit, on_one_device])
def test_a_step_trains_only_the_floating_point_arrays_and_is_traced_once(compiled):
    traces = []
    step = make_train_step(lambda *args: traces.append(1) or climb(*args), SGD)
    step, state = compiled(step), init_state(model(), SGD, KEY)
    for _ in range(2):
        state, _ = step(state, ROWS)
    params, _, count, _ = state
    assert_is_model(params, 1.5)
    assert count == 2
    assert len(traces) == 1 or compiled is on_one_device


def test_a_run_stops_early_resumes_and_is_restored(tmp_path):
    start, heights = init_state(model(), SGD, KEY), []
    run = partial(
        partial(train, climb, start, SGD, ROWS, folder=tmp_path, report_every=1, progress=False),
        validate=lambda model: abs(model(ROWS) - 1.5),
        callback=lambda state, metrics: heights.append(state.params(ROWS)),
        patience=2,
    )
    run(steps=3)
    assert_is_model(run(steps=9).params, 1.5)
    assert heights == [1, 1.5, 1.75, 1.875]
    assert_is_model(restore_state(tmp_path, jax.eval_shape(lambda: start)).params, 1.5)
    assert_is_model(restore_params(tmp_path, model(7.0, order=3)), 1.5)


def test_batch_norm_keeps_its_statistics_as_model_state():
    layer, stats = eqx.nn.make_with_state(eqx.nn.BatchNorm)(1, "rows", mode="ema")

    def loss(layer, stats, rows, key):
        output, stats = jax.vmap(layer, (0, None), (0, None), "rows")(rows, stats)
        return output.mean(), {}, stats

    state = init_state(layer, SGD, KEY, model_state=stats)
    state, _ = jax.jit(make_train_step(loss, SGD))(state, 3 * ROWS)
    assert state.model_state.get(layer.ema_state_index)[0] == 3


def test_a_model_with_nothing_to_train_is_refused():
    with pytest.raises(ValueError, match="no floating-point array"):
        make_train_step(climb, SGD)(init_state({"height": 0}, SGD, KEY), ROWS)
