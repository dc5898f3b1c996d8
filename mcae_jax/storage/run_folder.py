"""`run.json`: what a folder holds, so that a command never overwrites another's work."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from mcae_jax.errors import InputError
from mcae_jax.parallel import all_hosts
from mcae_jax.settings import Section, validated
from mcae_jax.storage.atomic import DRAFT_PREFIX, LOCK_NAME, local_folder, locked, write_text
from mcae_jax.storage.formats import FORMAT, check_format, with_defaults_of

FILE_NAME = "run.json"

Config = TypeVar("Config", bound=Section)


def as_begun(folder: Path, kind: str, config: Config) -> Config:
    """With the defaults that the folder's run began with, so that the same command resumes it."""
    if not ((folder / FILE_NAME).exists() and _holds_work(folder)):
        return config
    with describing(folder, kind) as saved:
        given = config.model_dump(exclude_unset=True)
        return validated(type(config), with_defaults_of(saved["format"], kind, given))


@contextmanager
def running_in(folder: Path, kind: str, config: Section, **facts: Any) -> Iterator[None]:
    """Claims the folder for all the processes of a run, and keeps other runs out meanwhile."""

    def lock() -> AbstractContextManager:
        if not (folder / FILE_NAME).exists():
            _check_free(folder)
        return locked(folder)

    hosts = all_hosts()
    hosts.check_alike({"config": config.model_dump(mode="json"), **facts})
    with hosts.held_by_first(lock):
        hosts.on_first(lambda: claim_folder(folder, kind, config, **facts))
        yield


def claim_folder(folder: Path, kind: str, config: Section, **facts: Any) -> None:
    """Describes the run in a free folder, and raises if the folder holds anything else.

    A run that failed before it saved anything gives way, so that its settings can be corrected.
    """
    description = json.loads(json.dumps({"config": config.model_dump(mode="json"), **facts}))
    if not (folder / FILE_NAME).exists():
        _check_free(folder)
    else:
        with describing(folder, kind) as saved:
            if _holds_work(folder):
                # The schema fills in the settings that were added since the run was saved.
                saved["config"] = validated(type(config), saved["config"]).model_dump(mode="json")
                return _check_same(folder, saved, description)
    folder.mkdir(parents=True, exist_ok=True)
    content = {"format": FORMAT, "kind": kind, **description}
    write_text(folder / FILE_NAME, json.dumps(content, indent=2) + "\n")


@contextmanager
def describing(folder: Path, kind: str) -> Iterator[dict[str, Any]]:
    """Yields the description. What the block misses in it is reported as damage."""
    path = local_folder(folder) / FILE_NAME
    if not path.exists():
        raise FileNotFoundError(f"{folder} holds no {FILE_NAME}, so no {kind}")
    try:
        content = json.loads(path.read_bytes())
        check_format(int(content["format"]), folder)
        if (found := content.pop("kind")) != kind:
            raise InputError(f"{folder} holds an {found}, not an {kind}")
        yield content | {"config": with_defaults_of(content["format"], kind, content["config"])}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged, or another program wrote it ({cause})") from error


def _check_same(folder: Path, saved: dict[str, Any], wanted: dict[str, Any]) -> None:
    for key, there, here in _differences({key: saved.get(key) for key in wanted}, wanted):
        raise InputError(
            f"{folder} holds another run: {key.removeprefix('config.')} is {there} there "
            f"and {here} here; choose another folder"
        )


def _holds_work(folder: Path) -> bool:
    own = FILE_NAME, LOCK_NAME
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in own)
    return any(path.stat().st_size for path in files)


def _check_free(folder: Path) -> None:
    if local_folder(folder).is_file():
        raise InputError(f"{folder} is a file, not a folder")
    if any(not path.name.startswith((DRAFT_PREFIX, LOCK_NAME)) for path in folder.glob("*")):
        raise InputError(f"{folder} is not empty and holds no run; choose another folder")


def _differences(saved: Any, wanted: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(saved, dict) and isinstance(wanted, dict):
        for name in {**wanted, **saved}:
            yield from _differences(saved.get(name), wanted.get(name), f"{key}.{name}".lstrip("."))
    elif saved != wanted:
        yield key, saved, wanted
