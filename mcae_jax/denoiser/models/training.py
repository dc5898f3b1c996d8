"""Trains one network per fold, all in step."""

import warnings
import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import optax
from jax import Array

from mcae_jax.losses.self_supervised import stein_risk
from mcae_jax.noise.axes import SAMPLE, Axes
from mcae_jax.parallel import Pool
from mcae_jax.training.loop import EarlyStopping
from mcae_jax.training.state import init_state
from mcae_jax.training.sweep import Member, Sweep

# The scores of averaged weights are smooth, so few reports tell that they have stopped falling.
PATIENCE = 3
# Of `recorruption_loss`. Half the usual one keeps the networks nearer the rows' own noise.
RECORRUPTION = 0.5
# The weights are averaged over about the last 1 / this of the steps so far.
AVERAGING = 6


class Objective(Hashable, Protocol):
    """Equal ones share compiled code."""

    def loss(self, params: Any, batch: Any, data: dict, key: Array) -> Array: ...

    def score(self, params: Any, data: dict) -> Array: ...


class FoldProblem(NamedTuple):
    """One network to train. `data["train"]` holds its `rows`, and may be padded."""

    params: Any
    data: dict[str, Any]
    rows: int


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    batch_size: int
    learning_rate: float
    weight_decay: float
    report_every: int


@dataclass(frozen=True)
class Trainer:
    """Trains the networks of the stage called `title`, and tells `on_report` each step reached."""

    title: str
    pool: Pool
    on_report: Callable[[int], None]
    seed: int
    most_steps: int | None

    def seed_for(self, fold: int) -> int:
        """Unrelated to those of other seeds, stages and folds."""
        entropy = self.seed, zlib.crc32(self.title.encode()), fold
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def train(
        self,
        objective: Objective,
        problems: Sequence[FoldProblem],
        hyperparameters: Hyperparameters,
        steps: int,
        slack: float = 0,
        tolerance: float = 0,
    ) -> tuple[list[Any], int]:
        """Each fold's averaged weights at the step that `EarlyStopping` keeps, and that step."""
        sweep, optimizer = _sweep(objective, hyperparameters)
        batch_size, members = hyperparameters.batch_size, []
        for fold, (params, data, rows) in enumerate(problems):
            key = jax.random.fold_in(jax.random.key(self.seed, impl="rbg"), fold)
            state = init_state({"live": params, "average": params}, optimizer, key)
            # Few rows repeat within a batch, each time with other noise.
            repeats = -(-batch_size // rows)
            members.append(Member(state, data | {"count": np.int32(rows)}, rows * repeats))
        trained = sweep.train(
            members,
            steps=min(steps, self.most_steps or steps),
            batch_size=batch_size,
            report_every=hyperparameters.report_every,
            stopping=EarlyStopping(PATIENCE, slack, tolerance),
            pool=self.pool,
            on_report=self.on_report,
        )
        if trained[0].diverged:
            warnings.warn(
                f"training the {self.title} diverged, so its weights from step "
                f"{trained[0].best_step} are used; check noise and alpha if you gave them",
                RuntimeWarning,
                stacklevel=1,
            )
        return [jax.device_get(fold.best["average"]) for fold in trained], trained[0].best_step


def fold_data(axes: Axes, train: np.ndarray, held: np.ndarray, noisy: bool) -> dict[str, Any]:
    """What a network on the principal axes trains and is scored on."""
    return {
        "train": padded(axes.coefficients(train)),
        "held": repeated(axes.coefficients(held), SAMPLE),
        "level": np.float32(noisy) * (axes.variances > 0),
        "axes": axes.bare(),
    }


def padded(rows: np.ndarray) -> np.ndarray:
    """To a power of two, so that data of a similar size shares compiled code."""
    size = max(1 << (len(rows) - 1).bit_length(), 256)
    return np.pad(rows.astype(np.float32), [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))


def repeated(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.float32]:
    """`size` rows to score on, so that all data shares compiled code, and the true number."""
    return rows[np.arange(size) * len(rows) // size].astype(np.float32), np.float32(len(rows))


def held_out_error(denoise: Callable[[Array], Array], data: dict) -> Array:
    """Summed over the held-out rows of `fold_data`."""
    rows, count = data["held"]
    return count * stein_risk(denoise, rows, jax.random.key(0), noise=data["level"])


@lru_cache(maxsize=16)
def _sweep(
    objective: Objective, hyperparameters: Hyperparameters
) -> tuple[Sweep, optax.GradientTransformation]:
    def loss(params: Any, data: Any, ids: Array, key: Array, *, step: Array) -> Array:
        batch = jax.tree.map(lambda leaf: leaf[ids % data["count"]], data["train"])
        return objective.loss(params["live"], batch, data | {"step": step}, key)

    adamw = optax.adamw(hyperparameters.learning_rate, weight_decay=hyperparameters.weight_decay)
    optimizer = _averaging(adamw)
    return Sweep(loss, lambda p, data: objective.score(p["average"], data), optimizer), optimizer


def _averaging(inner: optax.GradientTransformation) -> optax.GradientTransformation:
    """Steps `params["live"]`, and keeps in `params["average"]` its mean over the recent steps."""

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        steps, inner_state = state
        live, inner_state = inner.update(grads["live"], inner_state, params["live"])
        rate = AVERAGING / (steps + AVERAGING)
        average = jax.tree.map(
            lambda now, change, mean: rate * (now + change - mean),
            *(params["live"], live, params["average"]),
        )
        return {"live": live, "average": average}, (steps + 1, inner_state)

    return optax.GradientTransformation(lambda p: (np.int32(0), inner.init(p["live"])), update)
