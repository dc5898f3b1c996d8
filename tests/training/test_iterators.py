"""`train` on an iterator of batches."""

import itertools
from functools import partial

import jax
import numpy as np
import optax
import pytest

import mcae_jax
from mcae_jax import init_state, restore_state
from mcae_jax.training.devices import ReusableLoss
from mcae_jax.training.feeds import End, IteratorFeed
from mcae_jax.training.record import read_history

SGD = optax.sgd(1.0)
# The parameter adds up the batches' means.
ADD = ReusableLoss(lambda _: lambda total, batch, key: (-total * batch["x"].mean(), {}), None)


def start():
    return init_state(0.0, SGD, jax.random.key(0))


def train(data, state=None, **options):
    options = {"steps": 10, "report_every": 4, "progress": False} | options
    return mcae_jax.train(ADD, state or start(), SGD, data, **options)


def counting(last=None):
    """1, 2, 3 and so on, always in the same memory."""
    rows = np.zeros(4, np.float32)
    for number in itertools.islice(itertools.count(1), last):
        rows[:] = number
        yield {"x": rows}


def test_no_batch_is_read_that_is_not_trained_on():
    batches = counting()
    state = train(batches, callback=lambda state, metrics: True)
    assert state.params == 1 + 2 + 3 + 4
    assert train(batches, state).params == 55
    assert next(batches)["x"][0] == 11


def test_a_resumed_run_skips_what_it_has_trained_on(tmp_path):
    run = partial(train, folder=tmp_path)
    run(counting(), steps=6)
    with pytest.raises(ValueError, match=r"ended after 3 batches, but .* skip 6"):
        run(counting(3))
    with pytest.raises(ValueError, match=r"another (data set|batch size)"):
        run({"x": np.ones(4)})
    assert run(counting(), steps=8).params == 36
    assert run(itertools.islice(counting(), 8, None), restore_state(tmp_path, start())).params == 55


@pytest.mark.usefixtures("four_devices")
def test_a_ragged_last_batch_is_filled_and_the_run_ends_saved(tmp_path):
    class Loader:
        def __len__(self):
            return 6

        def __iter__(self):
            return itertools.chain(counting(5), [{"x": np.float32([100, 200, 400])}])

    with pytest.warns(RuntimeWarning, match="ran out of batches at step 6 of 10"):
        state = train(Loader(), folder=tmp_path)
    assert state.params == restore_state(tmp_path, start()).params == 15 + 200
    assert [row["step"] for row in read_history(tmp_path)] == [4, 6]


@pytest.mark.parametrize(
    ("spoilt", "error", "cause"),
    [
        (lambda: {"x": np.ones(4), "y": np.ones(3)}, ValueError, "batch 4 must be arrays with"),
        (lambda: {"x": np.array(["a"])}, ValueError, r"batch 4 holds .* batch\['x'\]"),
        (lambda: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_the_steps_before_a_failure_are_saved(tmp_path, spoilt, error, cause):
    def batches():
        yield from counting(3)
        yield spoilt()

    with pytest.raises(error, match=cause):
        train(batches(), folder=tmp_path)
    assert restore_state(tmp_path, start()).params == 6


def test_a_spent_iterator_is_refused():
    with pytest.raises(ValueError, match="yields no batches"):
        train(iter([]))


def test_processes_agree_on_the_steps_the_rows_and_the_end():
    def take_beside(**other):
        class Hosts:
            def gather(self, *numbers):
                own = dict(zip(["count", "failed", "rows", "layout"], numbers, strict=True))
                return np.array([numbers, list((own | other).values())], float)

        return IteratorFeed(counting(), 0, 2, 5, Hosts()).take(0, 5)

    block = take_beside(count=2, rows=5)
    assert (block.stop, block.batches["x"].shape) == (2, (2, 5, 3))
    assert take_beside(count=0) == End()
    assert "process 1 got no batch" in str(take_beside(count=0, failed=True).failure)
    assert "differ in more than their rows" in str(take_beside(layout=0).failure)
