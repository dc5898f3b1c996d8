"""Losses that the trainer can recognise."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

from jax import Array

from mcae_jax.core.maths.objective import Loss


@dataclass(frozen=True)
class Recipe:
    """The loss `build(settings)`, equal to any other from equal settings.

    The trainer compiles it once for all its runs. It cannot do that for any callable, which may
    read variables that have changed since.
    """

    build: Callable[[Any], Loss]
    settings: Hashable

    def __call__(self, *args: Any) -> tuple[Array, dict[str, Array]]:
        return self.build(self.settings)(*args)


class Configured(partial):
    """A loss whose run folder stores the config that it was made from.

    That config is compared when the run resumes, so a release that draws otherwise can resume it.
    """
