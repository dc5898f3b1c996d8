"""Parameters that need more care than a tree of real arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib

from mcae_jax import init_state, make_train_step, train
from mcae_jax.training.loop import EarlyStopping
from mcae_jax.training.sweep import Member, Sweep

KEY, SGD, TARGET = jax.random.key(0), optax.sgd(0.1), 1 + 2j
ROWS = np.arange(8, dtype=np.float32)[:, None]


def distance(w, *_):
    return jnp.abs(w - TARGET) ** 2


def loss(w, rows, key):
    return distance(w), {}


@pytest.mark.parametrize(
    ("optimizer", "share"),
    [
        (SGD, 0.2),
        (optax.adam(0.1), 0.1 / 5**0.5),
        (optax.polyak_sgd(), 0.5),
        (optax.chain(optax.sgd(2.0), optax.scale_by_zoom_linesearch(9)), 1),
        (optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(9)), 1.6),
        (contrib.sam(SGD, SGD, opaque_mode=True), 0.2 * 1.2),
    ],
    ids=["sgd", "adam", "polyak", "zoom", "backtracking", "sam"],
)
def test_a_complex_step_goes_straight_downhill(optimizer, share):
    state, _ = jax.jit(make_train_step(loss, optimizer))(init_state(0j, optimizer, KEY), None)
    assert complex(state.params) == pytest.approx(share * TARGET, rel=1e-4)


def test_train_and_a_sweep_reach_a_complex_minimum():
    start = init_state(0j, SGD, KEY)
    trained = train(loss, start, SGD, ROWS, steps=60, progress=False).params
    (swept,) = Sweep(distance, distance, SGD).train(
        [Member(start, ROWS, 8)], steps=60, batch_size=8, report_every=60, stopping=EarlyStopping()
    )
    np.testing.assert_allclose([trained, swept.best], TARGET, atol=1e-4)


def test_sophia_refuses_complex_parameters():
    sophia = contrib.sophia(0.1)
    with pytest.raises(ValueError, match="needs real parameters"):
        make_train_step(loss, sophia)(init_state(0j, sophia, KEY), None)


def test_an_nnx_module_is_trained_only_if_it_holds_nothing_but_parameters(nnx):
    def step(*layers):
        state = init_state(nnx.Sequential(*layers), SGD, KEY)
        return jax.jit(make_train_step(lambda model, x, key: (model(x).mean(), {}), SGD))(
            state, ROWS
        )

    rngs = nnx.Rngs(0)
    linear = nnx.Linear(1, 1, rngs=rngs)
    assert step(linear)[0].params.layers[0].bias[0] == pytest.approx(-0.1)
    for layer in nnx.BatchNorm(1, rngs=rngs), nnx.Dropout(0.5, rngs=rngs):
        with pytest.raises(ValueError, match=r"layers.* is an NNX .* as model_state"):
            step(linear, layer)


def test_a_split_nnx_module_keeps_its_statistics_and_draws_new_masks(nnx):
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.BatchNorm(1, momentum=0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
    graph, params, rest = nnx.split(model, nnx.Param, ...)

    def masked(params, rest, rows, key):
        model = nnx.merge(graph, params, rest, copy=True)
        output = model(rows)
        return 0 * output.sum(), {"mask": output == 0}, nnx.split(model, nnx.Param, ...)[2]

    step = jax.jit(make_train_step(masked, SGD))
    state, first = step(init_state(params, SGD, KEY, model_state=rest), ROWS)
    state, second = step(state, ROWS)
    assert state.model_state["layers"][0]["mean"][0] == pytest.approx(0.75 * ROWS.mean())
    assert (first["mask"] != second["mask"]).any()
