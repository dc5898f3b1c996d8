"""The methods that a config can name. To add one, write a function here and list it there.

Each learns from unlabelled rows and returns a function from rows to features for each layer of
`model.hidden`, or one function that stands for every layer. Options change `model`'s settings.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from inae_jax.settings import StackSettings
from inae_jax.stack import fit_stack
from mcae_jax.core.config import validated

ARGUMENTS = ("rows", "model", "coefficient", "seed")
EXTRAS = ()

Layers = list[Callable[[np.ndarray], np.ndarray]]


def pixels(rows: np.ndarray, model: StackSettings, _: float, seed: int) -> Layers:
    return [_flat]


def pca(rows: np.ndarray, model: StackSettings, rank: float, seed: int) -> Layers:
    fitted = PCA(min(max(int(rank), 1), *_flat(rows).shape), random_state=seed).fit(_flat(rows))
    return [lambda x: fitted.transform(_flat(x))]


def ae(rows: np.ndarray, model: StackSettings, rounds: float, seed: int, **options: Any) -> Layers:
    """It has no weight to tune, so its coefficient is how long it trains."""
    return _stack(rows, model, seed, options | {"method": "ae", "rounds": rounds})


def rbm(rows: np.ndarray, model: StackSettings, rounds: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, model, seed, options | {"method": "rbm", "rounds": rounds})


def dae(rows: np.ndarray, model: StackSettings, noise: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, model, seed, options | {"method": "dae", "noise": noise})


def cae(rows: np.ndarray, model: StackSettings, weight: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, model, seed, options | {"method": "cae", "contraction": weight})


def inae(rows: np.ndarray, model: StackSettings, alpha: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, model, seed, options | {"method": "inae", "alpha": alpha})


def _flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)


def _stack(rows: np.ndarray, model: StackSettings, seed: int, changes: dict[str, Any]) -> Layers:
    settings = validated(StackSettings, model.model_dump() | changes)
    stack = fit_stack(settings, rows, seed)
    return [stack.lowest(depth + 1).transform for depth in range(len(stack.layers))]
