"""Takes the tree of a model that an earlier release saved to today's."""

import math
from typing import Any

import numpy as np

from mcae_jax.denoiser.models.autoencoder import group_means
from mcae_jax.denoiser.points import tracked_columns
from mcae_jax.denoiser.records import record_columns
from mcae_jax.denoiser.settings import Settings
from mcae_jax.noise.axes import Axes
from mcae_jax.noise.kinds import family
from mcae_jax.storage.formats import FORMAT

Tree = dict[str, Any]
Names = list[str] | None


def upgraded(tree: Tree, version: int, settings: Settings, names: Names) -> Tree:
    for step in range(version, FORMAT):
        tree = UPGRADES[step](tree, settings, names)
    return tree


def _from_format_1(tree: Tree, settings: Settings, names: Names) -> Tree:
    """The numbers here were constants of the release that wrote it.

    Its noise was never shown, so it claims no gain.
    """
    facts = tree["account"] | {"outcome": "cannot tell", "share_left": None, "gain": None}
    centre, varying, unit = (np.array(tree["columns"][n]) for n in ("centre", "varying", "unit"))
    weights = {key: float(weight) for key, weight in tree["blend"].items() if weight}
    projects = facts["latent_dim"] <= 4 or not settings.noisy
    stages = {
        "linear": {"axes": tree["manifold"]["axes"]},
        "manifold": {
            "manifold": tree["manifold"],
            "projector": {"iterations": 5 * projects},
            "alpha": facts["alpha"],
            "steps": facts["steps"],
        },
    }
    if whole_row := tree.get("whole_row"):
        stages["whole_row"] = whole_row | {"gating": {"rate": 0.3, "least_emphasis": 0.05}}
    if cellwise := tree.get("cellwise"):
        stages["cellwise"] = {
            "params": cellwise["params"],
            "neighbours": cellwise["likeness"] | {"columns": cellwise["likeness"]["neighbours"]},
            "ring_ends": {"0": 2, "1": 4, "2": 8, "3": 16},
        }
    edges = np.array(settings.bounds or (-math.inf, math.inf))[:, None]
    axes = Axes(**tree["manifold"]["axes"])
    # A denoiser's error is about its response, which for a curve is below the linear model's.
    responses = np.minimum(axes.vectors**2 @ axes.gains, max(facts["noise_left"], 0))
    pipeline = {
        "stages": stages,
        "weights": weights,
        "limits": (edges - centre[varying]) / unit,
        "clipped": tree["clipped"],
        "jump_deviations": np.full(len(unit), 5.0 if settings.noisy else math.inf),
        "responses": responses,
        "unlearnt": 0.3 * responses.mean(),
    }
    level, given = unit**2 * settings.noisy, settings.noise != "auto"
    if not given:  # Columns that no other predicts, at a level of their own, were flattened.
        signal = axes.vectors**2 @ (axes.variances * axes.gains**2)
        level *= (signal > 0.02) | np.isclose(unit, np.median(unit))
    evidence = {"low": level * given, "level": level, "high": level}
    noise = {
        "unit": unit,
        "noisy": settings.noisy,
        "evidence": evidence,
        "kind": {"key": "gaussian"},
    }
    none = np.zeros(len(unit), bool)
    roles = {"discrete": none, "coded": none, "codes": np.zeros(0), "unsigned": none}
    return tree | {
        "columns": tree["columns"] | roles,
        "noise": noise,
        "pipeline": pipeline,
        "account": facts,
    }


def _from_format_2(tree: Tree, settings: Settings, names: Names) -> Tree:
    """It did not note which columns are records. Whole numbers show in their medians."""
    pipeline, columns, old = tree["pipeline"], tree["columns"], tree["account"]
    pipeline["excess_mse"], manifold = pipeline["unlearnt"], pipeline["stages"]["manifold"]
    manifold |= {"iterations": manifold["projector"]["iterations"], "codes": np.zeros(0)}
    kept = "outcome", "share_left", "gain", "pca_rank", "gaps", "jumps"
    facts = {name: old[name] for name in kept if name in old} | {"structure": old["verdict"]}
    centre, varying = np.asarray(columns["centre"]), np.asarray(columns["varying"])
    measured = varying[~np.asarray(columns["discrete"])]
    if not ("motion" in tree or settings.has_given_noise or (centre[measured] % 0.5).any()):
        are_counts = family(tree["noise"]["kind"]["key"]).grows
        records = record_columns(np.ones(len(centre), bool), names, are_counts)
        facts["records"] = measured[records[measured]].tolist()
    return tree | {"account": facts}


def _from_format_3(tree: Tree, settings: Settings, names: Names) -> Tree:
    """It kept the codes of single rows, and did not note which columns are tracked positions."""
    points, varying = None, np.asarray(tree["columns"]["varying"])
    if motion := tree.get("motion"):
        points = varying[np.asarray(motion["columns"])][np.asarray(motion["points"])]
    tree["tracked"] = tracked_columns(tree["shape"], names, points) & (not tree["dilation"])
    if tree["tracked"].any():
        tree["account"].setdefault("replaced", tree["account"].get("jumps", 0))
    manifold = tree["pipeline"]["stages"]["manifold"]
    codes = np.asarray(manifold.pop("codes"))
    manifold["group_means"] = group_means(codes) if len(codes) else codes
    return tree


# Each takes its format's tree to the next one's.
UPGRADES = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}
