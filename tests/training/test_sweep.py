import threading
from concurrent.futures import CancelledError

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mcae_jax import init_state
from mcae_jax.parallel import own_devices, worker_pool
from mcae_jax.training.loop import EarlyStopping
from mcae_jax.training.sweep import Member, Sweep

OPTIMIZER = optax.sgd(0.05)
OPTIONS = {"steps": 25, "batch_size": 6, "report_every": 2}


def loss(params, data, ids, key):
    return data["rate"] * jnp.mean((params - data["rows"][ids]) ** 2)


def member(rate, best=9.0):
    data = {"rows": np.arange(6.0) + 7.5, "rate": np.float32(rate), "best": np.float32(best)}
    return Member(init_state(0.0, OPTIMIZER, jax.random.key(0)), data, rows=6)


def distance(params, data):
    return jnp.abs(params - data["best"])


def test_members_are_independent_and_new_coefficients_compile_nothing():
    chex.clear_trace_counter()
    sweep = Sweep(loss, chex.assert_max_traces(distance, n=1), OPTIMIZER)
    for rates in (1, 1e30, 2), (3, 1e30, 0.5):
        first, diverged, last = sweep.train(
            list(map(member, rates)), stopping=EarlyStopping(), **OPTIONS
        )
        assert first.last == pytest.approx(10 - 10 * (1 - rates[0] / 10) ** 25)
        assert last.last == pytest.approx(10 - 10 * (1 - rates[2] / 10) ** 25)
        assert (diverged.diverged, diverged.best, diverged.best_step) == (True, 0, 0)


def test_each_member_stops_by_its_own_scores():
    early, late = Sweep(loss, distance, OPTIMIZER).train(
        [member(1, best=3.4), member(1, best=10)], stopping=EarlyStopping(2), **OPTIONS
    )
    assert (len(early.scores), len(late.scores)) == (4, 13)
    assert (early.best, early.last) == pytest.approx((10 - 10 * 0.9**4, 10 - 10 * 0.9**8))
    assert late.best == late.last


def test_leaving_the_pool_ends_the_training_in_it():
    started, endless = threading.Event(), OPTIONS | {"steps": 10**9}

    def job():
        started.set()
        assert len(own_devices()) == 1
        Sweep(loss, distance, OPTIMIZER).train([member(1)], stopping=EarlyStopping(), **endless)

    with worker_pool(1) as pool:
        running, waiting = pool.submit(job), pool.submit(job)
        started.wait()
    assert isinstance(running.exception(), CancelledError)
    assert waiting.cancelled()


def recording_devices(sweep):
    advance, devices = sweep._advance, set()

    def recorded(*arguments):
        states, scores = advance(*arguments)
        devices.update(scores.devices())
        return states, scores

    sweep._advance = recorded
    return devices


def test_folds_stop_together_and_are_spread_over_the_devices(four_devices):
    sweep, folds = Sweep(loss, distance, OPTIMIZER), [member(1, best) for best in (1.9, 3.4, 4.7)]
    devices = recording_devices(sweep)
    with worker_pool(3) as pool:
        trained = sweep.train(folds, stopping=EarlyStopping(2), pool=pool, **OPTIONS)
    assert [fold.best_step for fold in trained] == [4, 4, 4]
    assert devices == set(jax.devices()[:3])


def test_each_worker_trains_on_its_own_device(four_devices):
    sweep, both_busy = Sweep(loss, distance, OPTIMIZER), threading.Barrier(2)
    devices = recording_devices(sweep)

    def job():
        both_busy.wait()
        sweep.train([member(1)], stopping=EarlyStopping(), **OPTIONS)

    with worker_pool(2) as pool:
        for future in [pool.submit(job), pool.submit(job)]:
            future.result()
    assert devices == set(jax.devices()[:2])


def test_slack_prefers_later_models_and_tolerance_ignores_small_gains():
    rule = EarlyStopping(2, slack=1).after(5, "first")
    near, far = rule.after(5.9, "later"), rule.after(6.1, "later")
    assert (near.kept, near.stale_reports, far.kept) == ("later", 0, "first")
    rule = EarlyStopping(2, tolerance=1).after(5, "first").after(4.5, "second")
    last = rule.after(4.2, "third")
    assert (rule.exhausted, last.exhausted, last.kept) == (False, True, "third")
