"""The training loop."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax.typing import ArrayLike

from mcae_jax.core.objective import Loss
from mcae_jax.core.run_folder import fingerprint
from mcae_jax.core.training.batches import Batches, count_rows, rows_of
from mcae_jax.core.training.checkpoints import Folder, latest_step
from mcae_jax.core.training.devices import Runner, first_replica, make_runner
from mcae_jax.core.training.history import append_history, check_finite
from mcae_jax.core.training.progress import progress_bar
from mcae_jax.core.training.record import Record
from mcae_jax.core.training.rounds import Gather, Rounds
from mcae_jax.core.training.state import TrainState
from mcae_jax.core.training.workers import own_devices, stop_if_cancelled


def train(
    loss: Loss,
    state: TrainState,
    optimizer: optax.GradientTransformation,
    data: Any,
    *,
    steps: int,
    batch_size: int = 100,
    folder: Folder | None = None,
    validate: Callable[[Any], ArrayLike] | None = None,
    patience: int | None = None,
    report_every: int = 100,
    checkpoint_every: int = 1000,
    devices: Sequence[Any] | None = None,
    progress: bool = True,
) -> TrainState:
    """Trains on every device until `state.step` reaches `steps`, and returns that state.

    Args:
        loss: `loss(params, batch, key) -> (scalar, dict of scalars)`, as `compose` returns.
        state: from `init_state`. Its key also seeds the order of the rows.
        optimizer: the optimizer that `state` was made with.
        data: an array with samples as rows, or a pytree of them. A batch has its structure.
        steps: the step to stop at, counted from the start of the run.
        batch_size: the rows per step over all devices, rounded down to a multiple of their number.
        folder: where to keep checkpoints and `metrics.jsonl`. A run found there is resumed
            if its key, data and batch size are the same. A changed loss cannot be noticed.
        validate: `validate(params) -> score`, lower being better, called at each report.
        patience: stop after this many reports without a better score, and return the
            parameters that scored best.
        report_every: the steps between rows of metrics, each the mean over those steps.
        checkpoint_every: save at the first report this many steps after the last save, and at
            the end.
        devices: the devices to use; all by default.
        progress: whether to show a bar on standard error.

    Raises:
        FloatingPointError: the loss or its gradient is not finite. Checkpoints are left as they
            were, and hold only finite steps.
    """
    _check_counts(batch_size=batch_size, report_every=report_every, patience=patience)
    _check_counts(steps=steps, checkpoint_every=checkpoint_every)
    if patience is not None and validate is None:
        raise ValueError("patience needs a validate function to judge by")
    rounds = data if isinstance(data, Rounds) else None
    rows = jax.tree.map(np.asarray, rounds.rows if rounds else data)
    devices = list(devices or own_devices())
    batches = Batches(count_rows(rows), batch_size, len(devices), state.key)
    run = make_runner(loss, optimizer, devices[: batches.shards])
    gather = None if rounds else rows_of(rows)

    path = None if folder is None else Path(folder)
    record = Record(state, _setup(state, rows, batch_size))
    if path is not None:
        record = record.resumed(path, early_stopping=patience is not None)
        if progress and record.step > state.step:
            print(f"Resuming {path} from step {record.step:,}", file=sys.stderr)
    saved = record.step

    def finished() -> bool:
        return record.step >= steps or record.stale_reports >= (patience or math.inf)

    with progress_bar(record.step, steps, progress) as show:
        while not finished():
            stop_if_cancelled()
            stop = min((record.step // report_every + 1) * report_every, steps)
            try:
                if rounds:
                    number, offset = divmod(record.step, rounds.steps)
                    stop = min(stop, (number + 1) * rounds.steps)
                    if offset == 0:
                        record, gather = replace(record, round_params=record.state.params), None
                    gather = gather or rounds.start(number, record.round_params)
                assert gather is not None
                state, row = _advance(run, batches, gather, record.state, stop, report_every)
                _check_parameters(state)
                if validate is not None:
                    row["validation"] = _score(validate, state)
            except FloatingPointError as error:
                if path is None or (kept := latest_step(path)) is None:
                    raise
                raise FloatingPointError(f"{error}; {path} keeps step {kept}") from None
            record = replace(record, state=state)
            if patience is not None:
                record = record.scored(row["validation"])
            if path is not None:
                append_history(path, {**row, "step": stop})
                if finished() or stop - saved >= checkpoint_every:
                    record.save(path)
                    saved = stop
            show(stop, "  ".join(f"{k} {row[k]:.4g}" for k in ("loss", "validation") if k in row))
    return record.result


def _advance(
    run: Runner, batches: Batches, gather: Gather, state: TrainState, stop: int, most: int
) -> tuple[TrainState, dict[str, Any]]:
    """The state at step `stop`, and the means of the metrics on the way there."""
    slots, window = min(batches.steps_per_call(gather), most), []
    for step in range(int(state.step), stop, slots):
        count = min(slots, stop - step)
        state, metrics = run(state, batches.take(gather, step, slots), count)
        window.append({name: np.asarray(values)[:count] for name, values in metrics.items()})
        check_finite(window[-1], step)
    means = {
        name: np.concatenate([part[name] for part in window]).mean(0, np.float64).tolist()
        for name in window[0]
    }
    return first_replica(state), means


def _setup(state: TrainState, data: Any, batch_size: int) -> dict[str, Any]:
    # A sample of the rows tells data sets apart without reading a large one whole.
    sample = [leaf[:: -(-len(leaf) // 100)] for leaf in jax.tree.leaves(data)]
    return {
        "key": np.asarray(jax.random.key_data(state.key)).tolist(),
        "batch size": int(batch_size),
        "data set": [count_rows(data), fingerprint(*sample)],
    }


def _score(validate: Callable[[Any], ArrayLike], state: TrainState) -> float:
    score = float(np.asarray(validate(state.params)))
    if not math.isfinite(score):
        raise FloatingPointError(f"the validation score is not finite after step {state.step}")
    return score


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and operator.index(count) < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")


def _check_parameters(state: TrainState) -> None:
    # The last update of a window comes after the last loss that was checked.
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(state.params)):
        raise FloatingPointError(f"the parameters are not finite after step {state.step}")
