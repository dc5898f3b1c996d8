"""The network that each stage adds to a linear start: a smooth MLP that starts as zero."""

from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.stats import truncnorm

# Spreads the hidden units' bends over the inputs' range.
BIAS_SPREAD = 0.3


def init_correction(inputs: int, width: int, outputs: int, seed: int) -> Any:
    """LeCun's normal weights. JAX would take longer to compile the draw than to train on it."""
    random = np.random.default_rng(seed)

    def hidden(inputs: int) -> tuple[np.ndarray, np.ndarray]:
        kernel = truncnorm.rvs(-2, 2, size=(inputs, width), random_state=random)
        return kernel / truncnorm.std(-2, 2) / inputs**0.5, random.normal(0, BIAS_SPREAD, width)

    layers = hidden(inputs), hidden(width), (np.zeros((width, outputs)), np.zeros(outputs))
    return {
        f"Dense_{depth}": {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
        for depth, (kernel, bias) in enumerate(layers)
    }


def correction(params: Any, x: Array, features_first: bool = False) -> Array:
    """With `features_first`, the samples are columns, which is quicker for very many small ones."""
    for depth in range(3):
        kernel, bias = (params[f"Dense_{depth}"][part] for part in ("kernel", "bias"))
        x = _silu(x) if depth else x
        if features_first:
            x = kernel.T @ x + bias[:, None]
        else:
            x = x @ kernel + jax.lax.broadcast_to_rank(bias, x.ndim)
    return x


def _silu(x: Array) -> Array:
    """By tanh, which XLA computes faster than the logistic function."""
    return x / 2 * (1 + jax.numpy.tanh(x / 2))
