"""How far a run has come, and how that is saved and resumed."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from mcae_jax.core.errors import InputError
from mcae_jax.core.training import checkpoints
from mcae_jax.core.training.history import FILE_NAME, rewind_history
from mcae_jax.core.training.state import TrainState


@dataclass(frozen=True)
class Record:
    """The training state, and what rounds and early stopping remember."""

    state: TrainState
    setup: dict[str, Any]  # What a resumed run must have in common with the saved one.
    round_params: Any = None
    best_params: Any = None
    best_score: float = math.inf
    stale_reports: int = 0

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def result(self) -> TrainState:
        """The state, with the best parameters if early stopping has chosen some."""
        if self.best_params is None:
            return self.state
        return self.state._replace(params=self.best_params)

    def scored(self, score: float) -> Self:
        if score < self.best_score:
            return replace(self, best_params=self.state.params, best_score=score, stale_reports=0)
        return replace(self, stale_reports=self.stale_reports + 1)

    def save(self, folder: Path) -> None:
        # "state" is the result, so that restore_state gives what train returned.
        items: dict[str, Any] = {"state": self.result}
        notes: dict[str, Any] = {"setup": self.setup}
        if self.round_params is not None:
            items["round_params"], notes["in_round"] = self.round_params, True
        if self.best_params is not None:
            items["last_params"] = self.state.params
            notes["stopping"] = {"best_score": self.best_score, "stale_reports": self.stale_reports}
        checkpoints.write_checkpoint(folder, self.step, items, notes)

    def resumed(self, folder: Path, early_stopping: bool) -> Self:
        """The folder's newest record, or this one if that is further on."""
        record = self
        if checkpoints.latest_step(folder) is not None:
            saved = self._loaded(folder, early_stopping)
            record = saved if saved.step >= self.step else self
        elif (folder / FILE_NAME).exists() and not checkpoints.directory(folder).exists():
            raise InputError(f"{folder} holds another program's {FILE_NAME}; use a new folder")
        checkpoints.directory(folder).mkdir(parents=True, exist_ok=True)
        rewind_history(folder, record.step)
        return record

    def _loaded(self, folder: Path, early_stopping: bool) -> Self:
        notes = checkpoints.read_notes(folder)
        for name, value in notes.get("setup", {}).items():
            if self.setup[name] != value:
                raise InputError(f"{folder} holds a run with another {name}; use a new folder")
        state = checkpoints.restore_state(folder, self.state)
        record = replace(self, state=state)
        if "in_round" in notes:
            started = checkpoints.read_item(folder, "round_params", state.params)
            record = replace(record, round_params=started)
        if "stopping" in notes:
            last = checkpoints.read_item(folder, "last_params", state.params)
            record = replace(record, state=state._replace(params=last))
            if early_stopping:
                record = replace(record, best_params=state.params, **notes["stopping"])
        return record
