import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

from mcae_jax import MCAE, extrinsic_curvature
from mcae_jax.commands.measures import fit_pca, mse
from mcae_jax.denoiser.models.pipeline import STAGES
from mcae_jax.denoiser.models.stage import Stage, StageFit
from mcae_jax.denoiser.models.training import Trainer
from mcae_jax.denoiser.saved import SCHEMA
from mcae_jax.noise.axes import fit_axes

pytestmark = pytest.mark.usefixtures("long_training")

BRIEF = {"latent_dim": 1, "alpha": 0.05, "max_steps": 150}


def fit(rows, max_steps=300, groups=None, **options):
    model = MCAE(max_steps=max_steps, random_state=0, verbose=False, **options)
    return model.fit(rows, groups=groups)


def wiener(rows, noise, new):
    return noise * fit_axes(rows / noise).shrink(new / noise)


def arc(count, seed):
    """Three quarters of a circle of radius 2, beside a constant column."""
    random = np.random.default_rng(seed)
    t = random.uniform(0, 1.5 * np.pi, count)
    clean = np.c_[2 * np.cos(t), 2 * np.sin(t), np.full(count, 0.1)]
    return clean, clean + random.normal(0, [0.1, 0.1, 0], clean.shape)


@pytest.fixture(scope="module")
def curve(long_training):
    return fit(arc(200, 0)[1])


@pytest.fixture(scope="module")
def brief(long_training):
    return fit(arc(200, 0)[1], **BRIEF)


@pytest.fixture(scope="module")
def peaks(long_training):
    """Images of a moving bar, fitted with gaps, and new ones clean and noisy."""
    random = np.random.default_rng(0)
    clean = np.exp(-(((np.linspace(0, 1, 40) - random.uniform(size=(600, 1))) / 0.06) ** 2))
    clean = clean.reshape(-1, 5, 8)
    noisy = clean + random.normal(0, 0.1, clean.shape)
    holed = np.where(random.random((400, 5, 8)) < 0.02, np.nan, noisy[:400])
    return fit(holed, 400, latent_dim=2, alpha=0.05, bounds=(0, np.inf)), noisy, clean


def test_a_curve_is_found_with_nothing_told(curve):
    clean, noisy = arc(300, 1)
    assert curve.latent_dim_ == 1
    np.testing.assert_allclose(curve.noise_, [0.1, 0.1, 0], rtol=0.15)
    assert mse(curve.denoise(noisy), clean) < 0.7 * mse(wiener(arc(200, 0)[1], 0.1, noisy), clean)
    assert np.median(curve.curvature(clean)) == pytest.approx(2 / 2**2, rel=0.3)
    assert "The data is curved" in curve.summary()


def test_all_stages_beat_wiener_and_keep_shape_and_bounds(peaks):
    model, noisy, clean = peaks
    denoised, flat = model.denoise(noisy[400:]), noisy.reshape(-1, 40)
    linear = wiener(flat[:400], 0.1, flat[400:]).clip(0).reshape(-1, 5, 8)
    assert mse(denoised, clean[400:]) < 0.8 * mse(linear, clean[400:])
    assert denoised.min() >= 0
    assert "cellwise network" in model.summary()
    assert (model.latent_dim_, model.alpha_, model.noise_.shape) == (2, 0.05, (5, 8))
    assert model.inverse_transform(model.transform(noisy[:3])).shape == (3, 5, 8)


def test_gaps_are_filled_and_a_jump_is_not_smeared(peaks):
    model, noisy, clean = peaks
    broken = noisy[400:].copy()
    broken[:, 1, 2], broken[:, 3, 4] = np.nan, broken[:, 3, 4] + 3
    assert model.jumps(broken)[:, 3, 4].all()
    assert model.jumps(broken).sum() <= len(broken) + 2
    errors = [
        mse(model.denoise(rows, noise="fitted", keep_jumps=False), clean[400:])
        for rows in (broken, noisy[400:])
    ]
    assert errors[0] < 1.5 * errors[1]
    assert np.isfinite(model.denoise(np.full((1, 5, 8), np.nan), noise="fitted")).all()


