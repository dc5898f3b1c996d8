"""Recognises BatchNorm and dropout in training mode inside a callable, without importing Flax."""

from collections.abc import Iterator
from typing import Any

import jax
from jax import Array

from mcae_jax.geometry.derivatives import Decoder
from mcae_jax.geometry.smoothness import inner_programs

INFERENCE_MODES = {"BatchNorm": "use_running_average=True", "dropout": "deterministic=True"}
# Under a transformation, Linen and NNX refuse to update running averages or to draw a new mask.
REFUSALS = {
    ("ModifyScopeVariableError", "batch_stats"): "BatchNorm",
    ("TraceContextError", "BatchStat"): "BatchNorm",
    ("InvalidRngError", "dropout"): "dropout",
    ("TraceContextError", "Rng"): "dropout",
}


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
