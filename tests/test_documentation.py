import doctest
import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import inae_jax
import mcae_jax

ROOT = Path(__file__).parents[1]
MODULES = sorted({getattr(p, name).__module__ for p in (inae_jax, mcae_jax) for name in p.__all__})
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_in(page):
    return "\n".join(re.findall("```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))


@pytest.mark.parametrize(
    "name", ["plain_function", "linen_model", "nnx_model", "conditional_decoder"]
)
def test_examples_recover_the_curve(name, request):
    if name == "nnx_model":
        request.getfixturevalue("nnx")
    noise_variance = 0.2**2
    assert runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["error"] < noise_variance / 4


def test_the_example_with_all_three_terms_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = ROOT / "examples/all_three_terms.py"
    first, second = (runpy.run_path(str(path)) for _ in range(2))
    assert (first["state"].step, second["state"].step) == (300, 600)
    assert float(second["metrics"]["fit"]) < first["x"].var(axis=0).sum() / 2
    assert len(path.read_text().splitlines()) <= 50


def test_the_frechet_mean_of_a_ring_is_its_centre():
    found = runpy.run_path(str(ROOT / "examples/frechet_mean.py"))
    assert found["error"] < 1e-3 < 0.1 < found["plain_error"]


def test_docstring_examples():
    modules = map(importlib.import_module, MODULES)
    results = [doctest.testmod(module, optionflags=doctest.ELLIPSIS) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_in(page), {"__name__": "docs"})


def test_the_api_reference_is_built_from_todays_docstrings():
    built = runpy.run_path(str(ROOT / "docs/build_api.py"))["reference"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == built, "run docs/build_api.py"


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


def test_importing_is_light_and_starts_no_backend():
    script = """
import sys, inae_jax.cli, mcae_jax.cli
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
