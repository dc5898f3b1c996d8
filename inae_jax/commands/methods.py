"""The methods that a config can name. To add one, write a function here and list it there.

Each learns from unlabelled rows and returns a function from rows to features for each layer of
`model.hidden`, or one function that stands for every layer. Options change `model`'s settings.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from inae_jax.settings import StackSettings, settings_of
from inae_jax.stack import fit_stack

ARGUMENTS = ("rows", "model", "coefficient", "seed")
EXTRAS = ()

Layers = list[Callable[[np.ndarray], np.ndarray]]


def pixels(rows: np.ndarray, model: StackSettings, _: float, seed: int) -> Layers:
    return [_flat]


def pca(rows: np.ndarray, model: StackSettings, rank: float, seed: int) -> Layers:
    fitted = PCA(min(int(rank), *_flat(rows).shape), random_state=seed).fit(_flat(rows))
    return [lambda x: fitted.transform(_flat(x))]


def ae(rows: np.ndarray, model: StackSettings, rounds: float, seed: int, **options: Any) -> Layers:
    """It has no weight to tune, so its coefficient is how long it trains."""
    return _stack(rows, settings_of("ae", model, rounds, options), seed)


def rbm(rows: np.ndarray, model: StackSettings, rounds: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, settings_of("rbm", model, rounds, options), seed)


def dae(rows: np.ndarray, model: StackSettings, noise: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, settings_of("dae", model, noise, options), seed)


def cae(rows: np.ndarray, model: StackSettings, weight: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, settings_of("cae", model, weight, options), seed)


def inae(rows: np.ndarray, model: StackSettings, alpha: float, seed: int, **options: Any) -> Layers:
    return _stack(rows, settings_of("inae", model, alpha, options), seed)


def _flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)


def _stack(rows: np.ndarray, settings: StackSettings, seed: int) -> Layers:
    stack = fit_stack(settings, rows, seed)
    return [stack.lowest(depth + 1).transform for depth in range(len(stack.layers))]
