"""From a config's candidates to the functions that they name."""

import importlib
import inspect
import runpy
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from mcae_jax.core.errors import InputError
from mcae_jax.core.experiments.plan import Candidate
from mcae_jax.core.paths import user_path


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
    _check_arguments(name, candidate, function, built_in)
    if not colon:
        _check_values(name, candidate, function, built_in)
    source = Path(names["__file__"]).read_bytes() if colon else inspect.getsource(function).encode()
    version = repr((name, attribute, zlib.crc32(source), sorted(candidate.options.items())))
    coefficients = tuple(sorted(set(candidate.coefficients))) or (None,)
    return Method(name, function, candidate.options, coefficients, version)


def _check_arguments(
    name: str, candidate: Candidate, function: Callable[..., Any], built_in: ModuleType
) -> None:
    signature = inspect.signature(function)
    extras = {extra: None for extra in built_in.EXTRAS if extra in signature.parameters}
    try:
        signature.bind(*built_in.ARGUMENTS, **extras, **candidate.options)
    except TypeError as error:
        wanted = ", ".join([*built_in.ARGUMENTS, *candidate.options])
        raise InputError(f"candidates.{name}: its function must take ({wanted}): {error}") from None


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
