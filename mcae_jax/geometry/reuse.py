"""Outside `jit`, one compiled program for all decoders that differ only in their weights.

A function's identity says nothing about its weights. So each call traces the decoder again, passes
what it closes over as arguments, and looks the program up by everything else in the trace. When in
doubt whether that describes the decoder, nothing is reused.
"""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial, wraps
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Var
from jax.extend.linear_util import wrap_init

from mcae_jax.arrays.devices import QUICK_COMPILING, on_mesh_of
from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.tracing import inner_programs, traits_of
from mcae_jax.solvers.solution import runs_at_once

Function = TypeVar("Function", bound=Callable[..., Any])

MOST_PROGRAMS = 32
# No function here takes a higher derivative, so no further rule of a `custom_jvp` is ever run.
HIGHEST_DERIVATIVE = 2
# Their scalar operands become arguments too. Others, such as ELU's α, may decide on the optimiser.
ARITHMETIC = frozenset({"add", "sub", "mul", "div"})
# JAX's own descriptions that are callable or hold functions, and yet never change.
FIXED_TYPES = frozenset({"Mesh", "PRNGImpl"})
# The parameter of a `custom_jvp` that traces its rule, and the parameters that change no value.
RULE = "jvp_jaxpr_fun"
IGNORED = frozenset({("jit", "name"), ("remat2", "policy")})


class _OpaqueError(Exception):
    """The trace does not show all that the decoder's values depend on."""


@dataclass(unsafe_hash=True)
class _Program:
    """A flat decoder as a function of its weights and z. Those with one key are interchangeable."""

    key: Hashable
    jaxpr: Jaxpr = field(compare=False)


def reused(function: Function) -> Function:
    """For `function(decode, z, *arrays, **options)`, with a flat decoder and hashable options.

    It must call `decode` only with vectors of z's type. It runs on z's mesh, with its matrix
    products at full precision.
    """

    @wraps(function)
    def precise(decode: Decoder, z: Array, *arrays: Any, **options: Hashable) -> Any:
        with jax.default_matmul_precision("highest"), on_mesh_of(z):
            return function(decode, z, *arrays, **options)

    @wraps(function)
    def call(decode: Decoder, z: Array, *arrays: Any, **options: Hashable) -> Any:
        traced = _traced(decode, z) if runs_at_once() else None
        if traced is None:
            return precise(decode, z, *arrays, **options)
        program, weights = traced
        return _compiled(precise, program, **options)(weights, z, *arrays)

    return cast(Function, call)


@lru_cache(MOST_PROGRAMS)
def _compiled(function: Callable, program: _Program, **options: Hashable) -> Callable:
    program.jaxpr = _detached(program.jaxpr, HIGHEST_DERIVATIVE)  # The cache keeps `program`.

    @wraps(function, assigned=["__name__"])
    def run(weights: list[Array], *arrays: Any) -> Any:
        def decode(z: Array) -> Array:
            return jax.core.eval_jaxpr(program.jaxpr, [], *weights, z)[0]

        return function(decode, *arrays, **options)

    return jax.jit(run, compiler_options=QUICK_COMPILING)


def _traced(decode: Decoder, z: Array) -> tuple[_Program, list[Any]] | None:
    """The program and its weights, or None if there is none that can be reused."""
    fresh = partial(decode)  # JAX would give a function that it knows its earlier trace.
    with jax.default_matmul_precision("highest"), on_mesh_of(z):
        try:
            closed = jax.make_jaxpr(fresh)(z)
        except (TypeError, IndexError):
            return None  # It may need values in Python, which derivatives alone leave it.
        jaxpr, weights = _with_weights_as_arguments(closed)
        try:
            # The traits also come from the names of functions, which the key leaves out.
            key = _key(jaxpr, HIGHEST_DERIVATIVE), traits_of(fresh, z)
        except _OpaqueError:
            return None
    return _Program(key, jaxpr), weights


def _with_weights_as_arguments(closed: ClosedJaxpr) -> tuple[Jaxpr, list[Any]]:
    program, equations = closed.jaxpr, list[Any]()
    weights: dict[Var, Any] = {}
    outputs = _inline(closed, list(program.invars), equations, weights)
    whole = program.replace(
        constvars=[],
        invars=[*weights, *program.invars],
        outvars=outputs,
        eqns=equations,
        debug_info=program.debug_info.with_unknown_names(),
    )
    return whole, list(weights.values())


def _inline(closed: ClosedJaxpr, operands: list, equations: list, weights: dict) -> list[Any]:
    """Adds a call of the program to `equations` and `weights`, and gives its results."""

    def argument(aval: Any, value: Any) -> Var:
        # A copy, since the program may still be running when its caller changes a NumPy array.
        is_fixed = isinstance(value, Array | jax.Ref)
        weights[variable := Var(aval)] = value if is_fixed else np.array(value, aval.dtype)
        return variable

    def renamed(variables: Any) -> list[Any]:
        return [x if type(x) is Literal else names[x] for x in variables]

    program = closed.jaxpr
    names = dict(zip(program.invars, operands, strict=True))
    for variable, value in zip(program.constvars, closed.consts, strict=True):
        names[variable] = argument(variable.aval, value)
    for equation in program.eqns:
        given = renamed(equation.invars)
        if _hides_weights(equation):
            results = _inline(equation.params["jaxpr"], given, equations, weights)
        else:
            if equation.primitive.name in ARITHMETIC:
                given = [argument(x.aval, x.val) if type(x) is Literal else x for x in given]
            results = [Var(x.aval) for x in equation.outvars]
            equations.append(equation.replace(invars=given, outvars=results))
        names.update(zip(equation.outvars, results, strict=True))
    return renamed(program.outvars)


