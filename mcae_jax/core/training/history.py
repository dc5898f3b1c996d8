"""The metrics of a run: their check for finiteness, and `metrics.jsonl`."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from mcae_jax.core.storage.atomic import naming_full_disk, write_text

FILE_NAME = "metrics.jsonl"


def check_finite(
    metrics: dict[str, np.ndarray], first_step: int, grad_norm: Callable[[str, int], float]
) -> None:
    """Raises for the first step whose loss or gradient is not finite, and names the terms at fault.

    `grad_norm(name, index)` is that of one term alone, at the step with this index in `metrics`.
    """
    healthy = np.isfinite(metrics["loss"]) & np.isfinite(metrics["grad_norm"])
    if healthy.all():
        return
    index = int(np.argmin(healthy))
    values = {name: x[index] for name, x in metrics.items() if name not in ("loss", "grad_norm")}
    if of_gradient := np.isfinite(metrics["loss"][index]):
        values = {name: grad_norm(name, index) for name, x in values.items() if not np.ndim(x)}
    broken = [f"the term {name!r}" for name, x in values.items() if not np.isfinite(x).all()]
    cause = ("the gradient of " if of_gradient else "") + (" and ".join(broken) or "the loss")
    raise FloatingPointError(f"{cause} is not finite at step {first_step + index + 1}")


def read_history(folder: Path) -> list[dict]:
    path = folder / FILE_NAME
    # A kill can cut the last line short, and a lost host can spoil any.
    *lines, _ = (path.read_bytes() if path.exists() else b"").split(b"\n")
    rows = []
    for line in lines:
        with suppress(ValueError):
            if isinstance(row := json.loads(line.decode()), dict) and "step" in row:
                rows.append(row)
    if lost := len(lines) - len(rows):
        warnings.warn(f"{lost} damaged line(s) of {path} are left out", RuntimeWarning, 2)
    return rows


def rewind_history(folder: Path, step: int) -> None:
    """Drops the rows after `step`, which the resumed run will write again."""
    write_history(folder, [row for row in read_history(folder) if row["step"] <= step])


def write_history(folder: Path, rows: list[dict]) -> None:
    write_text(folder / FILE_NAME, "".join(json.dumps(row) + "\n" for row in rows))


def append_history(folder: Path, row: dict) -> None:
    path = folder / FILE_NAME
    with naming_full_disk(path), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")
