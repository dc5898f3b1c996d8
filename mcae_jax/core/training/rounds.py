"""Training data that is made anew from the parameters every so many steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# gather(ids, steps) gives the batches of several steps. `ids` holds row numbers, one row of them
# for each of `steps`, and every leaf of the result starts with those two axes.
Gather = Callable[[np.ndarray, np.ndarray], Any]


@dataclass(frozen=True)
class Rounds:
    """Give this to `train` as its data.

    Checkpoints keep the parameters from the start of the round, so a run resumes exactly from
    the middle of one.

    Attributes:
        rows: the arrays that the rounds are made from, with samples as rows.
        steps: the length of a round.
        start: `start(number, params)` prepares a round, counted from 0. It must be deterministic.
        origin: stands for the rows in a checkpoint, if their last bits depend on the hardware.
    """

    rows: Any
    steps: int
    start: Callable[[int, Any], Gather]
    origin: str | None = None
