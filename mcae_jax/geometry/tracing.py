"""What a decoder's trace shows: kinks, a constant offset, and layers in training mode."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain, starmap, takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

from mcae_jax.geometry.derivatives import Decoder

# Any primitive that is not named here counts as a kink, since the trace may not see into it.
SMOOTH_PRIMITIVES = frozenset(
    """
    add add_any sub neg mul div pow integer_pow square sqrt rsqrt cbrt one_minus_square
    exp exp2 expm1 log log2 log1p logistic sin cos tan asin acos atan atan2
    sinh cosh tanh asinh acosh atanh erf erfc erf_inv lgamma digamma polygamma igamma igammac zeta
    bessel_i0e bessel_i1e complex real imag conj fft dot_general conv_general_dilated
    reduce_sum reduce_prod reduce_window_sum cumsum cumprod cumlogsumexp
    broadcast_in_dim concatenate stack unstack split tile pad reshape rev squeeze transpose
    slice dynamic_slice dynamic_update_slice gather scatter scatter-add scatter-sub scatter-mul
    select_n convert_element_type reduce_precision copy stop_gradient name optimization_barrier
    device_put reshard sharding_constraint pvary psum psum_invariant all_gather
    cholesky eigh lu qr geqrf householder_product svd triangular_solve tridiagonal_solve
    jit closed_call custom_jvp_call custom_vmap_call checkpoint remat2 shard_map
    scan while cond custom_linear_solve
    """.split()  # noqa: SIM905
)
# Functions of these libraries whose branches join with a continuous slope, or only guard against
# rounding. The first are calls in the program, and the others show only in the Python stack.
LIBRARIES = "jax", "flax", "optax", "equinox"
SMOOTH_CALLS = frozenset({"celu", "logaddexp", "logaddexp2", "sinc", "standardize"})
SMOOTH_CALLERS = frozenset(
    {"_compute_stats", "GroupNorm.__call__", "LayerNorm.__call__", "logsumexp"}
    | {"_logsumexp_impl", "_softmax", "log_softmax", "softmax"}
)
DIVIDING = frozenset({"rsqrt", "atan2", "pow", "log"})
# A larger floor under `optax.safe_norm` is a kink that latent points can reach.
LARGEST_FLOOR = 1e-4
# Affine in all their floating-point operands at once.
AFFINE = frozenset(
    {"add", "sub", "neg", "reduce_sum", "cumsum", "complex", "real", "imag", "copy"}
    | {"broadcast_in_dim", "concatenate", "convert_element_type", "pad", "reshape", "rev"}
    | {"slice", "split", "squeeze", "stack", "transpose", "reshard", "pvary"}
)
# Linear in one operand while the other is constant.
BILINEAR = frozenset({"mul", "dot_general", "conv_general_dilated"})
INFERENCE_MODES = {"BatchNorm": "use_running_average=True", "dropout": "deterministic=True"}
# Under a transformation, Linen and NNX refuse to update running averages or to draw a new mask.
REFUSALS = {
    ("ModifyScopeVariableError", "batch_stats"): "BatchNorm",
    ("TraceContextError", "BatchStat"): "BatchNorm",
    ("InvalidRngError", "dropout"): "dropout",
    ("TraceContextError", "Rng"): "dropout",
}


class Dependence(IntEnum):
    """How a value depends on the latent point. A result depends as its worst argument does."""

    CONSTANT = 0
    SMOOTH = 1
    KINKED = 2
    REVERSE_MODE_ONLY = 3


class Traits(NamedTuple):
    """Of a decoder.

    Attributes:
        epsilon: the rounding of the narrowest type that it computes in, such as bfloat16's.
        widest: the size of the largest array that depends on the latent point.
        divides: whether it has a step that could take the length out of its latent point.
    """

    dependence: Dependence
    epsilon: float
    widest: int
    outputs: int
    divides: bool


def traits_of(decode: Decoder, z: Array) -> Traits:
    """From one trace of a flat decoder. When in doubt it counts as kinked."""
    program = jax.make_jaxpr(decode)(z).jaxpr
    values, steps = [program.invars[0].aval], list[Any]()
    dependence = max(_follow(program, [Dependence.SMOOTH], values, steps))
    floats = [value for value in values if _is_inexact(value)]
    epsilon = max(float(jnp.finfo(value.dtype).eps) for value in floats)
    sizes = [math.prod(value.shape) for value in (*floats, program.outvars[0].aval)]
    return Traits(dependence, epsilon, max(sizes), sizes[-1], any(starmap(_divides, steps)))


def inner_programs(equation: Any) -> Iterator[Jaxpr]:
    for inner in jax.tree.leaves(equation.params):
        if isinstance(inner, Jaxpr | ClosedJaxpr):
            yield inner if isinstance(inner, Jaxpr) else inner.jaxpr


def _follow(
    program: Jaxpr, given: Sequence[Dependence], values: list[Any], steps: list[Any]
) -> list[Dependence]:
    """The dependence of each result.

    The types of the dependent values are added to `values`, and their equations, each with the
    dependence of its arguments, to `steps`.
    """
    known = dict(zip(program.invars, given, strict=True))

    def read(variable: Any) -> Dependence:
        is_known = not isinstance(variable, Literal) and variable in known
        return known[variable] if is_known else Dependence.CONSTANT

    for equation in program.eqns:
        arguments = list(map(read, equation.invars))
        if any(arguments):
            results = _results(equation, arguments, values, steps)
            known |= zip(equation.outvars, results, strict=True)
            steps.append((equation, arguments))
            values += (variable.aval for variable in equation.outvars if read(variable))
            # What is written to a mutable array comes out of it again, by no path in the program.
            variables = (x for x in equation.invars if not isinstance(x, Literal))
            mutable = (x for x in variables if isinstance(x.aval, jax.ref.AbstractRef))
            known |= dict.fromkeys(mutable, Dependence.KINKED)
    return list(map(read, program.outvars))


def _results(
    equation: Any, arguments: list[Dependence], values: list[Any], steps: list[Any]
) -> list[Dependence]:
    name, worst, count = equation.primitive.name, max(arguments), len(equation.outvars)
    if _is_smooth_call(equation):
        return [worst] * count
    for inner in inner_programs(equation):
        if name in ("jit", "closed_call", "custom_jvp_call"):
            return _follow(inner, arguments, values, steps)
        # In a loop or a branch, any floating-point argument may come to depend on z.
        given = [worst if _is_inexact(x.aval) else Dependence.CONSTANT for x in inner.invars]
        worst = max([worst, *_follow(inner, given, values, steps)])
    if name.startswith("custom_vjp_call"):
        return [Dependence.REVERSE_MODE_ONLY] * count
    if worst < Dependence.KINKED and _is_kink(equation) and not _is_guard(equation):
        worst = Dependence.KINKED
    return [worst] * count


def _divides(equation: Any, arguments: list[Dependence]) -> bool:
    name = equation.primitive.name
    is_reciprocal = name == "integer_pow" and equation.params["y"] < 0
    return name in DIVIDING or is_reciprocal or (name == "div" and bool(arguments[1]))


def _is_kink(equation: Any) -> bool:
    """Or a step, which comparing a number or rounding it to an integer makes."""
    takes, gives = (
        any(_is_inexact(x.aval) for x in xs) for xs in (equation.invars, equation.outvars)
    )
    return takes and not (gives and equation.primitive.name in SMOOTH_PRIMITIVES)


def _is_smooth_call(equation: Any) -> bool:
    sources = (inner.debug_info for inner in inner_programs(equation))
    names = {source.func_name for source in sources if _is_in_library(source.func_filename)}
    if "elu" in names:  # Its slope is continuous only for α = 1, and SELU's is not.
        return all(isinstance(alpha, Literal) and alpha.val == 1 for alpha in equation.invars[1:])
    return bool(names & SMOOTH_CALLS)


def _is_guard(equation: Any) -> bool:
    stack = equation.source_info.traceback
    frames = takewhile(lambda frame: _is_in_library(frame.file_name), stack.frames if stack else ())
    callers = {frame.function_name for frame in frames}
    if "safe_norm" in callers and equation.primitive.name == "le":
        floor = equation.invars[1]
        return isinstance(floor, Literal) and bool(floor.val <= LARGEST_FLOOR)
    return bool(callers & SMOOTH_CALLERS)


def _is_in_library(file_name: str | None) -> bool:
    """A user's function may have any name."""
    folders = (getattr(sys.modules.get(name), "__path__", ()) for name in LIBRARIES)
    return (file_name or "").startswith(tuple(f"{x}{os.sep}" for x in chain(*folders)))


def _is_inexact(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jnp.inexact)


def without_offset(decode: Decoder) -> Decoder:
    """A flat decoder less some constant, which may depend on its context but not on z.

    Paths and differences subtract nearby outputs. Behind a large mean or last bias, float32 would
    have rounded their difference away before it is taken.
    """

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


def layer_in_training_mode(decode: Decoder, z: Array) -> str | None:
    """Where BatchNorm may update, the sign is a sum inside the layer: inference takes none."""
    try:
        program = jax.make_jaxpr(decode)(z)
    except Exception as error:
        for (kind, word), layer in REFUSALS.items():
            if type(error).__name__ == kind and word in str(error):
                return layer
        raise
    sums_a_batch = any(
        "BatchNorm." in frame.function_name
        for equation in _equations(program)
        if equation.primitive.name == "reduce_sum" and equation.source_info.traceback
        for frame in equation.source_info.traceback.frames
    )
    return "BatchNorm" if sums_a_batch else None


def _equations(program: Any) -> Iterator[Any]:
    for equation in program.eqns:
        yield equation
        for inner in inner_programs(equation):
            yield from _equations(inner)
