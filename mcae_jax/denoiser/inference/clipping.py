"""Cells whose noisy value was cut off at a bound."""

import numpy as np
from scipy.stats import norm, truncnorm


def clipped_sides(rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """−1 for a cell on the lower limit, 1 on the upper one and 0 elsewhere."""
    return (rows == limits[1]).astype(np.int8) - (rows == limits[0])


def unclip(
    rows: np.ndarray,
    sides: np.ndarray,
    clean: np.ndarray,
    random: np.random.Generator | None = None,
) -> np.ndarray:
    """What clipped cells held before, given an estimate of `clean`: a draw, or else the mean."""
    cells = sides != 0
    beyond = (sides[cells] * (rows[cells] - clean[cells])).clip(0, 30)
    if random is None:
        noise = np.exp(norm.logpdf(beyond) - norm.logsf(beyond))
    else:
        noise = truncnorm.rvs(beyond, np.inf, random_state=random)
    restored = rows.copy()
    restored[cells] += sides[cells] * (noise - beyond)
    return restored
