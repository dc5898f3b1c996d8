"""What an objective does to a batch of standard rows, and its saved form, a NumPy archive."""

import json
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mcae_jax.arrays.devices import rows_like
from mcae_jax.errors import InputError
from mcae_jax.objective.adapter import Adapter
from mcae_jax.storage.atomic import replacing
from mcae_jax.storage.formats import FORMAT, check_format

ARRAYS = "levels", "corruption", "weight", "knee", "variance", "explained", "held_out"
SETTINGS = "chart_name", "is_flat", "points", "every", "uses_encoder", "topology"


class Subspace(NamedTuple):
    """Where the signal lies. Columns that are not `noisy` pass through."""

    unit: Any
    axes: Any
    gains: Any
    noisy: Any

    def __call__(self, rows: Any) -> Any:
        projected = (rows / self.unit[None] @ self.axes * self.gains[None]) @ self.axes.T
        return rows + self.noisy[None] * (projected * self.unit[None] - rows)


class Chart(NamedTuple):
    """Points of a smooth manifold through the rows, as coordinates along `axes`, and their codes.

    Attributes:
        pull: the weight of the encoder's distance from the codes, over the rows' variance.
        share: of a batch's rows, how many make way for such points.
        scatter: a square root of the covariance with which held-out rows miss the manifold.
    """

    axes: Any
    points: Any
    codes: Any
    pull: Any
    share: Any = None
    scatter: Any = None

    def mixed_with(self, rows: Array, key: Array) -> tuple[Array, Array]:
        """The batch with its virtual rows, and fresh scatter for its inputs."""
        # One draw serves all, and the product with `scatter` makes it nearly Gaussian.
        draws = jax.random.uniform(key, (len(rows), 2 + 2 * len(self.scatter)), rows.dtype)
        ids = (draws[:, 1] * len(self.points)).astype(int).clip(max=len(self.points) - 1)
        points, draws = rows_like(self.points[ids], rows), rows_like(draws, rows)
        own, fresh = (12**0.5 * (x - 0.5) @ self.scatter for x in jnp.split(draws[:, 2:], 2, 1))
        virtual = (points + own) @ self.axes.T
        return jnp.where(draws[:, :1] < self.share, virtual, rows), fresh @ self.axes.T

    def codes_of(self, rows: Array) -> Array:
        """Those of the nearest points."""
        nearness = 2 * rows @ self.axes @ self.points.T - jnp.sum(self.points**2, axis=1)[None]
        # A product, because explicit meshes cannot look up a table by sharded indices.
        return jax.nn.one_hot(nearness.argmax(axis=1), len(self.codes)) @ self.codes


# Each part with the saved names of its fields, in their order.
PARTS: dict[str, tuple[Any, str]] = {
    "adapter": (Adapter, "mean unit to_codes from_codes gain span"),
    "subspace": (Subspace, "unit axes gains noisy"),
    "chart": (Chart, "axes points codes pull share scatter"),
}


def write_fields(path: Path, fields: dict[str, Any]) -> None:
    arrays = {name: fields[name] for name in ARRAYS}
    for part in filter(fields.get, PARTS):
        names = PARTS[part][1].split()
        arrays |= {f"{part}.{name}": x for name, x in zip(names, fields[part], strict=True)}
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
    for part, (kind, names) in PARTS.items():
        if any(name.startswith(f"{part}.") for name in arrays):
            fields[part] = kind(*(arrays.get(f"{part}.{name}") for name in names.split()))
    return fields | {name: arrays.get(name) for name in ARRAYS}
