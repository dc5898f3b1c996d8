"""How far a run has come, with its metrics, and how that is saved and resumed."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mcae_jax.errors import InputError
from mcae_jax.storage import checkpoints
from mcae_jax.storage.atomic import naming_full_disk, write_text
from mcae_jax.training.loop import EarlyStopping
from mcae_jax.training.resuming import SameRun
from mcae_jax.training.state import model_of, static_leaves, with_model

FILE_NAME = "metrics.jsonl"
LAST_MODEL = "last_params", "last_model_state"
SAVED_STOPPING = "best_score", "stale_reports"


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


@dataclass(frozen=True)
class RunState:
    """The training state, and what reports, rounds and early stopping remember."""

    state: Any
    stopping: EarlyStopping
    sums: dict[str, Any] = field(default_factory=dict)  # Of the metrics since the last report.
    summed: int = 0
    round_params: Any = None

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def result(self) -> Any:
        """The state, with the best model if early stopping has chosen one."""
        return with_model(self.state, self.stopping.kept) if self.stopping.kept else self.state

    def advanced(self, state: Any, metrics: dict[str, np.ndarray]) -> Self:
        """The sums go step by step, so they do not depend on where a run was stopped."""
        sums = {}
        for name, values in metrics.items():
            terms = values.astype(np.float64)
            terms[0] += self.sums.get(name, 0)
            sums[name] = np.cumsum(terms, axis=0)[-1].tolist()
        return replace(self, state=state, sums=sums, summed=self.summed + len(metrics["loss"]))

    def reported(self) -> tuple[Self, dict[str, Any]]:
        means = {name: np.divide(total, self.summed).tolist() for name, total in self.sums.items()}
        return replace(self, sums={}, summed=0), means

    def scored(self, score: float) -> Self:
        return replace(self, stopping=self.stopping.after(score, model_of(self.state)))

    def save(self, folder: Path, same: SameRun, keep: int | None) -> None:
        # "state" is the result, so that restore_state gives what train returned.
        items: dict[str, Any] = {"state": self.result}
        notes = same.notes(self.state) | {"sums": self.sums, "summed": self.summed}
        if self.round_params is not None:
            items["round_params"] = self.round_params
        if self.stopping.kept:
            model = model_of(self.state)
            items |= dict(zip(LAST_MODEL, static_leaves(model).removed_from(model), strict=False))
            notes["stopping"] = {name: getattr(self.stopping, name) for name in SAVED_STOPPING}
        checkpoints.write_checkpoint(folder, self.step, items, notes, same.hosts, keep)

    def resumed(self, folder: Path, same: SameRun) -> Self:
        """The folder's newest whole record, or this one if that is further on."""
        record, hosts = self, same.hosts
        saved = checkpoints.read_checkpoint(folder) if checkpoints.saved_steps(folder) else None
        newest = saved.step if saved else -1
        found = hosts.gather(checkpoints.directory(folder).is_dir(), newest)
        if (found != found[0]).any():
            raise InputError(f"{folder} must be on a disk that all the processes share")
        if saved:
            same.check_setup(saved)
            loaded = self._loaded(saved)
            same.check(saved, loaded.state)
            record = loaded if newest >= self.step else self
        hosts.on_first(lambda: checkpoints.set_aside_after(folder, newest))
        hosts.on_first(lambda: rewind_history(folder, record.step))
        return record

    def _loaded(self, saved: checkpoints.Checkpoint) -> Self:
        notes = saved.notes
        state = saved.item("state", self.state)
        record = replace(
            self, state=state, sums=notes.get("sums", {}), summed=notes.get("summed", 0)
        )
        if "round_params" in saved.items:
            record = replace(record, round_params=saved.item("round_params", state.params))
        if "stopping" in notes:
            static = static_leaves(model_of(state))
            last = tuple(map(saved.item, LAST_MODEL, static.removed_from(model_of(state))))
            record = replace(record, state=with_model(state, static.put_into(last)))
            if self.stopping.patience is not None:
                stopping = replace(self.stopping, **notes["stopping"], kept=model_of(state))
                record = replace(record, stopping=stopping)
        return record
