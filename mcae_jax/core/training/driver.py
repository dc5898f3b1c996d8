"""A run of one model on all devices, with its reports, checkpoints and rounds."""

import math
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from mcae_jax.core.errors import InputError
from mcae_jax.core.parallel.hosts import Hosts
from mcae_jax.core.storage import checkpoints
from mcae_jax.core.storage.leaves import to_leaves
from mcae_jax.core.storage.lock import locked
from mcae_jax.core.training.devices import Runner, first_replica
from mcae_jax.core.training.feed import Block
from mcae_jax.core.training.fixed_leaves import untrained_leaves
from mcae_jax.core.training.history import FILE_NAME, append_history, check_finite
from mcae_jax.core.training.loop import run_loop
from mcae_jax.core.training.progress import progress_bar
from mcae_jax.core.training.record import Record
from mcae_jax.core.training.rounds import Rounds
from mcae_jax.core.training.same_run import SameRun
from mcae_jax.core.training.signals import holding_signals
from mcae_jax.core.training.sources import Source
from mcae_jax.core.training.state import model_of

Show = Callable[[int, str], None]
Callback = Callable[[Any, dict[str, Any]], object]


class Schedule(NamedTuple):
    steps: int
    report_every: int
    checkpoint_every: int
    keep_checkpoints: int | None
    validate: Callable[..., ArrayLike] | None
    callback: Callback | None


