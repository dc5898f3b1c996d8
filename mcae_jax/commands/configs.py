"""Configs from YAML files and `key=value` overrides."""

import re
from collections.abc import Sequence
from importlib import resources
from typing import Any

import yaml

from mcae_jax.errors import InputError
from mcae_jax.settings import S, validated
from mcae_jax.storage.atomic import user_path

MOST_CONFIG_BYTES = 100_000
MOST_CONFIG_VALUES = 20_000
MOST_LEVELS = 20


def load_config(schema: type[S], shelf: str, name: str, overrides: Sequence[str] = ()) -> S:
    """Reads the file `name`, or else the shipped config of that name in configs/`shelf`."""
    path = user_path(name)
    if not path.is_file():
        return load_shipped(schema, shelf, name, overrides)
    if path.stat().st_size > MOST_CONFIG_BYTES:
        raise InputError(f"{name} is too large for a config (over {MOST_CONFIG_BYTES:,} bytes)")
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

    def construct_document(self, node: yaml.Node) -> Any:
        """A few aliases of aliases can stand for billions of values, or for a loop."""
        pending, count = [(node, 0)], 1
        while pending:
            own, depth = pending.pop()
            if isinstance(own, yaml.CollectionNode):
                inner = own.value
                if isinstance(own, yaml.MappingNode):
                    inner = [part for pair in inner for part in pair]
                pending += [(part, depth + 1) for part in inner]
                count += len(inner)
            if depth > MOST_LEVELS or count > MOST_CONFIG_VALUES:
                raise RecursionError
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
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
    except RecursionError:
        raise InputError(
            f"{source[:200]} expands to over {MOST_CONFIG_VALUES:,} values or {MOST_LEVELS} levels"
        ) from None
    except (ValueError, LookupError, AttributeError) as error:  # As for the date 2020-13-45.
        raise InputError(f"{source} holds a value that cannot be read ({error})") from None


def _overridden(settings: dict, override: str) -> dict:
    key, equals, text = override.partition("=")
    if not (key and equals) or key.count(".") > MOST_LEVELS:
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
