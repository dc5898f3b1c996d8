from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mcae_jax
from mcae_jax import compose, init_state, restore_state
from mcae_jax.training.feeds import Batches, rows_of
from mcae_jax.training.record import read_history

train = partial(mcae_jax.train, batch_size=8, report_every=5, checkpoint_every=10, progress=False)
ADAM, SGD = optax.adam(0.05), optax.sgd(1.0)
RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=(23, 3)), "y": RNG.normal(size=23)}


def regress(params, batch, key):
    noisy = batch["x"] + 0.1 * jax.random.normal(key, batch["x"].shape)
    return jnp.mean((noisy @ params - batch["y"]) ** 2)


LOSS = compose({"fit": (1.0, regress)})
CLIMB = compose({"up": (1.0, lambda height, batch, key: -height)})


def start(seed=0):
    return init_state(jnp.ones(3), ADAM, jax.random.key(seed))


def ground():
    return init_state(0.0, SGD, jax.random.key(0))


def interrupt_at(report):
    calls = iter(range(1, 1000))

    def validate(params):
        if next(calls) == report:
            raise KeyboardInterrupt
        return jnp.sum((params - 0.3) ** 2)

    return validate


@pytest.mark.parametrize("patience", [None, 4])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, patience):
    run = partial(train, LOSS, start(), ADAM, DATA, steps=63, patience=patience)
    unbroken = run(folder=tmp_path / "a", validate=interrupt_at(None))
    with pytest.raises(KeyboardInterrupt):
        run(folder=tmp_path / "b", validate=interrupt_at(6))
    assert restore_state(tmp_path / "b", start()).step == 20
    with (tmp_path / "b/metrics.jsonl").open("a") as file:
        file.write('{"loss": 0.')
    resumed = run(folder=tmp_path / "b", validate=interrupt_at(None))
    chex.assert_trees_all_equal(resumed, unbroken, restore_state(tmp_path / "b", start()))
    assert read_history(tmp_path / "a") == read_history(tmp_path / "b")


def test_a_run_can_be_extended_from_any_step(tmp_path):
    run = partial(train, LOSS, start(), ADAM, DATA)
    run(steps=7, folder=tmp_path)
    chex.assert_trees_all_equal(run(steps=18, folder=tmp_path), run(steps=18))


def test_a_run_goes_on_with_another_device_count(tmp_path):
    run = partial(train, CLIMB, ground(), SGD, DATA, folder=tmp_path)
    for steps, count in [(5, 4), (10, 1), (15, 3)]:
        assert run(steps=steps, devices=jax.devices()[:count]).params == steps
    assert [row["step"] for row in read_history(tmp_path)] == [5, 10, 15]


def test_the_loss_is_traced_once_whatever_the_lengths_of_the_calls():
    traces = []

    def counted(*args):
        traces.append(1)
        return LOSS(*args)

    assert train(counted, start(), ADAM, DATA, steps=333, report_every=150).step == 333
    assert len(traces) == 1


def test_metrics_are_means_over_each_report(tmp_path):
    train(CLIMB, ground(), SGD, DATA, steps=7, folder=tmp_path)
    assert read_history(tmp_path) == [
        {"step": 5, "loss": -2, "up": -2, "grad_norm": 1},
        {"step": 7, "loss": -5.5, "up": -5.5, "grad_norm": 1},
    ]


@pytest.mark.filterwarnings("ignore:nothing is left")
def test_early_stopping_returns_the_best_parameters_and_stays_stopped(tmp_path):
    for _ in range(2):
        options = {"folder": tmp_path, "validate": lambda height: abs(height - 11), "patience": 3}
        state = train(CLIMB, ground(), SGD, DATA, steps=100, **options)
        assert (state.params, state.step) == (10, 25)
    assert train(CLIMB, ground(), SGD, DATA, steps=30, folder=tmp_path).params == 30


@pytest.mark.parametrize(
    ("cliff", "message"),
    [
        (lambda height: jnp.where(height < 16, 0, jnp.nan), "the term 'cliff' is not finite"),
        (
            lambda height: 0 * jnp.sqrt(16 - height),
            "^the gradient of the term 'cliff' is not finite",
        ),
    ],
)
def test_a_non_finite_step_is_named_and_the_last_checkpoint_kept(tmp_path, cliff, message):
    terms = {"up": (1.0, lambda p, b, k: -p), "cliff": (1.0, lambda p, b, k: cliff(p))}
    with pytest.raises(FloatingPointError, match=f"{message} at step 17; .* keeps step 10"):
        train(compose(terms), ground(), SGD, DATA, steps=30, folder=tmp_path)
    assert restore_state(tmp_path, ground()).params == 10


def test_another_runs_folder_is_refused(tmp_path):
    run = partial(train, LOSS, steps=5, optimizer=ADAM, folder=tmp_path)
    run(start(), data=DATA)
    with pytest.raises(ValueError, match="another key"):
        run(start(seed=1), data=DATA)
    with pytest.raises(ValueError, match="another data set"):
        run(start(), data={**DATA, "y": -DATA["y"]})
    with pytest.raises(ValueError, match="another batch size"):
        run(start(), data=DATA, batch_size=4)


def test_another_programs_metrics_are_left_alone(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 9}\n')
    with pytest.raises(ValueError, match="another program"):
        train(LOSS, start(), ADAM, DATA, steps=5, folder=tmp_path)
    assert read_history(tmp_path) == [{"step": 9}]


def test_a_non_finite_validation_score_stops_the_run():
    with pytest.raises(FloatingPointError, match="validation score"):
        train(CLIMB, ground(), SGD, DATA, steps=5, validate=lambda height: np.nan)


@pytest.mark.parametrize(
    ("rows", "size", "shards"), [(23, 10, 4), (3, 100, 4), (50, 50, 4), (7, 1, 2)]
)
def test_every_row_comes_once_per_epoch(rows, size, shards):
    batches = Batches(rows, size, shards, jax.random.key(0))
    calls = [batches.take(rows_of(np.arange(rows)), step, rows) for step in (0, rows)]
    epochs = np.concatenate(calls, axis=1).swapaxes(0, 1).reshape(-1, rows)
    assert (np.sort(epochs, axis=1) == np.arange(rows)).all()
    assert (epochs != epochs[0]).any()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((np.ones(3), np.ones(4)), {}, "same, positive number of rows"),
        (np.ones((0, 3)), {}, "same, positive number of rows"),
        (DATA, {"batch_size": 0}, "batch_size must be at least 1"),
        (DATA, {"patience": 2}, "needs a validate"),
    ],
)
def test_wrong_arguments_name_the_fix(data, options, message):
    with pytest.raises(ValueError, match=message):
        train(LOSS, start(), ADAM, data, steps=1, **options)