def _hides_weights(equation: Any) -> bool:
    """An inner `jit` keeps what it closes over to itself."""
    if equation.primitive.name != "jit":
        return False
    inner = equation.params["jaxpr"]
    return bool(inner.consts) or any(map(_hides_weights, inner.eqns))


def _key(closed: Any, order: int) -> Hashable:
    """Equal only for programs with the same values, and the same derivatives up to this order."""
    program = getattr(closed, "jaxpr", closed)
    if program.effects or program.is_high:
        raise _OpaqueError
    places: dict[Var, int] = {}

    def named(variables: Any) -> tuple:
        return tuple(
            (x.aval, _contents(x.val) if type(x) is Literal else places.setdefault(x, len(places)))
            for x in variables
        )

    def settings(equation: Any) -> Hashable:
        kind, params = equation.primitive.name, dict(equation.params)
        if kind == "custom_jvp_call":
            params[RULE] = _rule(equation) if order else None
        return tuple(
            (name, _setting(value, order - (name == RULE)))
            for name, value in params.items()
            if (kind, name) not in IGNORED
        )

    inputs = named(program.constvars), named(program.invars)
    equations = tuple(
        (each.primitive, each.ctx, named(each.invars), named(each.outvars), settings(each))
        for each in program.eqns
    )
    return _setting(getattr(closed, "consts", ()), order), inputs, equations, named(program.outvars)


def _rule(equation: Any) -> tuple[Jaxpr, list[Any], list[bool]]:
    """A custom derivative's program, the weights of its own, and which of its results are zero."""
    params = equation.params
    if params["symbolic_zeros"]:  # There is another program for each set of zero tangents.
        raise _OpaqueError
    try:
        return params[RULE].call_wrapped(*[False] * (len(equation.invars) - params["num_consts"]))
    except Exception as error:  # The rule may refuse a derivative that nobody will ask for.
        raise _OpaqueError from error


def _setting(value: Any, order: int) -> Hashable:
    kind: Any = type(value)
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _key(value, order)
    if value is None or isinstance(value, int | str | Enum | np.dtype):
        return kind, value
    if isinstance(value, float | complex | np.generic | np.ndarray | Array | jax.Ref):
        return _contents(value)
    is_own = kind.__module__.partition(".")[0] in ("jax", "jaxlib") and isinstance(value, Hashable)
    if is_own and kind.__name__ in FIXED_TYPES:
        return value
    if isinstance(value, tuple | list | frozenset):
        return kind, tuple(_setting(item, order) for item in value)
    if is_own and not callable(value) and not hasattr(value, "call_wrapped"):
        return value
    raise _OpaqueError


def _contents(value: Any) -> Hashable:
    """Of a constant that stays in the program."""
    if isinstance(value, jax.core.Tracer | jax.Ref):
        raise _OpaqueError
    if isinstance(value, Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        if is_key or not value.is_fully_addressable:
            raise _OpaqueError
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()


def _detached(value: Any, order: int) -> Any:
    """A copy of a program, or of a part of one, that holds none of the user's arrays.

    They may change in place. And as long as a trace holds the float32 form of a NumPy array in
    float64, JAX uses that form wherever it meets the array again, whatever it has become.
    """
    detached = partial(_detached, order=order)
    if isinstance(value, np.ndarray | Array):
        return copy.copy(value) if isinstance(value, Array) else np.array(value)
    if isinstance(value, Literal):
        is_python_number = getattr(value.aval, "weak_type", False)
        return value if is_python_number else Literal(detached(value.val), value.aval)
    if isinstance(value, tuple | list):
        return jax.tree.map(detached, value)
    if not isinstance(value, Jaxpr | ClosedJaxpr):
        return value
    program: Any = getattr(value, "jaxpr", value)
    equations = []
    for equation in program.eqns:
        params = dict(equation.params)
        if any(inner_programs(equation)):
            params = {name: detached(setting) for name, setting in params.items()}
        if RULE in params:
            rule = _detached(_rule(equation), order - 1) if order else None
            params[RULE] = wrap_init(partial(_replay, rule), debug_info=params[RULE].debug_info)
        equations.append(equation.replace(invars=detached(equation.invars), params=params))
    program = program.replace(eqns=equations, outvars=detached(program.outvars))
    return ClosedJaxpr(program, detached(value.consts)) if hasattr(value, "consts") else program


def _replay(rule: tuple | None, *are_zero: bool) -> tuple:
    if rule is None:
        raise NotImplementedError(f"a reused program has only {HIGHEST_DERIVATIVE} derivatives")
    return rule
