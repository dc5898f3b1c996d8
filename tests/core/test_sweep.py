import threading
from concurrent.futures import CancelledError

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mcae_jax import init_state
from mcae_jax.core.parallel.workers import own_devices, worker_pool
from mcae_jax.core.training.sweep import Member, Sweep

OPTIMIZER = optax.sgd(0.05)
OPTIONS = {"rows": 6, "steps": 25, "batch_size": 6, "report_every": 2}


def loss(params, data, ids, key):
    return data["rate"] * jnp.mean((params - data["rows"][ids]) ** 2)


def member(rate, best=9.0):
    data = {"rows": np.arange(6.0) + 7.5, "rate": np.float32(rate), "best": np.float32(best)}
    return Member(init_state(0.0, OPTIMIZER, jax.random.key(0)), data)


def distance(params, data):
    return jnp.abs(params - data["best"])


def test_members_are_independent_and_new_coefficients_compile_nothing():
    chex.clear_trace_counter()
    sweep = Sweep(loss, chex.assert_max_traces(distance, n=1), OPTIMIZER)
    for rates in (1, 1e30, 2), (3, 1e30, 0.5):
        first, diverged, last = sweep.train(list(map(member, rates)), patience=None, **OPTIONS)
        assert first.last == pytest.approx(10 - 10 * (1 - rates[0] / 10) ** 25)
        assert last.last == pytest.approx(10 - 10 * (1 - rates[2] / 10) ** 25)
        assert not np.isfinite([diverged.scores[-1], diverged.best]).any()


def test_each_member_stops_by_its_own_scores():
    early, late = Sweep(loss, distance, OPTIMIZER).train(
        [member(1, best=3.4), member(1, best=10)], patience=2, **OPTIONS
    )
    assert (len(early.scores), len(late.scores)) == (4, 13)
    assert (early.best, early.last) == pytest.approx((10 - 10 * 0.9**4, 10 - 10 * 0.9**8))
    assert late.best == late.last


def test_leaving_the_pool_ends_the_training_in_it():
    started, endless = threading.Event(), OPTIONS | {"steps": 10**9}

    def job():
        started.set()
        assert len(own_devices()) == 1
        Sweep(loss, distance, OPTIMIZER).train([member(1)], patience=None, **endless)

    with worker_pool(1) as submit:
        running, waiting = submit(job), submit(job)
        started.wait()
    assert isinstance(running.exception(), CancelledError)
    assert waiting.cancelled()
