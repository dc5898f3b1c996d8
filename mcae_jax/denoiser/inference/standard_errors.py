"""The variance of each denoised cell's error.

That of the best denoiser is the noise's variance times its response to the cell (Tweedie). To it
come the model's excess error, the part of a correction that was held back, and what gaps hide.
"""

import numpy as np

from mcae_jax.denoiser.inference.contract import Model
from mcae_jax.denoiser.inference.correction import Correction
from mcae_jax.denoiser.inference.gaps import gap_variances

# The share of the excess error that lies evenly on all cells, and not where the response is.
UNIFORM_SHARE = 0.3


def error_variances(model: Model, correction: Correction, variances: np.ndarray) -> np.ndarray:
    """`variances` are the noise's. Where one is 0, a seen cell gets its upper bound of 1."""
    (values, seen, _), whole, _, shares = correction
    responses, levels = model.cell_responses(values, seen), model.row_levels(values, seen)
    relative = responses / max(model.responses.mean(), 1e-3)
    excess = model.excess_mse * (UNIFORM_SHARE + (1 - UNIFORM_SHARE) * relative)
    passed = responses * levels + excess
    lost = gap_variances(model.precision, ~seen) * _gap_factors(model, responses + excess)
    noise = variances.clip(max=1e50) * levels
    left = np.minimum(passed * noise.clip(1), noise + excess)
    of_seen = np.where(variances > 0, noise - shares * (noise - left) + lost, 1)
    misfit = _misfit(whole**2 - levels * (1 - responses), seen, levels)
    return np.where(seen, of_seen, passed + lost + np.where(variances > 0, misfit, 1))


def _gap_factors(model: Model, passed: np.ndarray) -> np.ndarray:
    """A gap hides more than the Gaussian part says where more detail passes than it expects."""
    linear, of_row = (
        1.01 - model.precision.diagonal,
        passed.mean(axis=1, keepdims=True).clip(0, 0.9),
    )
    odds = of_row / (1 - of_row) * (1 - linear.mean()) / linear.mean()
    return np.maximum((passed / linear).clip(0.1, 2), odds.clip(max=6))


def _misfit(beyond_noise: np.ndarray, seen: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What the model misses in a row's seen cells, less one standard error, it misses elsewhere."""
    count = seen.sum(axis=1, keepdims=True).clip(1)
    mean = np.sum(beyond_noise * seen, axis=1, keepdims=True) / count
    return (mean - levels * np.sqrt(2 / count)).clip(0)
