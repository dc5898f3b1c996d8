"""Checks the source's jaxtyping annotations at every call, and no others."""

import functools
import inspect
from pathlib import Path

import jax
import jaxtyping

ROOT = Path(__file__).parents[1]


def enforce_shapes():
    sources = (path for name in ("mcae_jax", "inae_jax") for path in (ROOT / name).rglob("*.py"))
    annotated = (path for path in sources if b"from jaxtyping" in path.read_bytes())
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in annotated]
    jaxtyping.install_import_hook(modules, "shapes.checked")


def checked(function):
    signature = inspect.signature(function)

    def check(name, value):
        wanted = function.__annotations__.get(name)
        shaped = inspect.isclass(wanted) and issubclass(wanted, jaxtyping.AbstractArray)
        placeholder = isinstance(value, jax.stages.ArgInfo)  # Lowering fills pytrees with these.
        if shaped and not placeholder and not isinstance(value, wanted):
            raise TypeError(f"{name} is not {wanted}")

    @functools.wraps(function)
    def call(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            check(name, value)
        check("return", result := function(*args, **kwargs))
        return result

    return call
