"""The estimator's arguments, checked."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, PositiveInt, field_validator

from mcae_jax.errors import InputError
from mcae_jax.noise.kinds import KINDS
from mcae_jax.settings import Section, Seed, validated

LARGEST_DIMENSION = 128

Dimension = Annotated[int, Field(gt=0, le=LARGEST_DIMENSION)]
Limit = Annotated[float, Field(allow_inf_nan=True)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Deviation = Annotated[Amount, Field(le=1e100)]  # Its square must be a float.
Level = Deviation | list[Deviation] | Literal["auto"]


class Settings(Section):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    latent_dim: Dimension | Literal["auto"] | None = "auto"
    alpha: Amount | Literal["auto"] = "auto"
    noise: Level = "auto"
    noise_kind: str = "auto"
    bounds: tuple[Limit, Limit] | None = None
    max_steps: PositiveInt | None = None
    temporal: bool = False
    seed: Seed = 0

    @field_validator("noise_kind")
    @classmethod
    def _listed(cls, key: str) -> str:
        if key != "auto" and key not in KINDS:
            raise ValueError(f"choose auto or one of {', '.join(KINDS)}")
        return key

    @field_validator("bounds")
    @classmethod
    def _ordered(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and not bounds[0] < bounds[1]:
            raise ValueError("the lower bound must come first, and be below the upper one")
        return bounds

    def widened(self, rows: np.ndarray) -> np.ndarray:
        """In float64, where a cell that was clipped in float32 still lies on its bound."""
        wide = rows.astype(np.float64)
        for bound in self.bounds if self.bounds and rows.dtype == np.float32 else ():
            wide[rows == np.float32(bound)] = bound
        return wide

    @property
    def has_given_noise(self) -> bool:
        """Whether the user has said that there is noise."""
        return self.noise != "auto" or self.noise_kind != "auto"

    @property
    def noisy(self) -> bool:
        return any(self.noise) if isinstance(self.noise, list) else self.noise != 0


def checked_noise(noise: Any, columns: int) -> Level:
    given = np.ravel(noise).tolist() if np.ndim(noise) else noise
    level = validated(Settings, {"noise": given}).noise
    if isinstance(level, list) and len(level) != columns:
        raise InputError(f"noise has {len(level)} levels for {columns} columns")
    return level
