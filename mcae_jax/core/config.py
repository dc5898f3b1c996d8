"""YAML configs with `key=value` overrides, validated by pydantic."""

import difflib
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import pydantic
import yaml

from mcae_jax.core.errors import InputError

MAX_CONFIG_BYTES = 100_000

Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]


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


def load_config(schema: type[S], shelf: str, name: str, overrides: Sequence[str] = ()) -> S:
    """Reads the file `name`, or else the shipped config of that name in configs/`shelf`."""
    path = Path(name).expanduser()
    if not path.is_file():
        return load_shipped(schema, shelf, name, overrides)
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{name} is too large for a config (over {MAX_CONFIG_BYTES:,} bytes)")
    return _resolve(schema, _read(path.read_bytes(), name, shelf), overrides)


def load_shipped(schema: type[S], shelf: str, name: str, overrides: Sequence[str] = ()) -> S:
    return _resolve(schema, _read_shipped(shelf, name), overrides)


def merged(base: dict, changes: dict) -> dict:
    """Merges sections key by key. Null removes a section or a list; other values replace."""
    result = dict(base)
    for key, value in changes.items():
        key = _key_in(base, key)
        if value is None and isinstance(base.get(key), dict | list):
            del result[key]
        elif isinstance(value, dict) and isinstance(base.get(key), dict):
            result[key] = merged(base[key], value)
        else:
            result[key] = value
    return result


def validated(schema: type[S], settings: dict) -> S:
    try:
        return schema.model_validate(settings)
    except pydantic.ValidationError as error:
        # A misspelt key also leaves the right one missing, so it is the better message.
        first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        raise InputError(_explain(schema, first)) from None


def shipped_names(shelf: str) -> list[str]:
    files = (resources.files("mcae_jax.configs") / shelf).iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def _key_in(section: dict, key: Any) -> Any:
    """YAML reads the key 1000 as a number, and an override spells it as text."""
    return next((known for known in section if str(known) == str(key)), key)


def _read_shipped(shelf: str, name: str) -> dict:
    if name not in shipped_names(shelf):
        shipped = ", ".join(shipped_names(shelf))
        raise InputError(f"{name} is neither a file nor a shipped config ({shipped})")
    text = (resources.files("mcae_jax.configs") / shelf / f"{name}.yaml").read_bytes()
    return _read(text, name, shelf)


def _read(text: bytes, source: str, shelf: str) -> dict:
    settings = _parse(text, source)
    if not isinstance(settings, dict):
        raise InputError(f"{source} must hold settings as 'key: value' lines")
    if (base := settings.pop("extends", None)) is None:
        return settings
    if base not in (shipped := shipped_names(shelf)):
        raise InputError(f"extends: {base} is not a shipped config ({', '.join(shipped)})")
    return merged(_read_shipped(shelf, base), settings)


def _resolve(schema: type[S], settings: dict, overrides: Sequence[str]) -> S:
    for override in overrides:
        settings = _overridden(settings, override)
    return validated(schema, settings)


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently drop the earlier settings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name!r} is repeated", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


# YAML 1.1 would read 1e-3 as text.
_UniqueKeyLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _parse(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source} is not valid YAML{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not a YAML text file; save it as UTF-8") from None


def _overridden(settings: dict, override: str) -> dict:
    key, equals, text = override.partition("=")
    if not (key and equals):
        raise InputError(f"{override!r} is not of the form key=value, such as train.epochs=10")

    def changed(section: dict, name: str, *rest: str) -> dict:
        """A copy, since a YAML anchor can put one section in several places."""
        own = _key_in(section, name)
        if not rest:
            value = _parse(text, override)
            return merged(section, {own: None}) if value is None else section | {own: value}
        inner = {} if section.get(own) is None else section[own]
        if not isinstance(inner, dict):
            raise InputError(f"cannot set {key}: {name} is a value, not a section")
        return section | {own: changed(inner, *rest)}

    return changed(settings, *key.split("."))


def _keys(schema: type[pydantic.BaseModel]) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        yield name
        entries = ".NAME" if get_origin(field.annotation) is dict else ""
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from (f"{name}{entries}.{key}" for key in _keys(kind))


def _explain(schema: type[Section], error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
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
