"""What the objective chooses on few rows, and networks in the rows' own units."""

import subprocess
import sys
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import check_grad
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

import mcae_jax as m
from decoders import mlp, random_layers
from mcae_jax.display import progress_bar
from mcae_jax.objective.loss import PULL_STEPS, Objective
from mcae_jax.objective.manifold import Process

KEY, RANDOM = jax.random.key(0), np.random.default_rng(0)
PLACES = RANDOM.uniform(-0.6, 0.6, 130)
PULSES = np.exp(-(((np.linspace(-1, 1, 24) - PLACES[:, None]) / 0.3) ** 2))
ROWS, NEW = np.split(np.float32(PULSES), [30])
PARAMS = random_layers(24, 32, 32, 1), random_layers(1, 32, 32, 24, seed=1)


@pytest.fixture(scope="module")
def objective():
    return m.mcae_objective(ROWS, 1)


@partial(jax.jit, static_argnames="adapts")
def reconstructed(objective, rows, new, adapts=True):
    def networks(params):
        return objective.adapt(*map(mlp, params)) if adapts else tuple(map(mlp, params))

    def loss(params, step):
        return objective(*networks(params), rows, jax.random.fold_in(KEY, step), step=step)[0]

    def update(state, step):
        changes, moments = optimizer.update(jax.grad(loss)(state[0], step), state[1])
        return (optax.apply_updates(state[0], changes), moments), None

    optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, 1500))
    (params, _), _ = jax.lax.scan(update, (PARAMS, optimizer.init(PARAMS)), jnp.arange(1500))
    encode, decode = networks(params)
    return jax.vmap(lambda row: decode(encode(row)))(new)


def error(found, true):
    return float(np.sum((np.float64(found) - true) ** 2) / np.sum((true - true.mean(axis=0)) ** 2))


def test_few_clean_rows_get_a_curved_manifold_and_a_penalty(objective):
    assert not objective.is_flat
    assert objective.alpha > 0
    assert objective.held_out[0] < 0.01 < 0.3 < objective.held_out[1]
    assert "75% virtual rows" in str(objective)


@pytest.mark.parametrize(("unit", "background"), [(1, 0), (1, 300), (1e-12, 0), (1e6, 1e8)])
def test_adapted_networks_learn_rows_in_any_unit(unit, background):
    rows, new = (np.float32(unit * np.float64(each) + background) for each in (ROWS, NEW))
    found = reconstructed(m.mcae_objective(rows, 1), rows, new)
    assert error(found, np.float64(new)) < 0.003


def test_without_adapt_it_beats_a_plain_network(objective):
    ours, plain = (
        error(reconstructed(each, ROWS, NEW, adapts=False), NEW)
        for each in (objective, Objective(variance=1.0))
    )
    assert ours < plain


def test_rows_that_show_no_bend_are_reconstructed_as_by_pca():
    clean = RANDOM.normal(size=(130, 1)) * RANDOM.normal(size=24)
    rows, new = np.split(np.float32(clean + RANDOM.normal(0, 0.1, clean.shape)), [30])
    pca, flat = PCA(1).fit(rows), m.mcae_objective(rows, 1)
    assert flat.chart_name == "flat"
    linear = error(pca.inverse_transform(pca.transform(new)), clean[30:])
    assert error(reconstructed(flat, rows, new), clean[30:]) == pytest.approx(linear, rel=0.02)


def test_a_coil_with_a_gap_is_not_folded():
    turns = np.r_[np.linspace(0, 5, 14), np.linspace(7, 9.4, 8)]  # Wider than the pitch.
    rows = np.c_[np.cos(turns), np.sin(turns), turns / 4]
    coil = m.mcae_objective(rows, 1)
    pieces = np.split(coil.chart.codes_of(coil.adapter.standard(rows))[:, 0], [14])
    assert all(len(set(np.sign(np.diff(piece[::2])).tolist())) == 1 for piece in pieces)
    assert max(piece.min() for piece in pieces) > min(piece.max() for piece in pieces)


@pytest.mark.parametrize("chart", ["flat", "pca", "isomap", PLACES[:30]], ids=lambda x: str(x)[:6])
def test_a_chart_can_be_named_or_given(chart):
    name = m.mcae_objective(ROWS, 1, chart=chart).chart_name
    assert name.startswith(chart if isinstance(chart, str) else "given")


@pytest.mark.parametrize("shape", [(4, 2), (5, 40), (12, 2, 3)])
def test_the_fewest_rows_and_columns_give_a_finite_loss(shape):
    rows = RANDOM.normal(size=shape)
    own, size = m.mcae_objective(rows, 1), rows[0].size
    pair = own.adapt(lambda x: x.ravel()[:1], lambda z: jnp.tile(z, size).reshape(shape[1:]))
    assert np.isfinite(jax.jit(partial(own, *pair))(rows, KEY, step=PULL_STEPS)[0])


