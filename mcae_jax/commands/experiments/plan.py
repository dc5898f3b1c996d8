"""An experiment's config, the conditions that it spans, and the methods that it names."""

import importlib
import inspect
import itertools
import math
import runpy
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from mcae_jax.commands.configs import merged
from mcae_jax.commands.data.variants import original_files
from mcae_jax.errors import InputError, check_limit
from mcae_jax.settings import DataSettings, Section, validated
from mcae_jax.storage.atomic import user_path

RESULT_COLUMNS = ("method", "coefficient", "metric", "mean", "stderr")
MOST_SEEDS = 1000
MOST_SETUPS = 1000
MOST_WORKERS = 256


class Candidate(Section):
    function: str | None = None
    coefficients: tuple[NonNegativeFloat, ...] = ()
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _a_bare_name_is_enough(cls, settings: Any) -> Any:
        return {} if settings is None else settings


class Setup(Section):
    """All that one condition fixes. Each package adds its own sections."""

    data: DataSettings


class Plan(Section):
    title: str
    candidates: dict[str, Candidate]
    methods: tuple[str, ...] | None = None
    conditions: dict[str, Any] = Field(default_factory=dict)
    average_over: str | None = None
    seeds: int = Field(default=3, gt=0, le=MOST_SEEDS)
    search_seeds: PositiveInt | None = None
    workers: int | None = Field(default=None, gt=0, le=MOST_WORKERS)
    # These are checked for each condition, since a condition may complete them.
    data: dict[str, Any] = Field(default_factory=dict)
    model: dict[str, Any] = Field(default_factory=dict)
    train: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        known = list(self.candidates)
        for name in self.methods or ():
            if name not in known:
                raise ValueError(f"methods: {name} is none of the candidates ({', '.join(known)})")
        if not self.compared():
            raise ValueError("there is no method to run")
        if self.average_over not in (None, *self.conditions):
            raise ValueError(f"average_over: {self.average_over} is none of the conditions")
        for name in set(self.conditions) & set(RESULT_COLUMNS):
            raise ValueError(f"conditions: results.csv has its own column {name}; rename it")
        return self

    def compared(self) -> dict[str, Candidate]:
        names = self.candidates if self.methods is None else self.methods
        return {name: self.candidates[name] for name in names}


class Condition(NamedTuple):
    """One column of the table. It has several setups if the plan averages over an axis."""

    labels: tuple[tuple[str, Any], ...]
    setups: tuple[Any, ...]

    def __str__(self) -> str:
        named = (f"{axis} {x}" if isinstance(x, int | float) else x for axis, x in self.labels)
        return ", ".join(named) or "all"


def expand(plan: Plan, schema: type[Setup]) -> list[Condition]:
    shared = plan.model_dump(include={"data", "model", "train"} & plan.model_fields_set)
    axes = {name: _levels(name, x) for name, x in plan.conditions.items()}
    check_limit("the conditions span {} setups", math.prod(map(len, axes.values())), MOST_SETUPS)
    groups: dict[tuple, list[Setup]] = {}
    for combination in itertools.product(*axes.values()):
        settings = shared
        for axis, (label, changes) in zip(axes, combination, strict=True):
            for key in set(_keys_set(changes)) & set(_keys_set(settings)):
                place = f"{axis}=[...]" if label is None else f"{axis}.{label}.{key}=..."
                raise InputError(f"{key} differs by condition; set conditions.{place} instead")
            settings = merged(settings, changes)
        setup = validated(schema, settings)
        labels = tuple(
            (axis, _label(axis, label, changes, setup.data))
            for axis, (label, changes) in zip(axes, combination, strict=True)
            if axis != plan.average_over
        )
        if setup not in groups.setdefault(labels, []):
            groups[labels].append(setup)
    return [Condition(labels, tuple(setups)) for labels, setups in groups.items()]


def is_generated(data: DataSettings) -> bool:
    return data.task is not None and not original_files(data.task, data.task_dir)


