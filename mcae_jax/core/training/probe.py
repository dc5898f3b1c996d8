"""A few numbers that tell one loss and optimizer from another."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mcae_jax.core.maths.objective import at_step
from mcae_jax.core.training.devices import AXIS, first_replica
from mcae_jax.core.training.fixed_leaves import check_trainable, untrained_leaves
from mcae_jax.core.training.state import model_of
from mcae_jax.core.training.step import check_result
from mcae_jax.core.training.updates import optimizer_update

# The relative change that other hardware may make, in float32 and in shorter types.
ROUNDING, SHORT_ROUNDING = 1e-5, 1e-2
SHORT_TYPE = re.compile(r"[<x](b?f16|f8E\w+)>")
PERTURBATIONS = 4


class Probe:
    """Measures on one device, so that the number of devices plays no part.

    The loss is taken at the state's step and at step 0, where a lazy penalty always runs. The
    optimizer is measured by its first update on a parabola, which a longer schedule leaves alone.
    """

    def __init__(
        self, loss: Callable[..., tuple], optimizer: optax.GradientTransformation, device: Any
    ) -> None:
        def measure(state: Any, batch: Any, step: Array) -> dict[str, Array]:
            check_trainable(state.params)
            model = model_of(state)
            with jax.default_matmul_precision("highest"):
                result = at_step(loss, step)(*model, batch, state.key)
                check_result(result, list(model[1:]))
                return {"loss": result[0], "optimizer": _first_update(optimizer, state.params)}

        self._measure = jax.pmap(measure, AXIS, in_axes=(None, 0, None), devices=[device])

    def values(self, state: Any, batch: Any) -> dict[str, list[float]]:
        found = [self._measure(*_arguments(state, batch, step)) for step in (0, int(state.step))]
        return {name: [np.asarray(own[name]).item() for own in found] for name in found[0]}

    def changed(self, state: Any, batch: Any, saved: dict[str, list[float]]) -> list[str]:
        """The names of the values that differ from the saved ones by more than rounding.

        Near its minimum a loss may be all rounding. What a small relative change of the parameters
        does to it is therefore allowed as well.
        """
        found = self.values(state, batch)
        if found == saved:
            return []
        program = self._measure.lower(*_arguments(state, batch, 0)).as_text()
        rounding = SHORT_ROUNDING if SHORT_TYPE.search(program) else ROUNDING
        random = np.random.default_rng(0)
        near = [
            self.values(_perturbed(state, rounding, random), batch) for _ in range(PERTURBATIONS)
        ]

        def is_same(name: str) -> bool:
            with np.errstate(invalid="ignore"):
                spread = np.abs(np.subtract([own[name] for own in near], found[name])).max(axis=0)
            allowed = 2 * np.nan_to_num(spread, posinf=0)
            return np.allclose(found[name], saved[name], 2 * rounding, allowed, equal_nan=True)

        return [name for name in saved if not is_same(name)]


def _arguments(state: Any, batch: Any, step: int) -> tuple:
    def local(leaf: Any) -> Any:
        return leaf if getattr(leaf, "is_fully_addressable", True) else first_replica(leaf)

    return jax.tree.map(local, state), jax.tree.map(lambda leaf: leaf[None], batch), np.int32(step)


def _first_update(optimizer: optax.GradientTransformation, params: Any) -> Array:
    def parabola(at: Any) -> Array:
        return optax.tree.norm(jax.tree.map(lambda leaf: leaf - np.pi, at), squared=True)

    trained = untrained_leaves(params).removed_from(params)
    value, grad = jax.value_and_grad(parabola)(trained)
    updates, _ = optimizer_update(
        optimizer, optimizer.init(trained), trained, value, grad, parabola
    )
    return jnp.asarray(optax.tree.norm(updates))


def _perturbed(state: Any, share: float, random: np.random.Generator) -> Any:
    def perturb(leaf: Array) -> np.ndarray:
        factors = 1 + share * random.uniform(-1, 1, leaf.shape)
        return np.asarray(np.asarray(leaf) * factors).astype(leaf.dtype)

    untrained = untrained_leaves(state.params)
    trained = jax.tree.map(perturb, untrained.removed_from(state.params))
    return state._replace(params=untrained.put_into(trained))
