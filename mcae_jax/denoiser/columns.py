"""Between the data's own units and the model's."""

from typing import Any, NamedTuple

import numpy as np


class Columns(NamedTuple):
    """The model sees only the `varying` columns, as (value − centre) / unit."""

    centre: np.ndarray
    varying: np.ndarray
    unit: np.ndarray

    def to_model(self, rows: Any) -> Any:
        return (rows[..., self.varying] - self.centre[self.varying]) / self.unit

    def to_data(self, rows: np.ndarray) -> np.ndarray:
        result = np.tile(self.centre, (len(rows), 1))
        result[:, self.varying] += rows * self.unit
        return result

    def limits(self, bounds: tuple[float, float] | None) -> np.ndarray:
        """The lowest and the highest clean row, in the model's units."""
        edges = np.array(bounds or (-np.inf, np.inf))[:, None] + np.zeros_like(self.centre)
        return self.to_model(edges)
