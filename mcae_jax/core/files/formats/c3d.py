"""C3D files. The markers are cleaned, and analog channels, events and computed points pass."""

from pathlib import Path

import ezc3d
import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.document import ReadOptions
from mcae_jax.core.files.header import numbered
from mcae_jax.core.files.image_sets import apart
from mcae_jax.core.files.table import Changes, Table, typed_contents
from mcae_jax.core.limits import check_document_size

# Parameters that list the points which a model has computed.
COMPUTED = "ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS"


class Capture(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_document_size(path, path.stat().st_size // 4)
        points, labels, computed = apart(_read, str(path.resolve()))
        if not points.size:
            raise InputError(f"{path} holds no markers")
        names = ["Frame", *(f"{label} {axis}" for label in numbered(labels) for axis in "XYZ")]
        arrays = [np.arange(points.shape[2]), *points.swapaxes(0, 1).reshape(-1, points.shape[2])]
        contents = typed_contents(names, arrays, "C3D markers", options)
        measured = [c for c in range(1, len(names)) if labels[(c - 1) // 3] not in computed]
        layout = contents.layout._replace(measured=measured, zeros_are_gaps=True)
        super().__init__(path, contents._replace(layout=layout), options)

    def save(self, path: Path, changes: Changes) -> None:
        apart(_write, str(self._source.resolve()), str(path.resolve()), changes)


read = Capture


def _read(path: str) -> tuple[np.ndarray, list[str], set[str]]:
    capture = ezc3d.c3d(path)
    facts, points = capture["parameters"]["POINT"], capture["data"]["points"][:3]
    keys = sorted(key for key in facts if key.startswith("LABELS"))
    labels = [label for key in keys for label in facts[key]["value"]][: points.shape[1]]
    return (
        points,
        labels,
        {label for key in COMPUTED if key in facts for label in facts[key]["value"]},
    )


def _write(source: str, path: str, changes: Changes) -> None:
    capture = ezc3d.c3d(source)
    points, residuals = capture["data"]["points"], capture["data"]["meta_points"]["residuals"]
    for column, (values, _) in changes.items():
        (marker, axis), new = divmod(column - 1, 3), ~np.isnan(values)
        points[axis, marker, new] = values[new]
        # A negative residual marks a gap, and 0 a point that was filled in.
        residuals[0, marker, new] = np.fmax(residuals[0, marker, new], 0)
    capture.write(draft := path + ".c3d")  # It would add the suffix to one in capitals.
    Path(draft).replace(path)