def test_a_sweep_of_parameters_is_judged_as_its_shuffled_rows_are():
    widths, places = np.meshgrid(np.linspace(0.03, 0.08, 12), np.linspace(0.2, 0.8, 5))
    steps = np.linspace(0, 1, 50) - places.T.reshape(-1, 1)
    assert m.mcae_objective(np.tanh(steps / widths.T.reshape(-1, 1)), 2).held_out[0] < 1e-3


def test_one_wild_row_does_not_spoil_the_manifold():
    rows = ROWS + np.float32(3 * (np.arange(30) == 3)[:, None] * RANDOM.normal(size=24))
    assert error(reconstructed(m.mcae_objective(rows, 1), rows, NEW), NEW) < 0.02


@pytest.mark.parametrize(("rows", "dimension"), [(np.eye(4), 3), (ROWS[[0, 1] * 5], 1)])
def test_rows_that_a_plane_fits_exactly_can_be_fitted(rows, dimension):
    assert np.isfinite(m.mcae_objective(rows, dimension).chart.points).all()


def test_the_loss_of_adapted_networks_has_no_unit_however_they_are_wrapped():
    def loss(unit, wrap):
        own = m.mcae_objective(rows := np.float32(unit) * ROWS, 1, chart=None, input_noise=0)
        pair = map(wrap, own.adapt(*map(mlp, PARAMS)))
        return float(jax.jit(partial(own, *pair))(rows, KEY, step=1)[0])

    wrapped = loss(2.0**-20, lambda network: jax.jit(lambda x: network(x)))
    assert wrapped == pytest.approx(loss(1, lambda network: network), rel=1e-4)


def test_only_the_first_part_of_a_tuple_is_adapted(objective):
    alone = objective.adapt(*map(mlp, PARAMS))
    paired = objective.adapt(*(lambda x, part=part: (mlp(part)(x), 7) for part in PARAMS))
    for network, other, value in zip(alone, paired, (NEW[0], np.ones(1)), strict=True):
        chex.assert_trees_all_close(other(value), (network(value), 7))


def test_the_slopes_of_the_likelihood_are_right():
    def cost(x):
        return Process(np.float64(ROWS[:9]), x[3:].reshape(9, 2), x[:3]).cost()

    start = RANDOM.normal(size=21)
    assert check_grad(lambda x: cost(x)[0], lambda x: np.append(*cost(x)[1:]), start) < 1e-4


@pytest.mark.usefixtures("no_rank_promotion")
def test_adapted_networks_take_batches_and_further_arguments(objective):
    encode, decode = objective.adapt(
        lambda x, shift: x[..., :1] + shift, lambda z: z * z @ ROWS[:1]
    )
    codes = encode(NEW, shift=2.0)
    chex.assert_trees_all_close(codes[3], encode(NEW[3], 2.0), atol=1e-5)
    chex.assert_trees_all_close(decode(codes)[3], decode(codes[3]), atol=1e-5)
    with pytest.raises(ValueError, match="adapted already"):
        objective.adapt(encode, decode)
    with pytest.raises(ValueError, match=r"samples of shape \(24,\), but rows have shape \(5,\)"):
        encode(NEW[0, :5], 0)


def test_a_latent_of_another_form_gets_no_linear_path(objective):
    encode, decode = objective.adapt(lambda x: {"a": x[:3]}, lambda z: 0 * jnp.tile(z["a"], 8))
    np.testing.assert_allclose(decode(encode(NEW[0])), ROWS.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"chart": None, "noise": 0.1}, {"chart": "flat"}])
def test_a_saved_objective_is_the_same_and_holds_no_row(options, tmp_path):
    saved = m.mcae_objective(ROWS, 1, **options)
    saved.save(path := tmp_path / "run/objective")
    loaded = m.load_objective(path)
    assert jax.tree.structure(loaded) == jax.tree.structure(saved)
    chex.assert_trees_all_equal(*map(jax.tree.leaves, (loaded, saved)))
    if chart := loaded.chart:
        points = loaded.adapter.restored(chart.points @ chart.axes.T)
        assert np.median(cdist(points, ROWS).min(axis=1)) > 0.01


def test_another_file_is_not_taken_for_an_objective(tmp_path):
    np.savez(tmp_path / "rows.npz", ROWS)
    (tmp_path / "notes").write_text("none")
    for name in "rows.npz", "notes":
        with pytest.raises(ValueError, match="no saved objective"):
            m.load_objective(tmp_path / name)


def test_progress_shows_only_after_its_delay(capsys, monkeypatch):
    with progress_bar(0, 2, True, delay=60):
        pass
    assert not capsys.readouterr().err
    monkeypatch.setattr("mcae_jax.objective.fit.SECONDS_WITHOUT_PROGRESS", 1e-9)
    m.mcae_objective(ROWS, 1)
    assert "2/2" in capsys.readouterr().err


def test_the_objective_loads_nothing_of_the_denoiser():
    script = "from mcae_jax import mcae_objective; import sys; print(*sys.modules)"
    assert "denoiser" not in subprocess.check_output([sys.executable, "-c", script], text=True)
