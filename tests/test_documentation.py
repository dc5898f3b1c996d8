import doctest
import importlib
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import inae_jax
import mcae_jax
from mcae_jax.denoiser.models.stage import Linear

ROOT = Path(__file__).parents[1]
MODULES = sorted({getattr(p, name).__module__ for p in (inae_jax, mcae_jax) for name in p.__all__})
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def code_in(page):
    return "\n".join(re.findall("```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))


def has_examples(module):
    return ">>>" in inspect.getsource(importlib.import_module(module))


@pytest.fixture
def short_training(monkeypatch):
    """For code that asserts nothing about what it learns. `MCAE`'s docstring trains networks."""
    train, fit = mcae_jax.train, inae_jax.InAE.fit

    def train_briefly(*args, steps, **options):
        return train(*args, steps=min(steps, 4), **options)

    def fit_briefly(model, *args):
        return fit(model.set_params(steps_per_round=2), *args)

    monkeypatch.setattr(mcae_jax, "train", train_briefly)
    monkeypatch.setattr(inae_jax.InAE, "fit", fit_briefly)
    monkeypatch.setattr("mcae_jax.denoiser.fit.STAGES", [Linear])


@pytest.mark.parametrize(
    "name", ["plain_function", "linen_model", "nnx_model", "conditional_decoder"]
)
@pytest.mark.slow
def test_examples_recover_the_curve(name, request):
    if name == "nnx_model":
        request.getfixturevalue("nnx")
    noise_variance = 0.2**2
    assert runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["error"] < noise_variance / 4


@pytest.mark.slow
def test_the_example_with_all_three_terms_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = ROOT / "examples/all_three_terms.py"
    first, second = (runpy.run_path(str(path)) for _ in range(2))
    assert (first["state"].step, second["state"].step) == (300, 600)
    assert float(second["metrics"]["fit"]) < first["x"].var(axis=0).sum() / 2


@pytest.mark.slow
@pytest.mark.usefixtures("nnx", "long_training")
def test_the_penalty_flattens_the_variational_autoencoder_and_lowers_its_test_loss():
    found = runpy.run_path(str(ROOT / "examples/convolutional_vae.py"))
    assert found["curvature"]["with"] < found["curvature"]["without"] / 2
    assert found["test_loss"]["with"] < found["test_loss"]["without"] - 0.2
    assert found["problems"] == []


@pytest.mark.slow
def test_the_frechet_mean_of_a_ring_is_its_centre():
    found = runpy.run_path(str(ROOT / "examples/frechet_mean.py"))
    assert found["error"] < 1e-3 < 0.1 < found["plain_error"]


@pytest.mark.parametrize("module", list(filter(has_examples, MODULES)))
def test_docstring_examples(module):
    result = doctest.testmod(importlib.import_module(module), optionflags=doctest.ELLIPSIS)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_code_in_the_docs_runs(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "assert " not in code_in(page):
        request.getfixturevalue("short_training")
    exec(code_in(page), {"__name__": "docs"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_python_escapes_the_tests_under_another_fence(page):
    fences = re.findall(r"(?m)^ *```(.*)", page.read_text(encoding="utf-8"))
    assert set(fences[::2]) <= {"python", "sh", "text", "yaml"}


def test_the_api_reference_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    public = [f"{p.__name__}.{name}" for p in (inae_jax, mcae_jax) for name in p.__all__]
    assert sorted(re.findall(r"(?m)^::: (\w+\.\w+)$", page)) == sorted(public)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_library_loads_no_part_of_the_application():
    script = """
import sys
from inae_jax import InAE, knn_graph
from mcae_jax import geodesic, load_run, mcae_objective, train
layers = {name.split(".")[1] for name in sys.modules if "ae_jax." in name}
assert "objective" in layers and not layers & {"denoiser", "files", "commands"}, layers
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_importing_is_light_and_starts_no_backend():
    script = """
import sys, inae_jax.commands.cli, mcae_jax.commands.cli
assert "jax" not in sys.modules
import jax
settings = dict(jax.config.values)
from inae_jax import *
from mcae_jax import *
assert "tensorflow_datasets" not in sys.modules
assert all(jax.config.values[name] == value for name, value in settings.items())
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.devices("cpu")) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
