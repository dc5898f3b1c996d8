"""Lets the device choose between two ways to the same result."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

# Small models compile for as long as they train, and this halves it. XLA refuses a retired option.
QUICK_COMPILING = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def by_platform(
    *operands: Any, cpu: Callable[..., Result], accelerator: Callable[..., Result]
) -> Result:
    """Both are traced, and only the one for the program's device is compiled."""
    return jax.lax.platform_dependent(*operands, cpu=cpu, default=accelerator)
