import numpy as np
import pytest
from command_line import assert_refused, contents, inae, mcae, read_csv

from mcae_jax.commands.data.splits import load_splits
from mcae_jax.settings import DataSettings

QUICK = ["model.hidden=[8]", "seeds=2", "train.together=2", "conditions.noise=[0.3]"]
OWN_LOSS = """
import jax

TRACES = []

def shrunk(encode, decode, rows, coefficient, key, power):
    TRACES.append(key)
    assert len(TRACES) == 1, "a new coefficient was compiled anew"
    return ((jax.vmap(decode)(jax.vmap(encode)(rows)) - rows * coefficient**power) ** 2).mean()
"""


def means(folder, metric, name="results.csv"):
    rows = read_csv(folder / name)
    return {
        (r["method"], r["coefficient"]): float(r["mean"]) for r in rows if r["metric"] == metric
    }


@pytest.mark.slow
def test_every_method_of_table1_learns_and_a_second_run_only_reports(tmp_path):
    command = ["experiment", "table1", *QUICK, "train.epochs=200", "train.learning_rate=0.02"]
    first = mcae(*command, "--out", tmp_path)
    errors = {method: mean for (method, _), mean in means(tmp_path, "mse").items()}
    assert " ".join(errors) == "ae ae_early weight_decay vae dae rcae dcae dhae irae nrae mcae pca"
    assert max(errors.values()) < 0.3  # The data's variance is 1.9.

    def pca_error(seed):
        train, _, test = load_splits(DataSettings(source="sine", noise=0.3), seed)
        mean = train.noisy.mean(axis=0)
        return np.mean(((test.clean - mean) @ np.linalg.svd(train.noisy - mean)[2][1]) ** 2) / 2

    assert errors["pca"] == pytest.approx((pca_error(0) + pca_error(1)) / 2, rel=1e-4)
    swept = means(tmp_path, "validation_mse", "search.csv")
    assert len({mean for (method, _), mean in swept.items() if method != "ae_early"}) == 9 * 7 + 2
    before = contents(tmp_path)
    second = mcae(*command, "--out", tmp_path)
    assert (second.stdout, second.stderr) == (first.stdout, "")
    assert contents(tmp_path) == before
    assert_refused(mcae("experiment", "isometry", "--out", tmp_path), "holds another run")


def test_a_users_function_is_one_entry_and_is_run_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN_LOSS)
    (tmp_path / "mine.yaml").write_text(
        "extends: table1\ncandidates:\n"
        "  mine: {function: mine.py:shrunk, coefficients: [0, 1, 2], options: {power: 1}}"
    )
    command = ["experiment", "mine.yaml", *QUICK, "methods=[mine]", "train.epochs=500", "workers=1"]
    assert mcae(*command, "--out", "out").exit_code == 0
    assert list(means(tmp_path / "out", "mse")) == [("mine", "1.0")]
    (tmp_path / "mine.py").write_text(OWN_LOSS.replace("coefficient**power", "coefficient / 2"))
    assert mcae(*command, "--out", "out").exit_code == 0
    assert list(means(tmp_path / "out", "mse")) == [("mine", "2.0")]


def test_early_stopping_and_denoising_are_what_they_say(tmp_path):
    images = np.random.default_rng(0).integers(100, 150, (300, 1, 1), np.uint8)
    np.save(tmp_path / "x.npy", np.tile(images, (1, 6, 6)))
    options = [f"data.source={tmp_path / 'x.npy'}", "data.train_rows=20", "data.test_rows=30"]
    options += ["model.latent_dim=8", "train.report_every=5", "conditions.noise=0.1", "seeds=1"]
    options += ["methods=[ae,ae_early,pca]", "figures=[]", "--out", tmp_path / "out"]
    assert mcae("experiment", "grey_noise", *options).exit_code == 0
    clean, noisy, psnr = (
        means(tmp_path / "out", n) for n in ("mse", "denoising_mse", "denoising_psnr")
    )
    assert noisy["ae_early", ""] < 0.85 * noisy["ae", ""]
    # A projection keeps the noise along 8 of the 36 axes.
    assert noisy["pca", ""] - clean["pca", ""] == pytest.approx(0.1**2 * 8 / 36, rel=0.2)
    assert psnr["pca", ""] == pytest.approx(-10 * np.log10(noisy["pca", ""]))


