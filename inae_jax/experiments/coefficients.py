"""The setting that each network's coefficient stands for."""

from typing import Any

from inae_jax.settings import StackSettings
from mcae_jax.core.config.schema import validated

TUNED = {"ae": "rounds", "rbm": "rounds", "dae": "noise", "cae": "contraction", "inae": "alpha"}


def settings_of(
    method: str, model: StackSettings, coefficient: float | None, options: dict[str, Any]
) -> StackSettings:
    changes = options | {"method": method, TUNED[method]: coefficient}
    return validated(StackSettings, model.model_dump() | changes)
