"""The processes that train one model together, on `jax.distributed`."""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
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

    @contextmanager
    def held_by_first(self, make: Callable[[], AbstractContextManager]) -> Iterator[None]:
        """Only the first enters the context, such as a lock. The others fail if it does."""
        with ExitStack() as stack:
            self.on_first(lambda: stack.enter_context(make()))
            yield

    def check_alike(self, facts: dict[str, Any]) -> None:
        """Gradients of different runs would be averaged without any sign of it."""
        texts = (json.dumps(fact, default=str) for fact in facts.values())
        sums = self.gather(*(zlib.crc32(text.encode()) for text in texts))
        for name, column in zip(facts, sums.T, strict=True):
            if (column != column[0]).any():
                raise InputError(
                    f"process {np.argmax(column != column[0])} differs from process 0 in its "
                    f"{name.replace('_', ' ')}; give all the same settings, seed and data"
                )


ALONE = Hosts()


def all_hosts() -> Hosts:
    counts = list(Counter(device.process_index for device in jax.devices()).values())
    if len(set(counts)) > 1:
        raise InputError(f"every process needs the same number of devices, not {counts}")
    return Hosts(jax.process_count() > 1, jax.process_index() == 0)


def hosts_of(devices: Iterable[Any]) -> Hosts:
    processes = {device.process_index for device in devices}
    if processes == {jax.process_index()}:
        return ALONE
    if len(processes) != jax.process_count():
        raise ValueError("devices must be this process's own, or include some of every process")
    return all_hosts()