@pytest.mark.parametrize("method", ["denoise", "transform", "curvature"])
def test_a_row_does_not_depend_on_the_others(peaks, method):
    apply, rows = getattr(peaks[0], method), peaks[1][:20].copy()
    apply = partial(apply, noise="fitted") if method == "denoise" else apply
    rows[::3, 0, 0] = np.nan
    np.testing.assert_allclose(apply(rows[3:4]), apply(rows)[3:4], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("method", ["denoise", "transform", "curvature"])
def test_rounding_is_not_amplified(peaks, method):
    apply, rows = getattr(peaks[0], method), peaks[1][:200]
    nudged = rows * np.random.default_rng(0).normal(1, 1e-7, rows.shape)
    result = apply(rows)
    assert np.quantile(np.abs(apply(nudged) - result), 0.98) < 5e-6 * np.abs(result).max()


def test_constant_columns_come_back_exactly(curve):
    rows = np.array([[2, 0, 0.1], [0, 2, np.nan], [0, 2, 7]])
    assert curve.denoise(rows, noise="fitted")[:, 2].tolist() == [0.1, 0.1, 7]
    assert curve.inverse_transform([[0.3]])[0, 2] == 0.1


def test_encode_and_decode_are_the_transforms_as_pure_functions(curve):
    rows = arc(5, 1)[1]
    zs = jax.jit(jax.vmap(curve.encode))(rows)
    np.testing.assert_allclose(zs, curve.transform(rows), atol=1e-3)
    np.testing.assert_allclose(jax.vmap(curve.decode)(zs), curve.inverse_transform(zs), atol=1e-5)
    exact = float(jax.jit(lambda z: extrinsic_curvature(curve.decode, z))(zs[0]))
    assert curve.curvature(rows)[0] == pytest.approx(exact, rel=0.02)


def test_a_table_in_other_units_gives_the_same_table(brief):
    def table(rows):
        return pd.DataFrame(1000 * rows + [0, 1e7, 0], 5 + np.arange(len(rows)), ["x", "y", "c"])

    model, (clean, new) = fit(table(arc(200, 0)[1]), **BRIEF), arc(50, 1)
    denoised = model.denoise(table(new))
    pd.testing.assert_frame_equal(denoised, table(brief.denoise(new)), rtol=0, atol=10)
    codes = model.transform(table(new))
    assert list(codes) == ["mcae0"]
    assert list(model.inverse_transform(codes)) == ["x", "y", "c"]
    assert model.curvature(table(new)).index.equals(denoised.index)
    assert model.interpolate(*(table(clean).iloc[i] for i in (0, 1)), 4).shape == (4, 3)


def test_repeated_rows_and_the_same_seed_give_the_same_model(brief):
    rows = arc(200, 0)[1]
    twice = fit(np.tile(rows, (2, 1)), **BRIEF)
    np.testing.assert_array_equal(twice.denoise(rows), brief.denoise(rows))


def test_linear_data_gets_the_linear_model():
    random = np.random.default_rng(0)
    clean = random.normal(size=(1000, 3)) @ random.normal(size=(3, 12))
    rows = clean + random.normal(0, 0.5, clean.shape)
    model = fit(rows, groups=np.arange(1000) // 100)
    assert "A linear model is all" in model.summary()
    assert (model.latent_dim_, model.alpha_) == (3, 0)
    assert mse(model.denoise(rows), clean) < 1.02 * mse(wiener(rows, 0.5, rows), clean)
    assert not model.curvature(rows[:2]).any()


def test_independent_columns_are_noise_only_on_the_users_word():
    rows = np.random.default_rng(0).normal(5, 1, (1000, 12))
    untold, told = fit(rows), fit(rows, noise=1)
    np.testing.assert_array_equal(untold.denoise(rows), rows)
    assert untold.summary().startswith("Cannot tell")
    assert "12 column(s) (0, 1, " in untold.summary()
    assert "pure noise" in told.summary()
    assert mse(told.denoise(rows), np.full_like(rows, 5)) < 0.05


def test_few_clean_demonstrations_give_a_manifold_to_walk_on():
    def paths(angles):
        return np.linspace(0, 1, 6)[:, None] * np.c_[np.cos(angles), np.sin(angles)][:, None]

    shown, between = paths(np.linspace(0, 2, 10)), paths(np.linspace(0, 2, 7))
    model = fit(shown, noise=0, alpha=0.05)
    walk = model.interpolate(shown[0], shown[-1], 7)
    assert model.latent_dim_ == 1
    assert mse(walk, between) < 0.02 * mse(fit_pca(shown, 1)(between), between)


def test_the_shortest_path_keeps_to_the_rows_also_after_saving(peaks, tmp_path):
    """The rows lie on a curve, and the manifold has a dimension to spare for a short cut."""
    model, _, clean = peaks
    model.save(tmp_path / "model")
    model = MCAE.load(tmp_path / "model")
    ends = clean[np.argsort(clean.reshape(600, -1).argmax(axis=1))[[150, 350]]]
    straight, shortest = (model.interpolate(*ends, 20, shortest=s) for s in (False, True))
    strays = [
        np.linalg.norm(path[:, None] - clean[None], axis=(2, 3)).min(axis=1).max()
        for path in (straight, shortest)
    ]
    assert strays[1] < 0.5 * strays[0]
    np.testing.assert_allclose(shortest[[0, -1]], straight[[0, -1]], atol=1e-5)


def test_a_saved_model_gives_the_same_result_in_a_new_process(peaks, tmp_path):
    model, rows, _ = peaks
    model.save(tmp_path / "model")
    np.save(tmp_path / "rows.npy", rows[:40])
    program = (
        "import numpy as np, mcae_jax;"
        "np.save('out.npy', mcae_jax.MCAE.load('model').denoise(np.load('rows.npy')))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), model.denoise(rows[:40]), atol=1e-5)
    loaded = MCAE.load(tmp_path / "model")
    assert loaded.summary() == model.summary()
    assert loaded.get_params() == model.get_params() | {"verbose": True}
    np.testing.assert_array_equal(loaded.transform(rows[:5]), model.transform(rows[:5]))


def test_saving_never_replaces_another_model(curve, peaks, tmp_path):
    curve.save(tmp_path)
    with pytest.raises(ValueError, match="holds another run"):
        peaks[0].save(tmp_path)
    assert MCAE.load(tmp_path).latent_dim_ == 1


ROWS = np.random.default_rng(0).normal(size=(30, 3))


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (ROWS[:1], {}, "1 sample"),
        (ROWS[:, :1], {}, "in one column"),
        (ROWS * [1, np.inf, 1], {}, "infinity"),
        (ROWS * [1, np.nan, 1], {}, "column 1 is missing in every row"),
        (ROWS * 0, {}, "every column is constant"),
        (ROWS, {"latent_dim": 4}, "only 3 feature"),
        (ROWS, {"noise": [1, 2]}, "2 levels for 3 columns"),
        (ROWS, {"alpha": -1}, "alpha"),
        (ROWS, {"bounds": (1, 0)}, "lower bound must come first"),
        (ROWS + 128, {"bounds": (0, 1)}, "data's own units"),
        (ROWS, {"groups": [0] * 30}, "outside the largest group"),
        (ROWS, {"groups": [0, 1]}, "one label for each"),
    ],
)
def test_bad_input_is_refused_with_its_cause(rows, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(rows, **options)


def test_samples_of_another_shape_are_refused(peaks):
    with pytest.raises(ValueError, match=r"shape \(5, 8\), not \(8, 5\)"):
        peaks[0].denoise(np.zeros((2, 8, 5)))


def test_one_column_is_shrunk_when_the_noise_is_given():
    rows = 2 * ROWS[:, :1]
    assert 0.4 < fit(rows, noise=1).denoise(rows).std() / rows.std() < 1


def test_no_two_networks_start_alike():
    trainers = [Trainer(kind.title, None, None, seed, None) for kind in STAGES for seed in range(4)]
    seeds = [trainer.seed_for(fold) for trainer in trainers for fold in range(4)]
    assert len(set(seeds)) == len(seeds)


def test_a_network_that_diverges_is_named_and_does_no_harm():
    noisy = arc(200, 0)[1]
    with pytest.warns(RuntimeWarning, match="the manifold diverged, so its weights from step 0"):
        model = fit(noisy, latent_dim=1, alpha=3e38)
    assert np.isfinite(model.denoise(noisy)).all()


@dataclass(frozen=True)
class Rounding(Stage):
    """Pulls each cell towards the nearest multiple of `spacing`."""

    key, title = "rounding", "rounding"

    spacing: float

    @classmethod
    def fit(cls, data, earlier, trainer):
        stage = cls(spacing=10.0)
        predict = lambda fold, rows: stage.predict(rows, rows)  # noqa: E731
        return StageFit(predict, data.risk(predict), lambda: stage)

    def predict(self, rows, estimate):
        return rows - self.spacing * np.sin(2 * np.pi * rows / self.spacing) / (2 * np.pi)


def test_a_new_stage_needs_only_its_class_the_list_and_the_schema(tmp_path, monkeypatch):
    monkeypatch.setitem(SCHEMA, "rounding", "spacing")
    random = np.random.default_rng(0)
    clean = random.integers(-3, 4, (1000, 12))
    noisy = clean + random.normal(0, 0.1, clean.shape)
    STAGES.append(Rounding)
    try:
        model = fit(noisy, max_steps=1, noise=0.1)
        model.save(tmp_path)
        denoised = MCAE.load(tmp_path).denoise(noisy)
    finally:
        STAGES.remove(Rounding)
    assert "% rounding" in model.summary()
    assert mse(denoised, clean) < 0.3 * mse(noisy, clean)
