"""`train`: a run of one model on all devices, with its reports, checkpoints and rounds."""

import math
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from mcae_jax.display import progress_bar
from mcae_jax.errors import MOST_STEPS, InputError, check_counts, check_limit
from mcae_jax.losses.terms import at_step
from mcae_jax.parallel import Hosts, hosts_of, own_devices
from mcae_jax.storage import checkpoints
from mcae_jax.storage.atomic import locked
from mcae_jax.storage.checkpoints import CHECKPOINTS_KEPT, Folder
from mcae_jax.storage.leaves import to_leaves
from mcae_jax.training.devices import ConfiguredLoss, Runner, first_replica, make_runner
from mcae_jax.training.feeds import (
    Batches,
    Block,
    Rounds,
    count_rows,
    indexable,
    rows_of,
    yields_batches,
)
from mcae_jax.training.loop import EarlyStopping, holding_signals, run_loop
from mcae_jax.training.record import FILE_NAME, RunState, append_history, check_finite
from mcae_jax.training.resuming import (
    IteratorSource,
    Probe,
    RowSource,
    SameRun,
    Source,
    row_identity,
)
from mcae_jax.training.state import State, model_of, untrained_leaves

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

    def finish(self, record: RunState, progress: bool) -> RunState:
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

    def _say_finished(self, record: RunState) -> None:
        run = f"the run in {self.folder}" if self.folder else "the state"
        why = f"is at step {record.step:,} of {self.schedule.steps:,}"
        if record.step < self.schedule.steps:
            why = f"stopped early at step {record.step:,}, when its patience ran out"
        if self.hosts.first:
            warnings.warn(f"nothing is left to train: {run} {why}", RuntimeWarning, stacklevel=4)

    def _train_round(self, record: RunState) -> RunState:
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

    def advanced(self, record: RunState, block: Block) -> RunState:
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

    def _out_of_batches(self, record: RunState, failure: Exception | None) -> RunState:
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

    def reported(self, record: RunState) -> RunState:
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

    def _save(self, record: RunState) -> None:
        if self.folder and record.step > self._saved:
            _check_parameters(record)
            record.save(self.folder, self.same, self.schedule.keep_checkpoints)
            self._saved = record.step

    def is_finished(self, record: RunState) -> bool:
        return record.step >= self.schedule.steps or record.stopping.exhausted or self._called_off


def _taken(folder: Path) -> Any:
    if (folder / FILE_NAME).exists() and not checkpoints.directory(folder).exists():
        raise InputError(f"{folder} holds another program's {FILE_NAME}; use a new folder")
    checkpoints.directory(folder).mkdir(parents=True, exist_ok=True)
    return locked(folder)


def _is_true(answer: Any) -> bool:
    """A logger's own result, such as the count from `file.write`, must not end the run."""
    return getattr(answer, "dtype", type(answer)) in (bool, np.dtype(bool)) and bool(answer)


def _check_parameters(record: RunState) -> None:
    # The last update of a call comes after the last loss that was checked.
    params, *model_state = model_of(record.state)
    trained = untrained_leaves(params).removed_from(params)
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(trained)):
        raise FloatingPointError(f"the parameters are not finite after step {record.step}")
    # Infinity is a fair start for a running minimum, so only NaN counts here.
    if any(np.isnan(leaf).any() for leaf in to_leaves(model_state).values()):
        raise FloatingPointError(f"the model state holds NaN after step {record.step}")


