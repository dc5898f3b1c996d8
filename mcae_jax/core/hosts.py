"""The processes that train one model together, on `jax.distributed`."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils

from mcae_jax.core.errors import InputError


class Hosts(NamedTuple):
    """Every process must call the methods, in the same order. Only the `first` writes."""

    several: bool = False
    first: bool = True

    def gather(self, *numbers: float) -> np.ndarray:
        """A row of numbers from each process."""
        row = np.array(numbers, np.float64)
        if not self.several:
            return row[None]
        # As integers, since JAX would round them to float32.
        return np.asarray(multihost_utils.process_allgather(row.view(np.uint32))).view(np.float64)

    def on_first(self, work: Callable[[], object]) -> None:
        """The others wait for the work, and fail if it does."""
        try:
            if self.first:
                work()
        except Exception:
            self.gather(True)
            raise
        if self.gather(False).any():
            raise InputError("process 0 failed; its output says why")


ALONE = Hosts()


def all_hosts() -> Hosts:
    return Hosts(jax.process_count() > 1, jax.process_index() == 0)


def hosts_of(devices: Iterable[Any]) -> Hosts:
    processes = {device.process_index for device in devices}
    if processes == {jax.process_index()}:
        return ALONE
    if len(processes) != jax.process_count():
        raise ValueError("devices must be this process's own, or include some of every process")
    return all_hosts()
