"""Between the data's own columns and the model's."""

from typing import Any, NamedTuple

import numpy as np


class Columns(NamedTuple):
    """The model sees only the `varying` columns, less their centres."""

    centre: np.ndarray
    varying: np.ndarray

    def centred(self, rows: Any) -> Any:
        return rows[..., self.varying] - self.centre[self.varying]

    def restored(self, centred: np.ndarray) -> np.ndarray:
        rows = np.tile(self.centre, (len(centred), 1))
        rows[:, self.varying] += centred
        return rows

    def limits(self, bounds: tuple[float, float] | None) -> np.ndarray:
        """The lowest and the highest clean row, centred."""
        edges = np.array(bounds or (-np.inf, np.inf))[:, None] + np.zeros_like(self.centre)
        return self.centred(edges)