def _levels(axis: str, levels: Any) -> list[tuple[Any, dict]]:
    """A list gives values of the data setting `axis`; a mapping names sets of changes."""
    found: list[tuple[Any, dict]]
    if isinstance(levels, dict):
        found = list(levels.items())
    else:
        values = levels if isinstance(levels, list) else [levels]
        found = [(None, {"data": {axis: value}}) for value in values]
    if levels is None or not found or not all(isinstance(changes, dict) for _, changes in found):
        raise InputError(
            f"conditions.{axis} must list values of data.{axis}, or name sets of settings, "
            "as in {clean: {}, noisy: {data: {noise: 0.1}}}; null only removes one that exists"
        )
    return found


def _label(axis: str, name: str | None, changes: dict, data: DataSettings) -> Any:
    value = getattr(data, axis) if name is None else name
    if "data.task" in _keys_set(changes) and is_generated(data):
        return f"{value} (generated)"
    return value if isinstance(value, int | float) else str(value)


def _keys_set(settings: dict, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _keys_set(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}"


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    function: Callable[..., Any]
    options: dict[str, Any]
    coefficients: tuple[float | None, ...]
    version: str  # Changes when finished cells no longer stand for this method.

    def takes(self, argument: str) -> bool:
        return argument in inspect.signature(self.function).parameters


def resolve(name: str, candidate: Candidate, built_in: ModuleType) -> Method:
    """`built_in` holds the package's own methods, their `ARGUMENTS` and their optional `EXTRAS`."""
    reference = candidate.function or name
    place, colon, attribute = reference.rpartition(":")
    names = _load(place) if colon else _defined_in(built_in)
    function = names.get(attribute)
    if not callable(function):
        known = f"{place} defines no such function" if colon else f"ours are {', '.join(names)}"
        raise InputError(
            f"candidates.{name}: {reference} was not found ({known}); "
            "name your own as FILE.py:FUNCTION or MODULE:FUNCTION"
        )
    signature = inspect.signature(function)
    extras = {extra: None for extra in built_in.EXTRAS if extra in signature.parameters}
    try:
        signature.bind(*built_in.ARGUMENTS, **extras, **candidate.options)
    except TypeError as error:
        wanted = ", ".join([*built_in.ARGUMENTS, *candidate.options])
        raise InputError(f"candidates.{name}: its function must take ({wanted}): {error}") from None
    if not colon:
        _check_values(name, candidate, function, built_in)
    source = Path(names["__file__"]).read_bytes() if colon else inspect.getsource(function).encode()
    version = repr((name, attribute, zlib.crc32(source), sorted(candidate.options.items())))
    coefficients = tuple(sorted(set(candidate.coefficients))) or (None,)
    return Method(name, function, candidate.options, coefficients, version)


def _check_values(
    name: str, candidate: Candidate, function: Callable[..., Any], built_in: ModuleType
) -> None:
    """Our own methods annotate their options, and call a coefficient that they ignore `_`."""
    parameters = inspect.signature(function).parameters
    coefficient = list(parameters)[built_in.ARGUMENTS.index("coefficient")]
    if (coefficient == "_") == bool(candidate.coefficients):
        problem = "takes none" if coefficient == "_" else f"needs values of {coefficient}"
        raise InputError(f"candidates.{name}.coefficients: {function.__name__} {problem}")
    for option in candidate.options.keys() & parameters.keys():
        try:
            adapter: TypeAdapter = TypeAdapter(parameters[option].annotation)
            adapter.validate_python(candidate.options[option], strict=True)
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise InputError(f"candidates.{name}.options.{option}: {problem}") from None


def _defined_in(module: ModuleType) -> dict[str, Any]:
    return {
        name: function
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


def _load(place: str) -> dict[str, Any]:
    """Runs the user's file or module, which can import its neighbours as a script can."""
    path = user_path(place)
    if place.endswith(".py") and not path.is_file():
        raise InputError(f"the file {place} is missing; paths start from the current folder")
    sys.path.append(folder := str(path.parent.resolve()))
    try:
        if place.endswith(".py"):
            return runpy.run_path(str(path))
        return vars(importlib.import_module(place))
    except (ImportError, SyntaxError) as error:
        raise InputError(f"{place} cannot be loaded: {error}") from None
    finally:
        sys.path.remove(folder)
