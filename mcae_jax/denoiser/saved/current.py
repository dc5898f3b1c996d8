"""Saves and loads a model as a tree of named values, which follows the fields of its parts.

Their classes can move freely, but a field that is added or renamed needs a new format and an entry
in `older.UPGRADES`.
"""

import dataclasses
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from flax.serialization import to_state_dict
from flax.traverse_util import flatten_dict, unflatten_dict

from mcae_jax.core.config.schema import validated
from mcae_jax.core.errors import InputError
from mcae_jax.core.files.positions import tracked_columns
from mcae_jax.core.storage import checkpoints
from mcae_jax.core.storage.fingerprint import fingerprint
from mcae_jax.core.storage.older import column_names
from mcae_jax.core.storage.run_folder import claim_folder, describing
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.marks import Marks
from mcae_jax.denoiser.models.order import STAGES
from mcae_jax.denoiser.models.pipeline import Pipeline
from mcae_jax.denoiser.models.stage import Stage
from mcae_jax.denoiser.models.temporal.smoother import Motion
from mcae_jax.denoiser.saved.older import Names, Tree, upgraded
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.statistics import Statistics
from mcae_jax.noise.columns import Columns
from mcae_jax.noise.family import Family
from mcae_jax.noise.kinds import family
from mcae_jax.noise.model import NoiseModel

KIND = "MCAE denoiser"


def save_fitted(folder: Path, fitted: Fitted, names: Names) -> None:
    arrays, notes, checksum = _encoded(fitted)
    with suppress(OSError, InputError):  # It may be there already, in an earlier format.
        there, its_names = load_fitted(folder)
        if (_encoded(there)[2], there.settings, its_names) == (checksum, fitted.settings, names):
            return
    facts = {
        "shape": fitted.shape,
        "dilation": fitted.dilation,
        "account": dataclasses.asdict(fitted.statistics),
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
    tree = upgraded(tree | {"account": facts}, saved.format, settings, names)
    facts = {name: tuple(v) if isinstance(v, list) else v for name, v in tree["account"].items()}
    columns, noise = _decoded(Columns, tree["columns"]), _decoded(NoiseModel, tree["noise"])
    pipeline = _decoded(Pipeline, tree["pipeline"])
    motion = _decoded(Motion, tree["motion"]) if "motion" in tree else None
    marks = _decoded(Marks, tree["marks"]) if "marks" in tree else Marks()
    points = columns.varying[motion.columns][motion.points] if motion else None
    tracked = tracked_columns(shape, names, points) & (not dilation)
    statistics = Statistics(**facts)
    fitted = Fitted(
        settings, shape, columns, noise, pipeline, statistics, tracked, motion, dilation
    )
    fitted = dataclasses.replace(fitted, marks=marks, saved_marks=marks)
    if "replaced" not in facts and tracked.any():
        fitted = fitted.noting(replaced=statistics.jumps)
    return fitted.with_records(fitted.records), column_names(saved.format, names)


def _encoded(fitted: Fitted) -> tuple[Tree, Tree, str]:
    """The arrays, the rest as JSON, where float64 keeps its digits, and a checksum of both."""
    stages = {stage.key: vars(stage) for stage in fitted.pipeline.stages}
    pipeline = vars(fitted.pipeline) | {"stages": stages}
    noise = fitted.noise._asdict() | {
        "kind": vars(fitted.noise.kind) | {"key": fitted.noise.kind.key}
    }
    parts = {"columns": fitted.columns, "noise": noise, "pipeline": pipeline}
    parts |= {"marks": fitted.saved_marks} if len(fitted.saved_marks.values) else {}
    tree = to_state_dict(parts | ({"motion": fitted.motion} if fitted.motion else {}))
    leaves = {path: np.asarray(leaf) for path, leaf in sorted(flatten_dict(tree, sep=".").items())}
    arrays = {path: leaf for path, leaf in leaves.items() if leaf.dtype in (np.float32, np.int32)}
    notes = {path: leaf.tolist() for path, leaf in leaves.items() if path not in arrays}
    text = np.frombuffer(json.dumps(notes).encode(), np.uint8)
    return arrays, notes, fingerprint(text, *arrays.values())


def _decoded(kind: Any, tree: Any) -> Any:
    if kind == list[Stage]:
        return [_decoded(stage, tree[stage.key]) for stage in STAGES if stage.key in tree]
    kind = family(tree["key"]) if kind is Family else kind
    if (container := get_origin(kind)) in (list, tuple):
        return container(_decoded(get_args(kind)[0], tree[str(i)]) for i in range(len(tree)))
    names = getattr(kind, "_fields", None)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    if names is not None:
        hints = get_type_hints(kind)
        return kind(**{name: _decoded(hints[name], tree[name]) for name in names})
    return np.asarray(tree) if kind is np.ndarray else tree
