"""How far a run has come, and how that is saved and resumed."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from jax.random import key_data

from mcae_jax.core.errors import InputError
from mcae_jax.core.training import checkpoints
from mcae_jax.core.training.history import rewind_history
from mcae_jax.core.training.state import TrainState


@dataclass(frozen=True)
class Record:
    """The training state, and what early stopping remembers."""

    state: TrainState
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
        notes = {}
        if self.best_params is not None:
            items["last_params"] = self.state.params
            notes = {"best_score": self.best_score, "stale_reports": self.stale_reports}
        checkpoints.write_checkpoint(folder, self.step, items, notes)

    def resumed(self, folder: Path) -> Self:
        """The folder's newest record, or this one if that is further on."""
        record, latest = self, checkpoints.latest_step(folder)
        if latest is not None:
            state = checkpoints.restore_state(folder, self.state)
            if not np.array_equal(key_data(state.key), key_data(self.state.key)):
                raise InputError(f"{folder} holds a run with another key; use a new folder")
            if latest >= self.step:
                record = replace(self, state=state)
                if notes := checkpoints.read_notes(folder):
                    last = checkpoints.read_item(folder, "last_params", state.params)
                    state, best = state._replace(params=last), state.params
                    record = replace(self, state=state, best_params=best, **notes)
        folder.mkdir(parents=True, exist_ok=True)
        rewind_history(folder, record.step)
        return record