def train(
    loss: Callable[..., tuple],
    state: State,
    optimizer: optax.GradientTransformation,
    data: Any,
    *,
    steps: int,
    batch_size: int = 100,
    folder: Folder | None = None,
    validate: Callable[..., ArrayLike] | None = None,
    patience: int | None = None,
    callback: Callback | None = None,
    report_every: int = 100,
    checkpoint_every: int = 1000,
    keep_checkpoints: int | None = CHECKPOINTS_KEPT,
    devices: Sequence[Any] | None = None,
    progress: bool = True,
) -> State:
    """Trains on every device until `state.step` reaches `steps`, and returns that state.

    After `jax.distributed.initialize`, every process calls it with the same arguments.

    Args:
        loss: `loss(params, batch, key) -> (scalar, dict of scalars)`, as `compose` returns.
            `make_train_step` has the forms for model state and for the step's number.
            It sees one device's rows, and the axis over the devices is named "devices".
        state: from `init_state`. Its key also seeds the order of the rows.
        optimizer: the optimizer that `state` was made with.
        data: an array with samples as rows, or a pytree of them. A batch has its structure.
            Memory-mapped arrays are streamed, and so are random-access sources of records, such
            as `tfds.data_source` gives. Every process passes all of it, and reads its share.
            Any other iterable, such as a generator or Grain's `DataLoader`, yields this process's
            batches, starting with the one for `state.step`. A resumed run skips those that it
            has trained on. If they run out, the run ends there with a warning.
        steps: the step to stop at, counted from the start of the run.
        batch_size: the rows per step over all devices, rounded down to a multiple of their number.
            It does not apply to an iterable of batches.
        folder: where to keep checkpoints and `metrics.jsonl`. A run found there is resumed,
            or refused if its key, data, batch size, loss or learning rate was another. To go on
            with such a change, pass the state from `restore_state` and a new folder.
            SIGTERM and Ctrl-C save the run there before they take effect.
        validate: `validate(params) -> score`, lower being better, called at each report.
            With model state it is `validate(params, model_state)`.
        patience: stop after this many reports without a better score, and return the
            parameters that scored best, with their model state.
        callback: `callback(state, metrics)`, called at each report with its row of
            `metrics.jsonl`, in every process. If it returns True in any, the run saves and ends.
        report_every: the steps between rows of metrics, each the mean over those steps.
        checkpoint_every: save at the first report this many steps after the last save, and at
            the end.
        keep_checkpoints: how many of the newest checkpoints stay in `folder`. None keeps all.
        devices: the devices to use; by default all, of every process.
        progress: whether to show a bar on standard error.

    Warns:
        RuntimeWarning: nothing is left to train: the run has reached `steps` or stopped early.

    Raises:
        FloatingPointError: the loss or its gradient is not finite. Checkpoints are left as they
            were, and hold only finite steps.
    """
    check_counts(batch_size=batch_size, report_every=report_every, patience=patience)
    check_counts(steps=steps, checkpoint_every=checkpoint_every, keep_checkpoints=keep_checkpoints)
    if patience is not None and validate is None:
        raise ValueError("patience needs a validate function to judge by")
    if not (callback is None or callable(callback)):
        raise ValueError(f"callback must be a function of the state and metrics, not {callback!r}")
    check_limit("the run has {} steps", steps, MOST_STEPS)
    devices = list(devices or own_devices())
    hosts, first_step = hosts_of(devices), int(state.step)
    setup: dict[str, Any] = {"key": np.asarray(jax.random.key_data(state.key)).tolist()}
    source: Source
    if yields_batches(data):
        setup |= {"data set": "an iterator", "batch size": None}
        shards = len(_own_shards(devices))
        source = IteratorSource(data, range(first_step, steps), shards, report_every, hosts)
    else:
        rounds = data if isinstance(data, Rounds) else None
        rows = indexable(rounds.rows if rounds else data)
        batches = Batches(count_rows(rows), batch_size, len(devices), state.key)
        if hosts.several and batches.shards < len(devices):
            raise InputError(f"a batch needs a row for each of the {len(devices)} devices")
        data, devices = rounds or rows_of(rows), devices[: batches.shards]
        if folder is not None or hosts.several:
            setup |= row_identity(rows, rounds.origin if rounds else None)
        setup["batch size"] = int(batch_size)
        source = RowSource(data, batches, _own_shards(devices), report_every)

    is_configured = isinstance(loss, ConfiguredLoss) or isinstance(data, Rounds)
    probe = None if is_configured else Probe(loss, optimizer, devices[_own_shards(devices)[0]])
    driver = Driver(
        make_runner(loss, optimizer, devices),
        lambda name: make_runner(partial(_term, loss, name), optimizer, devices),
        hosts,
        data,
        source,
        SameRun(setup, source, probe, hosts),
        Schedule(steps, report_every, checkpoint_every, keep_checkpoints, validate, callback),
        None if folder is None else Path(folder),
    )
    schedule = [steps, report_every, checkpoint_every, keep_checkpoints, patience]
    schedule += [validate is None, folder is None]
    hosts.check_alike(setup | {"schedule": schedule, "first step": first_step})
    with jax.set_mesh(None):  # pmap brings a mesh of its own.
        result = driver.finish(RunState(state, EarlyStopping(patience)), progress).result
    mesh = jax.sharding.get_mesh()
    return result if mesh.empty else jax.device_put(result, NamedSharding(mesh, PartitionSpec()))


def _term(loss: Callable[..., tuple], name: str, *args: Any, step: ArrayLike) -> tuple:
    _, values, *model_state = at_step(loss, step)(*args)
    return jax.numpy.asarray(values[name], float), {}, *model_state


def _own_shards(devices: Sequence[Any]) -> list[int]:
    return [i for i, device in enumerate(devices) if device.process_index == jax.process_index()]
