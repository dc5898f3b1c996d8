"""The flags that make a `train` command one of several processes."""

import ipaddress
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from mcae_jax.commands.app import keep_no_compilations
from mcae_jax.errors import InputError
from mcae_jax.storage.atomic import check_unlocked

HEARTBEAT_SECONDS = 30


def _option(help: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Several hosts", **details)


Distributed = Annotated[
    bool, _option("Find the other processes on Slurm, Open MPI or a TPU pod.", "--distributed")
]
Coordinator = Annotated[
    str | None, _option("HOST:PORT of process 0.", envvar="JAX_COORDINATOR_ADDRESS")
]
Processes = Annotated[int | None, _option("How many there are.", envvar="JAX_NUM_PROCESSES", min=1)]
ProcessId = Annotated[int | None, _option("This one, from 0.", envvar="JAX_PROCESS_ID", min=0)]
Heartbeat = Annotated[int, _option("The seconds after which a silent one counts as dead.", min=2)]


@contextmanager
def joined(
    folder: Path,
    distributed: bool,
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    heartbeat: int,
) -> Iterator[None]:
    """Connects to the other processes, if any, and at the end waits for them."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    if not (distributed or any(given)):
        yield
        return
    if not (distributed or all(given)):
        raise InputError("give --coordinator, --processes and --process-id, or --distributed")
    if coordinator is not None and not re.fullmatch(r".+:\d{1,5}", coordinator):
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator!r}")

    import jax

    from mcae_jax.parallel import all_hosts

    check_unlocked(folder)  # Joining the coordinator of a live run would abort that run.
    keep_no_compilations()
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            local_device_ids=_local_device_ids(),
            cluster_detection_method="deactivate" if all(given) else None,
            coordinator_bind_address=coordinator if _is_loopback(coordinator) else None,
            heartbeat_timeout_seconds=heartbeat,
            shutdown_timeout_seconds=heartbeat,
        )
    except ValueError as error:
        raise InputError(
            f"cannot join the others ({error}); check --coordinator, --processes and --process-id"
        ) from None
    # The first exchange has a short deadline, so it comes before anything slow.
    all_hosts().gather(0)
    yield
    all_hosts().gather(0)


def _local_device_ids() -> list[int] | None:
    """The GPUs to take. An empty list means all that are visible, and None leaves it to JAX.

    JAX would take one under Slurm or Open MPI, or all if it is given the three flags.
    """
    variables = os.environ
    if variables.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    # Open MPI comes first, as in JAX: inside a Slurm job, Slurm's variables count mpirun's daemons.
    if "OMPI_COMM_WORLD_SIZE" in variables:
        has_own_gpus = variables.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"
        rank = variables.get("OMPI_COMM_WORLD_LOCAL_RANK")
    elif hosts := variables.get("SLURM_STEP_NUM_NODES"):
        has_own_gpus = hosts == variables.get("SLURM_NTASKS") or "SLURM_GPUS_PER_TASK" in variables
        rank = variables.get("SLURM_LOCALID")
    else:
        return None
    if has_own_gpus or re.fullmatch("[^,]+", variables.get("CUDA_VISIBLE_DEVICES", "")):
        return []
    return None if rank is None else [int(rank)]


def _is_loopback(address: str | None) -> bool:
    """JAX listens on every interface unless told otherwise."""
    host = (address or "").rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
