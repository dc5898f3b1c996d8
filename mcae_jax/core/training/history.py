"""The metrics of a run: their check for finiteness, and `metrics.jsonl`."""

import json
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from mcae_jax.core.storage.atomic import write_text

FILE_NAME = "metrics.jsonl"


def check_finite(metrics: dict[str, np.ndarray], first_step: int) -> None:
    """Raises for the first step whose loss or gradient is not finite, and names the terms."""
    healthy = np.isfinite(metrics["loss"]) & np.isfinite(metrics["grad_norm"])
    if healthy.all():
        return
    index = int(np.argmin(healthy))
    names = [name for name in metrics if name not in ("loss", "grad_norm")]
    broken = [repr(name) for name in names if not np.isfinite(metrics[name][index]).all()]
    if np.isfinite(metrics["loss"][index]):
        cause = f"the gradient of the loss ({', '.join(names) or 'no named terms'})"
    else:
        cause = "the term " + " and the term ".join(broken) if broken else "the loss"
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
    with (folder / FILE_NAME).open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")
