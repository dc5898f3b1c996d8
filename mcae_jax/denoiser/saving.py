"""A fitted denoiser in a run folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.serialization import to_state_dict
from flax.traverse_util import unflatten_dict

from mcae_jax.core.config.schema import validated
from mcae_jax.core.storage import checkpoints
from mcae_jax.core.storage.fingerprint import fingerprint
from mcae_jax.core.storage.run_folder import claim_folder, read_description
from mcae_jax.denoiser.account import Account
from mcae_jax.denoiser.cellwise import Cellwise
from mcae_jax.denoiser.columns import Columns
from mcae_jax.denoiser.fitted import Fitted
from mcae_jax.denoiser.likeness import Likeness
from mcae_jax.denoiser.linear import Axes
from mcae_jax.denoiser.manifold import Manifold
from mcae_jax.denoiser.model import Blend, Model
from mcae_jax.denoiser.settings import Settings
from mcae_jax.denoiser.whole_row import WholeRow

KIND = "MCAE denoiser"
STAGES = "manifold", "whole_row", "cellwise"


def save_fitted(folder: Path, fitted: Fitted, names: list[str] | None) -> None:
    model = fitted.model
    stages = {name: to_state_dict(stage) for name in STAGES if (stage := getattr(model, name))}
    checksum = fingerprint(*fitted.columns, *map(np.asarray, jax.tree.leaves(stages)))
    claim_folder(
        folder,
        KIND,
        fitted.settings,
        feature_names=names,
        shape=fitted.shape,
        account=asdict(fitted.account),
        model_checksum=checksum,
    )
    # As JSON the columns keep their float64 digits.
    columns = {name: part.tolist() for name, part in fitted.columns._asdict().items()}
    notes = {"columns": columns, "blend": model.blend._asdict(), "clipped": model.clipped}
    checkpoints.write_model(folder, {"stages": stages}, notes)


def load_fitted(folder: Path) -> tuple[Fitted, list[str] | None]:
    description, saved = read_description(folder, KIND), checkpoints.read_checkpoint(folder)
    notes = saved.notes
    settings = validated(Settings, description["config"])
    columns = Columns(**{name: np.array(part) for name, part in notes["columns"].items()})
    stages = unflatten_dict(saved.items["stages"], sep=".")
    manifold, whole, cells = (stages.get(name) for name in STAGES)
    model = Model(
        Manifold(**manifold | {"axes": Axes(**manifold["axes"])}),
        whole and WholeRow(_listed(whole["params"]), [Axes(**a) for a in _listed(whole["axes"])]),
        cells and Cellwise(_listed(cells["params"]), Likeness(**cells["likeness"])),
        Blend(**notes["blend"]),
        columns.limits(settings.bounds),
        settings.noisy,
        notes["clipped"],
    )
    facts = description["account"].items()
    account = Account(**{name: tuple(v) if isinstance(v, list) else v for name, v in facts})  # type: ignore[arg-type]
    fitted = Fitted(settings, tuple(description["shape"]), columns, model, account)
    return fitted, description["feature_names"]


def _listed(numbered: dict[str, Any]) -> list[Any]:
    return [numbered[str(index)] for index in range(len(numbered))]
