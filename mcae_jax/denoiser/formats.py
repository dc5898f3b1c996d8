"""Maps each saved format to today's objects. Nothing else knows how a model is stored.

A model is a tree of named values, which follows the fields of its parts. Their classes can move
freely, but a field that is added or renamed needs a new format and an entry in `UPGRADES`. The
account is the exception: a release skips the facts that it does not know, so a new one needs only
a default.
"""

import dataclasses
import json
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from flax.serialization import to_state_dict
from flax.traverse_util import flatten_dict, unflatten_dict

from mcae_jax.core.config.schema import validated
from mcae_jax.core.errors import InputError
from mcae_jax.core.storage import checkpoints
from mcae_jax.core.storage.fingerprint import fingerprint
from mcae_jax.core.storage.run_folder import claim_folder, describing
from mcae_jax.core.storage.version import FORMAT
from mcae_jax.denoiser.account import Account
from mcae_jax.denoiser.axes import Axes
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.estimator_settings import Settings
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.noise.kinds import KINDS, Gaussian
from mcae_jax.denoiser.noise.model import NoiseModel
from mcae_jax.denoiser.pipeline import Pipeline
from mcae_jax.denoiser.positions import tracked_columns
from mcae_jax.denoiser.records import record_columns
from mcae_jax.denoiser.stages.order import STAGES
from mcae_jax.denoiser.stages.stage import Stage
from mcae_jax.denoiser.temporal.motion import Motion

KIND = "MCAE denoiser"

Tree = dict[str, Any]
Names = list[str] | None


def save_fitted(folder: Path, fitted: Fitted, names: Names) -> None:
    arrays, notes, checksum = _encoded(fitted)
    with suppress(OSError, InputError):  # It may be there already, in an earlier format.
        there, its_names = load_fitted(folder)
        if (_encoded(there)[2], there.settings, its_names) == (checksum, fitted.settings, names):
            return
    facts = {"shape": fitted.shape, "account": dataclasses.asdict(fitted.account)}
    claim_folder(
        folder, KIND, fitted.settings, feature_names=names, **facts, model_checksum=checksum
    )
    checkpoints.write_model(folder, {"model": arrays}, notes)


def load_fitted(folder: Path) -> tuple[Fitted, Names]:
    with describing(folder, KIND) as description:
        settings, names = validated(Settings, description["config"]), description["feature_names"]
        shape, facts = tuple(description["shape"]), description["account"]
        if "noise_left" in facts:  # Format 1 was never judged by evidence, so it claims no gain.
            facts |= {"outcome": "cannot tell", "share_left": None, "gain": None}
        lists = {name: tuple(v) for name, v in facts.items() if isinstance(v, list)}
        known = (f.name for f in dataclasses.fields(Account))
        account = Account(**{name: (facts | lists)[name] for name in known if name in facts})
    saved = checkpoints.read_checkpoint(folder)
    (arrays,) = saved.items.values()
    notes = {path: np.array(v) if isinstance(v, list) else v for path, v in saved.notes.items()}
    tree = unflatten_dict(arrays | notes, sep=".")
    for version in range(saved.format, FORMAT):
        tree = UPGRADES[version](tree, settings, facts)
    columns, noise = _decoded(Columns, tree["columns"]), _decoded(NoiseModel, tree["noise"])
    pipeline = _decoded(Pipeline, tree["pipeline"])
    motion = _decoded(Motion, tree["motion"]) if "motion" in tree else None
    points = columns.varying[motion.columns][motion.points] if motion else None
    tracked = tracked_columns(shape, names, points)
    codes = np.asarray(tree["codes"]) if "codes" in tree else None
    fitted = Fitted(settings, shape, columns, noise, pipeline, account, tracked, motion, codes)
    return fitted if "records" in facts else _with_later_facts(fitted, names), names


def _with_later_facts(fitted: Fitted, names: Names) -> Fitted:
    """For a model that was saved without them. Whole numbers show in their medians."""
    columns, replaced = fitted.columns, fitted.account.jumps * bool(fitted.tracked.any())
    fitted = fitted._replace(account=dataclasses.replace(fitted.account, replaced=replaced))
    if fitted.motion or (columns.centre[columns.varying[~columns.discrete]] % 0.5).any():
        return fitted
    whole = np.ones(len(columns.centre), bool)
    records = record_columns(whole, names, fitted.noise.kind, fitted.settings)
    return fitted.with_records(records[columns.varying] & ~columns.discrete)


def _encoded(fitted: Fitted) -> tuple[Tree, Tree, str]:
    """The arrays, the rest as JSON, where float64 keeps its digits, and a checksum of both."""
    stages = {stage.key: vars(stage) for stage in fitted.pipeline.stages}
    pipeline = vars(fitted.pipeline) | {"stages": stages}
    noise = fitted.noise._asdict() | {
        "kind": vars(fitted.noise.kind) | {"key": fitted.noise.kind.key}
    }
    parts = {"columns": fitted.columns, "noise": noise, "pipeline": pipeline}
    optional = {"motion": fitted.motion, "codes": fitted.codes}
    tree = to_state_dict(parts | {key: part for key, part in optional.items() if part is not None})
    leaves = {path: np.asarray(leaf) for path, leaf in sorted(flatten_dict(tree, sep=".").items())}
    arrays = {path: leaf for path, leaf in leaves.items() if leaf.dtype in (np.float32, np.int32)}
    notes = {path: leaf.tolist() for path, leaf in leaves.items() if path not in arrays}
    text = np.frombuffer(json.dumps(notes).encode(), np.uint8)
    return arrays, notes, fingerprint(text, *arrays.values())


def _decoded(kind: Any, tree: Any) -> Any:
    if kind == list[Stage]:
        return [_decoded(stage, tree[stage.key]) for stage in STAGES if stage.key in tree]
    kind = KINDS[tree["key"]] if kind is Gaussian else kind
    if (container := get_origin(kind)) in (list, tuple):
        return container(_decoded(get_args(kind)[0], tree[str(i)]) for i in range(len(tree)))
    names = getattr(kind, "_fields", None)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    if names is not None:
        hints = get_type_hints(kind)
        return kind(**{name: _decoded(hints[name], tree[name]) for name in names})
    return np.asarray(tree) if kind is np.ndarray else tree


def _from_format_1(tree: Tree, settings: Settings, facts: Tree) -> Tree:
    """The numbers here were constants of the release that wrote it."""
    centre, varying, unit = (np.array(tree["columns"][n]) for n in ("centre", "varying", "unit"))
    weights = {key: float(weight) for key, weight in tree["blend"].items() if weight}
    projects = facts["latent_dim"] <= 4 or not settings.noisy
    stages = {
        "linear": {"axes": tree["manifold"]["axes"]},
        "manifold": {
            "manifold": tree["manifold"],
            "projector": {"iterations": 5 * projects, "gauss_newton": True},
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
    axes = _decoded(Axes, tree["manifold"]["axes"])
    # A denoiser's error is about its response, which for a curve is below the linear model's.
    responses = np.minimum(axes.vectors**2 @ axes.gains, max(facts["noise_left"], 0))
    pipeline = {
        "stages": stages,
        "weights": weights,
        "limits": (edges - centre[varying]) / unit,
        "clipped": tree["clipped"],
        "jump_deviations": np.full(len(unit), 5.0 if settings.noisy else math.inf),
        "responses": responses,
        "refills": 5,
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
    return {"columns": tree["columns"] | roles, "noise": noise, "pipeline": pipeline}


# Each takes its format's tree to the next one's.
UPGRADES: dict[int, Callable[[Tree, Settings, Tree], Tree]] = {1: _from_format_1}
