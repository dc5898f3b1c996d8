"""A figure from several seeds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import sem


def mean_and_error(values: ArrayLike) -> str:
    values = np.asarray(values)
    return f"{values.mean():.2f}" + (f" ± {sem(values):.2f}" if len(values) > 1 else "")
