"""An objective on disk: NumPy's archive of its arrays, with its other fields as JSON."""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.storage.atomic import replacing
from mcae_jax.core.storage.version import FORMAT, check_format
from mcae_jax.objective.adapter import Adapter
from mcae_jax.objective.parts import Chart, Subspace

PARTS: dict[str, Any] = {"adapter": Adapter, "subspace": Subspace, "chart": Chart}
ARRAYS = "levels", "corruption", "weight", "knee", "variance", "explained", "held_out"
SETTINGS = "chart_name", "is_flat", "points", "every", "uses_encoder", "topology"


def write_fields(path: Path, fields: dict[str, Any]) -> None:
    arrays = {name: fields[name] for name in ARRAYS}
    for part in filter(fields.get, PARTS):
        arrays |= {f"{part}.{name}": array for name, array in fields[part]._asdict().items()}
    arrays["settings"] = json.dumps({name: fields[name] for name in SETTINGS} | {"format": FORMAT})
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **{name: array for name, array in arrays.items() if array is not None})


def read_fields(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = dict(archive)
        fields = json.loads(str(arrays["settings"]))
    except (BadZipFile, KeyError) as error:
        raise InputError(f"{path} is damaged, or is no saved objective") from error
    check_format(fields.pop("format"), path)
    for part, kind in PARTS.items():
        if f"{part}.{kind._fields[0]}" in arrays:
            fields[part] = kind(*(arrays.get(f"{part}.{name}") for name in kind._fields))
    return fields | {name: arrays.get(name) for name in ARRAYS}
