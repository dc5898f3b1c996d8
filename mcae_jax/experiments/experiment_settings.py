"""The config of `mcae experiment`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from mcae_jax.core.experiments.plan import Plan, Setup
from mcae_jax.core.training.train_settings import TrainSettings
from mcae_jax.runs.run_settings import ModelSettings

FigureName = Literal["scores", "examples", "manifolds", "curvature", "densities"]


class SweepSettings(TrainSettings):
    together: PositiveInt = Field(default=1, exclude=True)  # It is no part of a cell's name.


class MeasuredModel(ModelSettings):
    curvature_points: PositiveInt | None = None


class McaeSetup(Setup):
    model: MeasuredModel
    train: SweepSettings = SweepSettings()


class McaePlan(Plan):
    figures: tuple[FigureName, ...] = ("scores",)
    joint_parents: tuple[Annotated[int, Field(ge=-1)], ...] = ()
