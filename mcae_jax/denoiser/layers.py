"""The network that each stage adds to a linear start."""

from functools import lru_cache
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array


class Correction(nn.Module):
    """A smooth MLP that starts as zero."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for _ in range(2):
            x = nn.silu(nn.Dense(self.width, bias_init=nn.initializers.normal(0.3))(x))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(x)


def init_correction(inputs: int, width: int, outputs: int, seed: int) -> Any:
    return jax.device_get(_initialiser(inputs, width, outputs)(np.uint32(seed)))


def correction(params: Any, x: Array) -> Array:
    width, outputs = params["Dense_2"]["kernel"].shape
    return jax.numpy.asarray(Correction(width, outputs).apply({"params": params}, x))


@lru_cache(maxsize=64)
def _initialiser(inputs: int, width: int, outputs: int) -> Any:
    module, blank = Correction(width, outputs), np.zeros(inputs, np.float32)
    # Threefry would take longer to compile than the training that follows takes to run.
    return jax.jit(lambda seed: module.init(jax.random.key(seed, impl="rbg"), blank)["params"])
