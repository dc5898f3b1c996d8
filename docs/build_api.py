"""Writes api.md from the docstrings of the exported names: python docs/build_api.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import inae_jax
import mcae_jax

OPENING = """# API reference

[build_api.py](build_api.py) makes this page from the docstrings. These names are the whole public
interface, and every module below the two packages is private."""


def reference() -> str:
    parts = [OPENING]
    for package in mcae_jax, inae_jax:
        parts.append(f"## {package.__name__}")
        for name in sorted(package.__all__, key=str.lower):
            parts += _entry(name, getattr(package, name), "###")
    return "\n\n".join(parts) + "\n"


def _entry(name: str, thing: Any, heading: str) -> Iterator[str]:
    yield f"{heading} {name}"
    if inspect.isfunction(thing) or inspect.ismethod(thing) or hasattr(thing, "fit"):
        call = textwrap.fill(f"{name}({_arguments(thing)})", 96, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield from map(_markdown, filter(None, (inspect.getdoc(thing) or "").split("\n\n")))
    for member, own in vars(thing).items() if inspect.isclass(thing) else ():
        if not member.startswith("_") and inspect.isfunction(getattr(own, "__func__", own)):
            if member != "set_fit_request":  # scikit-learn adds it.
                yield from _entry(f"{name}.{member}", getattr(thing, member), "####")
        elif isinstance(own, property) and not member.startswith("_"):
            yield from _entry(f"{name}.{member}", own, "####")


def _arguments(function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))[1:-1]


def _markdown(paragraph: str) -> str:
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    title, _, body = paragraph.partition("\n")
    if title not in ("Args:", "Attributes:", "Raises:"):
        return paragraph
    items = re.sub(r"(?m)^    (\w[\w, ]*):", r"- `\1`:", body).replace("\n        ", "\n  ")
    return f"{title.replace('Args', 'Arguments')}\n\n{items}"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
