"""Takes the constant that a decoder adds to its output out of its traced program.

Paths and differences subtract nearby outputs. Behind a large mean or last bias, float32 would have
rounded their difference away before it is taken.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun

from mcae_jax.geometry.derivatives import Decoder

# Affine in all their floating-point operands at once.
AFFINE = frozenset(
    {"add", "sub", "neg", "reduce_sum", "cumsum", "complex", "real", "imag", "copy"}
    | {"broadcast_in_dim", "concatenate", "convert_element_type", "pad", "reshape", "rev"}
    | {"slice", "split", "squeeze", "stack", "transpose", "reshard", "pvary"}
)
# Linear in one operand while the other is constant.
BILINEAR = frozenset({"mul", "dot_general", "conv_general_dilated"})


def without_offset(decode: Decoder) -> Decoder:
    """A flat decoder less some constant, which may depend on its context but not on z."""

    def shifted(z: Array, *context: Any) -> Array:
        program = jax.make_jaxpr(lambda z: decode(z, *context))(z)
        return jaxpr_as_fun(_rewritten(program, [True], [False])[0])(z)[0]

    return shifted


def _rewritten(
    closed: ClosedJaxpr, vary: list[bool], are_needed: list[bool]
) -> tuple[ClosedJaxpr, list[bool]]:
    """The program, and which arguments it needs exactly, given which results are needed so.

    Any other value reaches the output through affine maps alone, so a shift of it is a shift there.
    """
    program = closed.jaxpr
    varying = {variable for variable, does in zip(program.invars, vary, strict=True) if does}

    def among(group: set, variables: Any) -> list[bool]:
        return [not isinstance(each, Literal) and each in group for each in variables]

    def chosen(variables: Any, choices: list[bool]) -> set:
        pairs = zip(variables, choices, strict=True)
        return {each for each, is_in in pairs if is_in and not isinstance(each, Literal)}

    for equation in program.eqns:
        if equation.effects:  # A mutable array could carry z to what looks constant.
            return closed, [True] * len(vary)
        if any(among(varying, equation.invars)):
            varying.update(equation.outvars)
    needed, equations = chosen(program.outvars, are_needed), []
    for equation in reversed(program.eqns):
        moves, exact = among(varying, equation.invars), among(needed, equation.outvars)
        needs = [True] * len(moves)
        if equation.primitive.name == "jit" and any(moves) and not all(exact):
            inner, needs = _rewritten(equation.params["jaxpr"], moves, exact)
            equation = equation.replace(params=equation.params | {"jaxpr": inner})
        elif not any(exact) and _is_affine(equation, moves):
            needs = [not does for does in moves]
        needed |= chosen(equation.invars, needs)
        equations.append(equation if all(needs) else _without_constant(equation, moves))
    rewritten = ClosedJaxpr(program.replace(eqns=equations[::-1]), closed.consts)
    return rewritten, among(needed, program.invars)


def _is_affine(equation: Any, moves: list[bool]) -> bool:
    name = equation.primitive.name
    if not any(moves) or not jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.inexact):
        return False
    return (
        name in AFFINE
        or (name in BILINEAR and not all(moves))
        or (name in ("div", "gather", "dynamic_slice") and not any(moves[1:]))
    )


def _without_constant(equation: Any, moves: list[bool]) -> Any:
    if equation.primitive.name not in ("add", "sub") or all(moves):
        return equation
    kept = equation.invars[moves.index(True)]
    if kept.aval != equation.outvars[0].aval:  # The constant also gives the result its shape.
        return equation
    is_negated = equation.primitive.name == "sub" and moves[1]
    sign = jax.lax.neg_p if is_negated else jax.lax.copy_p
    return equation.replace(primitive=sign, invars=[kept], params={})
