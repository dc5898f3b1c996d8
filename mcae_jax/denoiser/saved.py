"""The saved form of an `MCAE`: a tree of named values, by a written schema."""

import dataclasses
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mcae_jax.denoiser.fitted import Fitted, Statistics
from mcae_jax.denoiser.marks import Marks
from mcae_jax.denoiser.models.autoencoder import Manifold
from mcae_jax.denoiser.models.cellwise import Neighbours
from mcae_jax.denoiser.models.pipeline import STAGES, Pipeline
from mcae_jax.denoiser.models.stage import Stage
from mcae_jax.denoiser.models.whole_row import Gating
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.temporal.bands import Bands
from mcae_jax.denoiser.temporal.smoother import Motion
from mcae_jax.denoiser.upgrades import Names, Tree, upgraded
from mcae_jax.errors import InputError
from mcae_jax.noise.axes import Axes
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.evidence import Evidence
from mcae_jax.noise.family import Family
from mcae_jax.noise.kinds import family
from mcae_jax.noise.model import NoiseModel
from mcae_jax.settings import validated
from mcae_jax.storage import checkpoints
from mcae_jax.storage.formats import column_names
from mcae_jax.storage.leaves import fingerprint
from mcae_jax.storage.run_folder import claim_folder, describing

KIND = "MCAE denoiser"
# The names under which each part's fields are saved, in the order of those fields, so that a class
# or a field can be renamed freely. A stage or a family of noise stands under its key. A change here
# needs a new format, and an entry in `upgrades.UPGRADES`.
SCHEMA: dict[type | str, str] = {
    Columns: "centre varying discrete coded codes unsigned",
    NoiseModel: "unit noisy evidence kind",
    Evidence: "low level high",
    Pipeline: "stages weights limits clipped jump_deviations responses excess_mse",
    Axes: "mean vectors variances gains",
    Gating: "rate least_emphasis",
    Neighbours: "columns correlations origin scale spread",
    Manifold: "params axes active scale",
    Motion: "columns points bands responses",
    Bands: "edges basis vectors variances rest",
    Marks: "columns values hidden",
    Statistics: "structure pca_rank outcome share_left gain check gaps jumps replaced records "
    "fractional shown",
    "linear": "axes",
    "whole_row": "params axes gating",
    "cellwise": "params neighbours ring_ends",
    "manifold": "manifold iterations alpha steps group_means",
    "gaussian": "",
    "counts": "follow zero positive ratios gain floor",
    "proportional": "follow zero positive ratios knee",
    "heavy_tailed": "",
    "shared": "correlation",
    "uneven_rows": "detail",
}


def save_fitted(folder: Path, fitted: Fitted, names: Names) -> None:
    arrays, notes, checksum = _encoded(fitted)
    with suppress(OSError, InputError):  # It may be there already, in an earlier format.
        there, its_names = load_fitted(folder)
        if (_encoded(there)[2], there.settings, its_names) == (checksum, fitted.settings, names):
            return
    facts = {
        "shape": fitted.shape,
        "dilation": fitted.dilation,
        "account": {name: getattr(fitted.statistics, field) for name, field in _fields(Statistics)},
    }
    claim_folder(
        folder, KIND, fitted.settings, feature_names=names, **facts, model_checksum=checksum
    )
    checkpoints.write_model(folder, {"model": arrays}, notes)


def load_fitted(folder: Path) -> tuple[Fitted, Names]:
    with describing(folder, KIND) as description:
        settings, names = validated(Settings, description["config"]), description["feature_names"]
        dilation = description.get("dilation", 0)
        shape, facts = tuple(description["shape"]), description["account"]
    saved = checkpoints.read_checkpoint(folder)
    (arrays,) = saved.items.values()
    notes = {path: np.array(v) if isinstance(v, list) else v for path, v in saved.notes.items()}
    tree = unflatten_dict(arrays | notes, sep=".")
    tree |= {"account": facts, "shape": shape, "dilation": dilation}
    tree = upgraded(tree, saved.format, settings, names)
    facts = {name: tuple(v) if isinstance(v, list) else v for name, v in tree["account"].items()}
    columns, noise = _decoded(Columns, tree["columns"]), _decoded(NoiseModel, tree["noise"])
    pipeline = _decoded(Pipeline, tree["pipeline"])
    motion = _decoded(Motion, tree["motion"]) if "motion" in tree else None
    marks = _decoded(Marks, tree["marks"]) if "marks" in tree else Marks()
    tracked = np.asarray(tree["tracked"], bool)
    present = {own: facts[name] for name, own in _fields(Statistics) if name in facts}
    statistics = Statistics(**present)
    parts = columns, noise, pipeline, statistics, tracked, motion
    fitted = Fitted(settings, shape, *parts, dilation, marks=marks, saved_marks=marks)
    return fitted.with_records(fitted.records), column_names(saved.format, names)


def _encoded(fitted: Fitted) -> tuple[Tree, Tree, str]:
    """The arrays, the rest as JSON, where float64 keeps its digits, and a checksum of both."""
    parts: Tree = {"columns": fitted.columns, "noise": fitted.noise, "pipeline": fitted.pipeline}
    parts |= {"marks": fitted.saved_marks} if len(fitted.saved_marks.values) else {}
    parts |= {"motion": fitted.motion} if fitted.motion else {}
    tree = _tree(parts) | {"tracked": fitted.tracked}
    leaves = {path: np.asarray(leaf) for path, leaf in sorted(flatten_dict(tree, sep=".").items())}
    arrays = {path: leaf for path, leaf in leaves.items() if leaf.dtype in (np.float32, np.int32)}
    notes = {path: leaf.tolist() for path, leaf in leaves.items() if path not in arrays}
    text = np.frombuffer(json.dumps(notes).encode(), np.uint8)
    return arrays, notes, fingerprint(text, *arrays.values())


def _fields(kind: Any) -> list[tuple[str, str]]:
    """Each field's saved name and its own."""
    own = getattr(kind, "_fields", ())
    if dataclasses.is_dataclass(kind):
        own = [field.name for field in dataclasses.fields(kind)]
    return list(zip(SCHEMA[getattr(kind, "key", kind)].split(), own, strict=True)) if own else []


def _tree(part: Any) -> Any:
    fields = {name: _tree(getattr(part, own)) for name, own in _fields(type(part))}
    if isinstance(part, Family):
        return fields | {"key": part.key}
    if fields:
        return fields
    if isinstance(part, list | tuple):
        return {getattr(each, "key", str(place)): _tree(each) for place, each in enumerate(part)}
    return {name: _tree(each) for name, each in part.items()} if isinstance(part, dict) else part


def _decoded(kind: Any, tree: Any) -> Any:
    if kind == list[Stage]:
        return [_decoded(stage, tree[stage.key]) for stage in STAGES if stage.key in tree]
    kind = family(tree["key"]) if kind is Family else kind
    if (container := get_origin(kind)) in (list, tuple):
        return container(_decoded(get_args(kind)[0], tree[str(i)]) for i in range(len(tree)))
    if _fields(kind) or dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{own: _decoded(hints[own], tree[name]) for name, own in _fields(kind)})
    return np.asarray(tree) if kind is np.ndarray else tree
