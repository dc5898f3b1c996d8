"""What users' programs may rely on. After a release, interface.txt only ever gains lines."""

import dataclasses
import inspect
from pathlib import Path
from typing import get_args

import typer.main

import inae_jax.commands.cli
import mcae_jax.commands.cli
from inae_jax.commands import methods as inae_methods
from inae_jax.commands.experiment import InaeSetup
from inae_jax.commands.train import RunSettings as InaeRun
from mcae_jax.commands.configs import shipped_names
from mcae_jax.commands.experiments import methods as mcae_methods
from mcae_jax.commands.experiments.plan import Plan
from mcae_jax.commands.experiments.scoring import McaePlan, McaeSetup
from mcae_jax.runs import RunSettings as McaeRun
from mcae_jax.settings import Section


def arguments(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        default = "" if each.default is each.empty else f" = {each.default!r}"
        yield f"{name}({'*' if each.kind == each.KEYWORD_ONLY else place} {each.name}{default})"


def names(name, thing):
    yield from (
        arguments(name, thing) if inspect.isfunction(thing) or hasattr(thing, "fit") else [name]
    )
    if inspect.isclass(thing):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        for member in [*vars(thing), *(field.name for field in fields)]:
            if not member.startswith(("_", "set_")):
                own = getattr(thing, member, None)
                yield from (
                    arguments(f"{name}.{member}", own) if callable(own) else [f"{name}.{member}"]
                )


def keys(prefix, schema):
    for name, field in schema.model_fields.items():
        kinds = field.annotation, *get_args(field.annotation)
        sections = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, Section)]
        plain = not (sections or field.is_required() or field.default_factory)
        yield prefix + name + f" = {field.default!r}" * plain
        for section in sections:
            yield from keys(f"{prefix}{name}.", section)
        for kind in kinds:
            yield from (f"{prefix}{name}: {x}" for x in get_args(kind) if isinstance(x, str))


def offered():
    for word, package, run, experiment, methods in [
        ("mcae", mcae_jax, McaeRun, (McaePlan, McaeSetup), mcae_methods),
        ("inae", inae_jax, InaeRun, (Plan, InaeSetup), inae_methods),
    ]:
        for name in package.__all__:
            yield from names(f"{package.__name__}.{name}", getattr(package, name))
        for name, command in typer.main.get_command(package.commands.cli.app).commands.items():
            for each in command.params:
                spellings = *each.opts, *each.secondary_opts, each.envvar
                yield from (f"{word} {name} {x}" for x in spellings if x)
        yield from keys(f"{word} train, key ", run)
        for schema in experiment:
            yield from keys(f"{word} experiment, key ", schema)
        for shelf in word, f"{word}-experiments":
            yield from (f"{shelf}, config {name}" for name in shipped_names(shelf))
        for name, function in inspect.getmembers(methods, inspect.isfunction):
            if function.__module__ == methods.__name__ and not name.startswith("_"):
                yield f"{word} experiment, method {name}"


def test_every_promise_is_kept_and_none_is_made_by_accident():
    promised = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
    current = set(offered())
    assert sorted(promised - current) == [], "programs that use these would break"
    assert sorted(current - promised) == [], "add these to interface.txt, if users need them"
