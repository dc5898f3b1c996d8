import pytest

from mcae_jax.commands.configs import load_config, shipped_names
from mcae_jax.commands.experiments.scoring import McaePlan
from mcae_jax.errors import InputError
from mcae_jax.runs import RunSettings

MINIMAL = "data: {source: sine}\r\nmodel: {latent_dim: 1}\r\ncurvature: {alpha: 1e-2}\r\n"


def load(name, *overrides):
    return load_config(RunSettings, "mcae", str(name), overrides)


@pytest.mark.parametrize("name", shipped_names("mcae"))
def test_shipped_configs_use_curvature(name):
    assert load(name).curvature.alpha != 0


def test_a_given_alpha_is_the_papers_and_none_brings_the_objective():
    given, chosen = load("digits", "curvature.alpha=0.1").curvature, load("digits").curvature
    assert (given.noise, given.every, chosen.noise, chosen.every) == (0, 1, "auto", 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_and_its_overrides(tmp_path, encoding):
    (tmp_path / "own.yaml").write_bytes(MINIMAL.encode(encoding))
    settings = load(tmp_path / "own.yaml", "model.hidden=[3,4]", "train.learning_rate=1e-4")
    assert settings.model.hidden == (3, 4)
    assert (settings.curvature.alpha, settings.train.learning_rate) == (0.01, 1e-4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("curvature.alhpa=1", r"did you mean curvature.alpha\?"),
        ("alpha=1", r"did you mean curvature.alpha\?"),
        ("model.epochs=1", r"did you mean train.epochs\?"),
        ("trian.epochs=1", r"did you mean train\?"),
        ("train.epochs=0", "train.epochs: .* greater than 0"),
        ("train.epochs=true", "train.epochs: .*True"),
        ("curvature.alpha=.nan", "finite"),
        ("model.output=cube", "'sigmoid' or 'sphere'"),
        ("curvature.inverse=newton_schulz", "needs method='paper'"),
        ("seed", "key=value"),
        ("data.source.name=x", "not a section"),
        ("model.hidden=[1", "not valid YAML"),
    ],
)
def test_a_wrong_setting_names_the_fix(override, message):
    with pytest.raises(InputError, match=message):
        load("sine", override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold settings"),
        ("data: {source: sine}", "model is missing"),
        (MINIMAL + "model: {latent_dim: 2}", "line 4: 'model' is repeated"),
        ("#" * 200_000, "too large"),
    ],
    ids=["empty", "incomplete", "repeated", "huge"],
)
def test_a_wrong_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "own.yaml").write_bytes(text.encode())
    with pytest.raises(InputError, match=message):
        load(tmp_path / "own.yaml")


def test_an_override_changes_only_the_entry_that_it_names():
    def conditions(name, *overrides):
        return load_config(McaePlan, "mcae-experiments", name, overrides).conditions

    sizes = conditions(
        "grey_size", "conditions.images.3000=null", "conditions.images.1000.data.x=1e-3"
    )
    assert list(sizes["images"]) == [1000, 2000]
    assert sizes["images"][1000]["data"]["x"] == 0.001
    sets = conditions("densities_full", "conditions.dataset.mnist.train.epochs=5")["dataset"]
    assert (sets["mnist"]["train"]["epochs"], sets["kmnist"]["train"]["epochs"]) == (5, 1000)