@dataclass
class Driver:
    """Every process runs one. They decide alike, from numbers that they have shared."""

    run: Runner
    run_term: Callable[[str], Runner]  # On one named term of the loss alone.
    hosts: Hosts
    data: Any  # Rounds, or what the source's `open_feed` takes.
    source: Source
    same: SameRun
    schedule: Schedule
    folder: Path | None
    _saved: int = 0
    _show: Show = field(init=False)
    _status: str = ""
    _called_off: bool = False

    def finish(self, record: Record, progress: bool) -> Record:
        progress &= self.hosts.first
        with ExitStack() as stack:
            if folder := self.folder:
                stack.enter_context(self.hosts.held_by_first(lambda: _taken(folder)))
                start = record.step
                record = record.resumed(folder, self.same)
                if progress and record.step > start and not self.is_finished(record):
                    print(f"Resuming {folder} from step {record.step:,}", file=sys.stderr)
            if self.is_finished(record):
                self._say_finished(record)
                return record
            if folder:  # Compile now, so that neither a signal nor a failure waits for a save.
                self.same.notes(record.state)
            self._saved = record.step
            bar = progress_bar(record.step, self.schedule.steps, progress)
            self._show = stack.enter_context(bar)
            try:
                while not self.is_finished(record):
                    record = self._train_round(record)
            except FloatingPointError as error:
                if not (folder and (kept := checkpoints.saved_steps(folder))):
                    raise
                raise FloatingPointError(f"{error}; {folder} keeps step {kept[-1]}") from None
        return record

    def _say_finished(self, record: Record) -> None:
        run = f"the run in {self.folder}" if self.folder else "the state"
        why = f"is at step {record.step:,} of {self.schedule.steps:,}"
        if record.step < self.schedule.steps:
            why = f"stopped early at step {record.step:,}, when its patience ran out"
        if self.hosts.first:
            warnings.warn(f"nothing is left to train: {run} {why}", RuntimeWarning, stacklevel=4)

    def _train_round(self, record: Record) -> Record:
        """It ends saved, so nothing is lost to a signal while the next one is prepared."""
        end, data = self.schedule.steps, self.data
        if isinstance(data, Rounds):
            number, offset = divmod(record.step, data.steps)
            if offset == 0:
                record = replace(record, round_params=record.state.params)
            end = min(end, (number + 1) * data.steps)
            data = data.start(number, record.round_params)
        self.hosts.gather(0)  # Connecting the devices has a short deadline, so start together.
        every, steps = self.schedule.report_every, range(record.step, end)
        feed = self.source.open_feed(data, record.step, end)
        with closing(feed), holding_signals(self.folder is not None) as held:
            record, ran_out = run_loop(self, record, feed, steps, every, self.hosts, held)
            if ran_out is not None:
                record = self._out_of_batches(record, ran_out.failure)
            self._save(record)
            if held.number and self.hosts.first:
                print(f"Saved step {record.step:,} in {self.folder}", file=sys.stderr)
        return record

    def advanced(self, record: Record, block: Block) -> Record:
        def grad_norm(term: str, index: int) -> float:
            slot = block.start + index
            before, _ = self.run(record.state, block.batches, block.start, slot)
            _, own = self.run_term(term)(first_replica(before), block.batches, slot, slot + 1)
            return np.asarray(own["grad_norm"])[slot]

        state, metrics = self.run(record.state, *block)
        taken = {name: np.asarray(x)[block.start : block.stop] for name, x in metrics.items()}
        check_finite(taken, record.step, grad_norm)
        record = record.advanced(first_replica(state), taken)
        self._show(record.step, self._status)
        return record

    def _out_of_batches(self, record: Record, failure: Exception | None) -> Record:
        """Running out is no error, which would lose the steps of a run that has no folder."""
        if failure:
            self._save(record)
            raise failure
        if record.summed:
            record = self.reported(record)
        self._save(record)
        self._called_off = True
        message = f"data ran out of batches at step {record.step:,} of {self.schedule.steps:,}"
        warnings.warn(message, RuntimeWarning, stacklevel=5)
        return record

    def reported(self, record: Record) -> Record:
        _check_parameters(record)
        record, row = record.reported()
        if validate := self.schedule.validate:
            score = float(np.asarray(validate(*model_of(record.state))))
            row["validation"] = float(self.hosts.gather(score)[0, 0])
            if not math.isfinite(row["validation"]):
                raise FloatingPointError(
                    f"the validation score is not finite after step {record.step}"
                )
        if record.stopping.patience is not None:
            record = record.scored(row["validation"])
        row["step"] = record.step
        if folder := self.folder:
            self.hosts.on_first(lambda: append_history(folder, row))
        if record.step - self._saved >= self.schedule.checkpoint_every:
            self._save(record)
        self._status = "  ".join(f"{k} {row[k]:.4g}" for k in ("loss", "validation") if k in row)
        self._show(record.step, self._status)
        callback = self.schedule.callback
        answer = callback(record.state, row) if callback else None
        self._called_off = bool(self.hosts.gather(_is_true(answer)).any())
        return record

    def _save(self, record: Record) -> None:
        if self.folder and record.step > self._saved:
            _check_parameters(record)
            record.save(self.folder, self.same, self.schedule.keep_checkpoints)
            self._saved = record.step

    def is_finished(self, record: Record) -> bool:
        return record.step >= self.schedule.steps or record.stopping.exhausted or self._called_off


def _taken(folder: Path) -> Any:
    if (folder / FILE_NAME).exists() and not checkpoints.directory(folder).exists():
        raise InputError(f"{folder} holds another program's {FILE_NAME}; use a new folder")
    checkpoints.directory(folder).mkdir(parents=True, exist_ok=True)
    return locked(folder)


def _is_true(answer: Any) -> bool:
    """A logger's own result, such as the count from `file.write`, must not end the run."""
    return getattr(answer, "dtype", type(answer)) in (bool, np.dtype(bool)) and bool(answer)


def _check_parameters(record: Record) -> None:
    # The last update of a call comes after the last loss that was checked.
    params, *model_state = model_of(record.state)
    trained = untrained_leaves(params).removed_from(params)
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(trained)):
        raise FloatingPointError(f"the parameters are not finite after step {record.step}")
    # Infinity is a fair start for a running minimum, so only NaN counts here.
    if any(np.isnan(leaf).any() for leaf in to_leaves(model_state).values()):
        raise FloatingPointError(f"the model state holds NaN after step {record.step}")