def test_the_figures_of_curves_are_drawn(tmp_path):
    figures = "figures=[scores,examples,manifolds,curvature,densities]"
    options = *QUICK, figures, "methods=[ae,pca]", "train.epochs=5", "--out", tmp_path
    assert mcae("experiment", "isometry", *options).exit_code == 0
    assert len(list(tmp_path.glob("*.png"))) == 5
    curvatures = means(tmp_path, "curvature")
    assert curvatures["ae", ""] > curvatures["pca", ""] == 0


@pytest.mark.parametrize("shape", [(22, 3), (8, 8)])
def test_poses_and_images_are_drawn(tmp_path, shape):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((1100, *shape)))
    source, out = f"data.source={tmp_path / 'x.npy'}", tmp_path / "out"
    assert mcae("experiment", "poses", source, "methods=[pca]", "--out", out).exit_code == 0
    assert (out / "examples.png").exists()
    assert [r["noise"] for r in read_csv(out / "results.csv") if "denoising" in r["metric"]] == [
        "0.05",
        "0.1",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["table1", "methods=[mace]"], "none of the candidates"),
        (["table1", "data.noise=0.5"], "set conditions.noise=[...]"),
        (
            ["table1", "candidates.mcae.coeficients=[1]"],
            "did you mean candidates.NAME.coefficients",
        ),
        (["table1", "candidates.new={}"], "new was not found"),
        (["table1", "candidates.new.function=absent.py:f"], "absent.py is missing"),
        (["table1", "candidates.mcae.options.pints=3"], "unexpected keyword argument 'pints'"),
        (["table1", "model.latent_dim=2"], "must be below the 2 values"),
        (["table1", "data.validation_rows=0"], "validation_rows above 0"),
        (["table1", "figures=[densities]"], "model.curvature_points"),
        (["table1", "candidates.mcae.options.points=0"], "points: Input should be greater than 0"),
        (["table1", "candidates.mcae={}"], "mcae needs values of alpha"),
        (["table1", "candidates.ae.coefficients=[1]"], "ae takes none"),
        (["table1", "train.checkpoint_every=5"], "only finished cells"),
        (["densities", "conditions.dataset.mnsit=null"], "null only removes one that exists"),
        (["poses"], "data.source is missing"),
        (["grey_noise", "data.source=absent"], "absent is missing"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(tmp_path, arguments, cause):
    assert_refused(mcae("experiment", *arguments, "--out", tmp_path / "out"), cause)
    assert not (tmp_path / "out").exists()


def test_inae_scores_both_layers_and_labels_generated_tasks(tmp_path):
    small = [f"data.{part}_rows=40" for part in ("train", "validation", "test")]
    small += ["model.hidden=[4,4]", "model.steps_per_round=3", "model.batch_size=1", "seeds=1"]
    result = inae(
        "experiment", "variants", "conditions.task=[rectangles]", *small, "--out", tmp_path
    )
    assert "rectangles (generated)" in result.stdout
    rows = read_csv(tmp_path / "results.csv")
    assert {row["task"] for row in rows} == {"rectangles (generated)"}
    assert len([row for row in rows if row["metric"].startswith("error")]) == 7 * 2
    # Pixels and PCA have too many features for an eigenvalue from 40 rows.
    swept = means(tmp_path, "test_eigenvalue_2", "search.csv")
    assert len(set(swept.values())) == len(swept) == 5 * 3


@pytest.mark.parametrize(("name", "cause"), [("ae", "rounds"), ("pca", "whole number")])
def test_inae_checks_every_coefficient_first(tmp_path, name, cause):
    config = tmp_path / "plan.yaml"
    candidates = {name: {"coefficients": [1, 1.5]}}
    config.write_text(str({"title": "t", "data": {"source": "moons"}, "candidates": candidates}))
    assert_refused(inae("experiment", config, "--out", tmp_path / "out"), cause)
    assert not (tmp_path / "out").exists()
