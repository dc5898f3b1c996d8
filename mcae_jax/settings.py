"""Settings validated by pydantic, with errors in plain words, and a config's `data`."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args, get_origin

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from mcae_jax.errors import MOST_UNITS, MOST_VALUES_PER_ROW, InputError

UNION_BRANCH = re.compile(r"constrained-|(list|literal)\[")

Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]
Units = Annotated[int, pydantic.Field(gt=0, le=MOST_UNITS)]
NoiseKind = Literal["gaussian", "shot", "impulse"]
Task = Literal[
    "mnist-rot",
    "mnist-back-rand",
    "mnist-back-image",
    "mnist-rot-back-image",
    "rectangles",
    "rectangles-image",
    "convex",
]


class Section(pydantic.BaseModel):
    """A group of settings that refuses keys it does not know."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _yes_is_no_number(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError(f"this is not a yes-or-no setting, so it cannot be {value}")
        return value


S = TypeVar("S", bound=Section)


def validated(schema: type[S], settings: dict) -> S:
    try:
        return schema.model_validate(settings)
    except pydantic.ValidationError as error:
        # A misspelt key also leaves the right one missing, so it is the better message.
        # Of a union's branches, the one that got furthest is the one that was meant.
        first = min(error.errors(), key=lambda e: (e["type"] != "extra_forbidden", -len(e["loc"])))
        raise InputError(_explain(schema, first)) from None


def _keys(schema: type[pydantic.BaseModel]) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        yield name
        entries = ".NAME" if get_origin(field.annotation) is dict else ""
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from (f"{name}{entries}.{key}" for key in _keys(kind))


def _explain(schema: type[Section], error: Any) -> str:
    key = ".".join(part for part in map(str, error["loc"]) if not UNION_BRANCH.match(part))
    if error["type"] == "extra_forbidden":

        def likeness(known: str) -> float:
            # The last parts count too, so that a right key in the wrong section is found.
            pairs = (key, known), (key.rpartition(".")[2], known.rpartition(".")[2])
            return sum(difflib.SequenceMatcher(None, a.lower(), b).ratio() for a, b in pairs)

        return f"unknown setting {key}; did you mean {max(_keys(schema), key=likeness)}?"
    if error["type"] == "missing":
        return f"the setting {key} is missing"
    if error["type"] == "value_error":
        return ": ".join(filter(None, (key, str(error["ctx"]["error"]))))
    return f"{key}: {error['msg']}, not {error['input']!r:.60}"


class DataSettings(Section):
    source: str
    test_source: str | None = None
    array: str | None = None
    test_array: str | None = None
    labels: str | None = None
    test_labels: str | None = None
    tfds_dir: str | None = None
    action: PositiveInt | None = None
    task: Task | None = None
    task_dir: str | None = None
    train_rows: PositiveInt | None = None
    validation_rows: NonNegativeInt | None = None
    test_rows: PositiveInt | None = None
    dimension: int = Field(default=9, ge=2, le=MOST_VALUES_PER_ROW)
    noise: NonNegativeFloat = 0.0
    noise_kind: NoiseKind = "gaussian"

    @property
    def paths(self) -> list[Path]:
        """Those that do not exist are names of data sets."""
        return [Path(name).expanduser() for name in (self.source, self.test_source) if name]

    @model_validator(mode="after")
    def _a_chance_is_at_most_one(self) -> Self:
        if self.noise_kind == "impulse" and self.noise > 1:
            raise ValueError(f"impulse noise is a chance, so at most 1, not {self.noise}")
        return self
