"""`mcae_objective`: what it finds in the rows, and that plain Adam does well with it."""

from dataclasses import replace
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import mcae_jax as m
from decoders import mlp, random_layers
from mcae_jax.objective.loss import PULL_STEPS, Objective, warm_up

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
TURN = np.linalg.qr(RANDOM.normal(size=(20, 3)))[0].T


def ring(count):
    """A closed curve, which a chart must cut and not fold."""
    t = RANDOM.uniform(0, 2 * np.pi, count)
    clean = np.float32(3 * np.c_[np.cos(t), np.sin(t), np.sin(2 * t) / 2] @ TURN)
    return t, clean, clean + np.float32(RANDOM.normal(0, 0.3, clean.shape))


ANGLES, CLEAN, ROWS = ring(200)
PARAMS = random_layers(20, 32, 32, 1), random_layers(1, 32, 32, 20, seed=1)


@pytest.fixture(scope="module")
def objective():
    return m.mcae_objective(ROWS, 1)


def loss(objective, params, batch, key, *, step):
    return objective(*map(mlp, params), batch, key, step=step)


def targets_of(objective, rows):
    return objective.adapter.restored(objective.subspace(objective.adapter.standard(rows)))


def test_it_measures_the_noise_and_takes_most_of_it_out_of_the_targets(objective):
    np.testing.assert_allclose(objective.noise, 0.3, rtol=0.1)
    assert objective.alpha > 0
    assert np.std(targets_of(objective, ROWS) - CLEAN) < 0.5 * 0.3


def test_a_closed_curve_is_cut_and_not_folded():
    codes = m.warm_start(ROWS, 1, 0.3).codes[np.argsort(ANGLES), 0]
    steps = np.diff(codes, append=codes[0])
    assert np.sum(np.abs(steps) > 0.5 * np.ptp(codes)) % 2 == 1
    assert abs(steps[np.abs(steps) < 0.5 * np.ptp(codes)].sum()) > 0.9 * np.ptp(codes)


@pytest.mark.usefixtures("long_training")
def test_plain_adam_beats_a_plain_network_and_the_input(objective):
    optimizer, (_, clean, noisy) = optax.adam(optax.cosine_decay_schedule(5e-3, 2000)), ring(500)

    def error(objective):
        state = m.init_state(PARAMS, optimizer, KEY)
        trained = m.train(partial(loss, objective), state, optimizer, ROWS, steps=2000).params
        encode, decode = map(mlp, trained)
        return np.mean((jax.vmap(decode)(jax.vmap(encode)(noisy)) - clean) ** 2)

    assert error(objective) < 0.8 * min(error(Objective(variance=1.0)), 0.3**2)


@pytest.mark.usefixtures("no_rank_promotion")
def test_the_terms_take_turns_and_add_up_under_compose(objective):
    composed = m.compose({"mcae": (1.0, partial(loss, replace(objective, explained=0.0)))})
    jitted = jax.jit(chex.assert_max_traces(lambda step: composed(PARAMS, ROWS, KEY, step=step), 1))
    first, due, between = map(jitted, (0, PULL_STEPS, PULL_STEPS + 1))
    assert first[1]["mcae.chart"] > 0 == first[1]["mcae.curvature"]
    assert between[0] == pytest.approx(between[1]["mcae.reconstruction"])
    knee = objective.knee * objective.adapter.unit**2
    share = objective.alpha * due[1]["mcae.curvature"] / 4 / knee
    assert due[0] - between[0] == pytest.approx(4 * knee * np.log1p(share), rel=1e-2)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_it_follows_the_units(objective, unit):
    other = m.mcae_objective(pd.DataFrame(unit * (np.float64(ROWS) + 5)), 1)
    np.testing.assert_allclose(other.noise, unit * objective.noise, rtol=1e-3)
    assert other.alpha == pytest.approx(unit**4 * float(objective.alpha), rel=1e-2)


def test_given_values_are_used_and_other_columns_pass_through():
    rows, noise = ROWS.reshape(-1, 4, 5), np.where(np.arange(20) < 15, 0.3, 0).reshape(4, 5)
    given = m.mcae_objective(rows, 5, noise=noise, alpha=0.25, input_noise=0.7, chart=None)
    assert (given.alpha, given.chart) == (pytest.approx(0.25), None)
    np.testing.assert_allclose([given.noise, given.input_noise], [noise, 0 * noise + 0.7])
    np.testing.assert_allclose(targets_of(given, rows)[:, 3], rows[:, 3], atol=1e-6)
    assert "input noise 0.7; α = 0.25; chart None" in str(given)


def test_a_given_alpha_weighs_the_same_penalty(objective):
    def penalty(own):
        total, terms = loss(replace(own, chart=None), PARAMS, ROWS, KEY, step=0)
        return float(total - terms["reconstruction"])

    tripled = m.mcae_objective(ROWS, 1, alpha=np.asarray(3 * objective.alpha))
    assert penalty(tripled) == pytest.approx(3 * penalty(objective), rel=1e-2)


