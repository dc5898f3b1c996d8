"""Multiplicative noise, stabilised by the inverse hyperbolic sine."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from mcae_jax.noise.family import Growing, Sample, array_module, likeliest


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Proportional(Growing):
    """A deviation in proportion to the value, which levels off below `knee`."""

    key = "proportional"

    knee: float

    def __str__(self) -> str:
        return "in proportion to the signal"

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        fields = cls.fields(sample.given, sample.centre, sample.usable)
        size = np.abs(sample.given + sample.centre)[:, sample.places].mean()
        return likeliest(sample, lambda knee: cls(*fields, knee), size)

    def _forth(self, values: Any) -> Any:
        return array_module(values).arcsinh(values / self.knee)

    def _back(self, stable: Any) -> Any:
        return self.knee * array_module(stable).sinh(stable)

    def _slope(self, values: np.ndarray) -> np.ndarray:
        return np.hypot(values, self.knee)
