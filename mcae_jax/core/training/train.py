"""`train`: checks its arguments and hands the run to a driver."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from mcae_jax.core.errors import InputError
from mcae_jax.core.limits import MOST_STEPS, check_limit
from mcae_jax.core.maths.objective import at_step
from mcae_jax.core.parallel.hosts import hosts_of
from mcae_jax.core.parallel.workers import own_devices
from mcae_jax.core.storage.checkpoints import CHECKPOINTS_KEPT, Folder
from mcae_jax.core.training.batches import Batches, count_rows, indexable, rows_of
from mcae_jax.core.training.counts import check_counts
from mcae_jax.core.training.devices import make_runner
from mcae_jax.core.training.driver import Callback, Driver, Schedule
from mcae_jax.core.training.iterator_feed import yields_batches
from mcae_jax.core.training.probe import Probe
from mcae_jax.core.training.recipe import Configured
from mcae_jax.core.training.record import Record
from mcae_jax.core.training.rounds import Rounds
from mcae_jax.core.training.row_identity import row_identity
from mcae_jax.core.training.same_run import SameRun
from mcae_jax.core.training.sources import IteratorSource, RowSource, Source
from mcae_jax.core.training.state import State
from mcae_jax.core.training.stopping import EarlyStopping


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

    is_configured = isinstance(loss, Configured) or isinstance(data, Rounds)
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
        result = driver.finish(Record(state, EarlyStopping(patience)), progress).result
    mesh = jax.sharding.get_mesh()
    return result if mesh.empty else jax.device_put(result, NamedSharding(mesh, PartitionSpec()))


def _term(loss: Callable[..., tuple], name: str, *args: Any, step: ArrayLike) -> tuple:
    _, values, *model_state = at_step(loss, step)(*args)
    return jax.numpy.asarray(values[name], float), {}, *model_state


def _own_shards(devices: Sequence[Any]) -> list[int]:
    return [i for i, device in enumerate(devices) if device.process_index == jax.process_index()]
