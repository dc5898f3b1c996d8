"""Every shipped config, with its own networks, for two steps on stand-in rows."""

import jax
import numpy as np
import pytest

from inae_jax.commands import experiment as inae
from mcae_jax.commands.configs import load_shipped, shipped_names
from mcae_jax.commands.data.splits import Rows, Splits
from mcae_jax.commands.experiments import methods
from mcae_jax.commands.experiments import scoring as training
from mcae_jax.commands.experiments.plan import Plan, expand, resolve
from mcae_jax.commands.experiments.runner import Cell
from mcae_jax.commands.experiments.scoring import McaePlan, McaeSetup

SHAPES = {"sine": (2,), "s_curve": (3,), "poses": (25, 3), "tfds:cifar10": (32, 32, 3)}
SHAPES["tfds:svhn_cropped"] = SHAPES["tfds:cifar10"]


def stand_in(data, count):
    """Two classes, one darker than the other, with other rows in each split."""
    labels, shape = np.arange(count) % 2, SHAPES.get(data.source, (28, 28))
    draws = np.random.default_rng(0).random((3, count, *shape), np.float32)
    draws[:, labels == 1] /= 2
    return Splits(*(Rows(rows, rows, labels, 1.0) for rows in draws))


def load_mcae(name):
    source = ["data.source=poses"] if name.startswith("poses") else []
    plan = load_shipped(McaePlan, "mcae-experiments", name, source)
    return plan, [condition.setups[0] for condition in expand(plan, McaeSetup)]


def resolved(plan, module):
    return {name: resolve(name, entry, module) for name, entry in plan.compared().items()}


@pytest.mark.parametrize("shelf", ["mcae-experiments", "inae-experiments"])
def test_each_experiment_has_two_scales_with_pca_and_equal_grids(shelf):
    names = shipped_names(shelf)
    assert sorted(names) == sorted(
        {n.removesuffix("_full") + e for n in names for e in ("", "_full")}
    )
    for name in names:
        plan = load_shipped(McaePlan, shelf, name)
        found = resolved(plan, methods if shelf.startswith("mcae") else inae.methods)
        assert "pca" in found
        assert len({len(method.coefficients) for method in found.values()} - {1}) <= 1


FULL = [name for name in shipped_names("mcae-experiments") if name.endswith("_full")]


@pytest.mark.parametrize("name", FULL)
@pytest.mark.slow
def test_mcae_at_full_scale(name):
    """Its first and last condition; the contract suite runs the other methods' terms."""
    plan, setups = load_mcae(name)
    found = resolved(plan, methods)
    for setup in {setup.model: setup for setup in (setups[0], setups[-1])}.values():
        # With curvature, a step of the full convolutional networks takes a teraflop.
        method = found["ae" if setup.model.network != "dense" or "mcae" not in found else "mcae"]
        brief = setup.train.model_copy(update={"max_steps": 2, "report_every": 1, "together": 1})
        cell = Cell(setup.model_copy(update={"train": brief}), method, method.coefficients[0], 0)
        _, [(params, scores)] = training.train_cells([cell], [stand_in(setup.data, 2)])
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params))
        assert scores[1] != scores[0]


@pytest.mark.parametrize("name", ["variants_full", "table2_full"])
@pytest.mark.slow
def test_inae_at_full_scale(name):
    overrides = ["model.steps_per_round=2", "model.rounds=1"]
    plan = load_shipped(Plan, "inae-experiments", name, overrides)
    setup = expand(plan, inae.InaeSetup)[0].setups[0]
    cell = Cell(setup, resolved(plan, inae.methods)["inae"], 2.0, 0)
    (outcome,) = inae.score_cells([cell], [stand_in(setup.data, 20)])
    assert outcome[f"test_error_{len(setup.model.hidden)}"] <= 0.1
