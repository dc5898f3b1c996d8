"""Takes a run to its end: calls to the devices, reports, checkpoints and signals."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from mcae_jax.core.errors import InputError
from mcae_jax.core.parallel.hosts import Hosts
from mcae_jax.core.parallel.workers import stop_if_cancelled
from mcae_jax.core.storage import checkpoints
from mcae_jax.core.storage.leaves import to_leaves
from mcae_jax.core.storage.lock import locked
from mcae_jax.core.training.batches import Batches
from mcae_jax.core.training.devices import Runner, first_replica
from mcae_jax.core.training.feed import Feed
from mcae_jax.core.training.history import FILE_NAME, append_history, check_finite
from mcae_jax.core.training.progress import progress_bar
from mcae_jax.core.training.record import Record
from mcae_jax.core.training.rounds import Gather, Rounds
from mcae_jax.core.training.signals import holding_signals
from mcae_jax.core.training.state import model_of

# A signal is answered between calls, so slow steps go fewer to a call.
SECONDS_PER_CALL = 2

Show = Callable[[int, str], None]
Callback = Callable[[Any, dict[str, Any]], object]


class Schedule(NamedTuple):
    steps: int
    report_every: int
    checkpoint_every: int
    validate: Callable[..., ArrayLike] | None
    callback: Callback | None


@dataclass
class Driver:
    """Every process runs one. They decide alike, from numbers that they have shared."""

    run: Runner
    batches: Batches
    own_shards: list[int]
    hosts: Hosts
    data: Rounds | Gather
    schedule: Schedule
    folder: Path | None
    _saved: int = 0
    _steps_per_call: int = 1
    _status: str = ""
    _called_off: bool = False

    def finish(self, record: Record, progress: bool) -> Record:
        progress &= self.hosts.first
        with ExitStack() as stack:
            if folder := self.folder:
                stack.enter_context(self.hosts.held_by_first(lambda: _taken(folder)))
                start = record.step
                record = record.resumed(folder, self.hosts)
                if progress and record.step > start:
                    print(f"Resuming {folder} from step {record.step:,}", file=sys.stderr)
            self._saved = record.step
            show = stack.enter_context(progress_bar(record.step, self.schedule.steps, progress))
            try:
                while not self._finished(record):
                    record = self._train_round(record, show)
            except FloatingPointError as error:
                if not (folder and (kept := checkpoints.saved_steps(folder))):
                    raise
                raise FloatingPointError(f"{error}; {folder} keeps step {kept[-1]}") from None
        return record

    def _train_round(self, record: Record, show: Show) -> Record:
        """It ends saved, so nothing is lost to a signal while the next one is prepared."""
        end, gather = self.schedule.steps, self.data
        if isinstance(gather, Rounds):
            number, offset = divmod(record.step, gather.steps)
            if offset == 0:
                record = replace(record, round_params=record.state.params)
            end = min(end, (number + 1) * gather.steps)
            gather = gather.start(number, record.round_params)
        self.hosts.gather(0)  # Connecting the devices has a short deadline, so start together.
        every = self.schedule.report_every
        feed = Feed(self.batches, gather, self.own_shards, every, end)
        with closing(feed), holding_signals(self.folder is not None) as held:
            signalled = 0
            while not (record.step == end or self._finished(record) or signalled):
                stop_if_cancelled()
                report_at = min((record.step // every + 1) * every, end)
                record, pace = self._call(record, feed, report_at)
                if record.step == report_at:
                    record = self._report(record)
                show(record.step, self._status)
                signalled, pace = self.hosts.gather(held.number, pace).max(axis=0)
                self._steps_per_call = max(int(SECONDS_PER_CALL / pace), 1)
            held.number = int(signalled) or held.number
            self._save(record)
            if signalled and self.hosts.first:
                print(f"Saved step {record.step:,} in {self.folder}", file=sys.stderr)
        return record

    def _call(self, record: Record, feed: Feed, limit: int) -> tuple[Record, float]:
        """The record one call further on, and the seconds that a step took."""
        step = record.step
        first, block = feed.block_at(step)
        stop = min(limit, first + feed.slots, step + self._steps_per_call)
        start = time.perf_counter()
        state, metrics = self.run(record.state, block, step - first, stop - first)
        taken = {name: np.asarray(x)[step - first : stop - first] for name, x in metrics.items()}
        pace = (time.perf_counter() - start) / (stop - step)
        check_finite(taken, step)
        return record.advanced(first_replica(state), taken), pace

    def _report(self, record: Record) -> Record:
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
        callback = self.schedule.callback
        answer = callback(record.state, row) if callback else None
        self._called_off = bool(self.hosts.gather(_is_true(answer)).any())
        return record

    def _save(self, record: Record) -> None:
        if self.folder and record.step > self._saved:
            _check_parameters(record)
            record.save(self.folder, self.hosts)
            self._saved = record.step

    def _finished(self, record: Record) -> bool:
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
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(params)):
        raise FloatingPointError(f"the parameters are not finite after step {record.step}")
    # Infinity is a fair start for a running minimum, so only NaN counts here.
    if any(np.isnan(leaf).any() for leaf in to_leaves(model_state).values()):
        raise FloatingPointError(f"the model state holds NaN after step {record.step}")