def test_noise_that_cannot_be_shown_neither_changes_the_targets_nor_flattens():
    found = m.mcae_objective(RANDOM.normal(size=(400, 6)) @ RANDOM.normal(size=(6, 6)), 5)
    assert (found.alpha, found.subspace) == (0, None)


@pytest.mark.parametrize("dimension", [32, 33])
def test_only_a_large_latent_is_measured_in_the_encoders_frame(dimension):
    rows = np.float32(np.random.default_rng(0).normal(size=(60, 50)))
    objective = m.mcae_objective(rows, dimension, alpha=1, chart=None)
    decode = mlp(random_layers(dimension, 64, 50))

    def blind(x):
        return jax.lax.stop_gradient(x[:dimension])

    curvature = jax.jit(lambda: objective(blind, decode, rows, KEY, step=0)[1]["curvature"])()
    assert (curvature == 0) == (dimension > 32)


def test_a_latent_on_a_circle_is_not_pulled(objective):
    encode, decode = (lambda x: x[:2] / jnp.linalg.norm(x[:2])), (lambda z: z @ TURN[:2])
    assert "chart" not in jax.eval_shape(partial(objective, encode, decode), ROWS, KEY, step=0)[1]


@pytest.mark.parametrize(("share", "factor"), [(0, 0), (0.15, 1 / 8), (0.3, 1), (4, 1)])
def test_the_weight_rises_as_the_reconstructions_spread(share, factor):
    assert warm_up(share**0.5 * ROWS, ROWS, 0.5) == pytest.approx(factor, abs=1e-4)


@pytest.mark.parametrize("explained", [0, 1], ids=["by the logarithm", "by the warm-up"])
def test_a_speck_of_a_manifold_does_not_swamp_the_gradient(objective, explained):
    params = PARAMS[0], jax.tree.map(lambda leaf: 0.03 * leaf, PARAMS[1])

    @jax.jit
    def size(alpha):
        own = replace(objective, weight=alpha, knee=None, chart=None, explained=explained)
        slopes, terms = jax.grad(partial(loss, own), has_aux=True)(params, ROWS, KEY, step=0)
        return optax.tree.norm(slopes), terms["curvature"]

    (plain, _), (curved, curvature) = size(0.0), size(1e6)
    assert curvature > 100
    assert curved < (1.1 * plain if explained else 1e5)


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (ROWS * np.nan, {}, "NaN"),
        (ROWS[0], {}, "one sample per row"),
        ({"x": ROWS}, {}, "one array"),
        (ROWS, {"latent_dim": 21}, "from 1 to 20"),
        (np.ones((30, 4)), {}, "all the rows are the same"),
        (1e20 * ROWS, {}, "too large"),
        (ROWS, {"input_noise": "auto"}, "input_noise must be numbers"),
        (ROWS, {"chart": "umap"}, "chart must be one of"),
        (ROWS, {"chart": ANGLES[:50]}, r"shape \(200, 1\)"),
        (ROWS, {"chart": 0 * ANGLES}, "vary among the rows"),
        (ROWS, {"alpha": -1}, "alpha must"),
        (ROWS, {"noise": [0.1, 0.2]}, "2 levels for 20"),
    ],
)
def test_bad_input_is_refused(rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        m.mcae_objective(rows, **{"latent_dim": 1} | options)


def test_a_batch_of_another_shape_is_refused(objective):
    with pytest.raises(ValueError, match=r"samples of shape \(20,\)"):
        loss(objective, PARAMS, ROWS[:, :5], KEY, step=0)


def test_bfloat16_rows_and_sparse_tables_are_taken():
    narrow = m.mcae_objective(jnp.asarray(ROWS, jnp.bfloat16), 1)
    np.testing.assert_allclose(narrow.noise, 0.3, rtol=0.15)
    sparse = pd.DataFrame(ROWS).astype(pd.SparseDtype(np.float32, 0))
    np.testing.assert_allclose(m.estimate_noise(sparse), m.estimate_noise(ROWS))


@pytest.mark.usefixtures("float64")
def test_the_targets_keep_float64s_digits_and_a_float32_batch_stays_so():
    def error(shift, dtype=np.float64):
        rows = dtype(np.float64(ROWS) + shift)
        own = m.mcae_objective(rows, 5, noise=0.3, alpha=0, chart=None)
        return own(lambda x: x[:5], lambda z: jnp.full(20, shift, dtype), rows, KEY, step=1)[0]

    assert error(1e8) == pytest.approx(float(error(0.0)), rel=1e-6)
    assert error(0.0, np.float32).dtype == np.float32


def test_the_objectives_own_products_ask_for_full_precision(objective):
    call = partial(replace(objective, weight=None), lambda x: x[:1], lambda z: jnp.tile(z, 20))
    lines = jax.jit(call).lower(ROWS, KEY, step=0).as_text().splitlines()
    assert {"HIGHEST" in line for line in lines if "dot_general" in line} == {True}
