"""Layers trained one after another, each on the uncorrupted features of the one below."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logit

from inae_jax.incremental import Increments, incremental_loss
from inae_jax.layer import BASELINES, Params, encode, init_layer, training_data
from inae_jax.settings import StackSettings
from mcae_jax.arrays.devices import cast
from mcae_jax.arrays.rows import float_type, in_blocks
from mcae_jax.errors import (
    MOST_PARAMETERS,
    MOST_STEPS,
    MOST_VALUES_IN_MEMORY,
    InputError,
    check_limit,
    check_row_size,
)
from mcae_jax.losses.terms import Loss
from mcae_jax.storage import checkpoints
from mcae_jax.storage.leaves import fingerprint
from mcae_jax.training.devices import ReusableLoss
from mcae_jax.training.feeds import Gather, Rounds, rows_of
from mcae_jax.training.settings import adam
from mcae_jax.training.state import TrainState, init_state
from mcae_jax.training.train import train

# Far beyond any ordinary value, yet near enough that an outlier cannot take over the loss.
INPUT_LIMIT = 30
KIND = "InAE model"


class Stack(NamedTuple):
    """A fitted model. The first layer sees (rows − shift) / scale, clipped.

    `means` are those of the fitted columns, which `inae features` fills gaps with.
    """

    shift: np.ndarray
    scale: float
    layers: list[Params]
    means: np.ndarray

    def lowest(self, layers: int) -> "Stack":
        return self._replace(layers=self.layers[:layers])

    def transform(self, rows: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        def block(rows: np.ndarray) -> Any:
            h: Any = (rows.reshape(len(rows), -1) - self.shift) / self.scale
            h = h.clip(-INPUT_LIMIT, INPUT_LIMIT).astype(np.float32)
            for layer in self.layers:
                h = encode(layer, h)
            return np.asarray(h, dtype)

        return in_blocks(block, rows)


def check_fit(settings: StackSettings, rows: np.ndarray) -> None:
    check_row_size(rows.shape[1:], "the data")
    widths = rows[0].size, *settings.hidden
    copies = 1 if settings.average_copies else settings.copies or 1
    held = len(rows) * max(widths[0], copies * max(settings.hidden))
    check_limit(
        "the rows or their features have {} values", held, MOST_VALUES_IN_MEMORY, "fit a sample"
    )
    inner = settings.inner_width()
    count = sum(a * b + (inner * (a + b) if inner else a * b) for a, b in pairwise(widths))
    check_limit("the layers have {} parameters", count, MOST_PARAMETERS)
    steps = (1 + settings.rounds) * settings.round_steps(len(rows))
    check_limit("a layer has {} steps", steps, MOST_STEPS)
    if settings.reconstruction == "cross_entropy" and _full_scale(rows) is None:
        raise InputError(
            f"cross-entropy needs data in [0, 1], not in [{rows.min():.4g}, {rows.max():.4g}]"
        )
    if settings.method == "inae" and (settings.k or 1) >= len(rows):
        raise InputError(f"k must be below the number of rows, {len(rows)}, not {settings.k or 1}")


def fit_stack(
    settings: StackSettings,
    rows: np.ndarray,
    seed: int,
    folder: Path | None = None,
    progress: bool = False,
    after_round: Callable[[Stack, int], None] | None = None,
) -> Stack:
    """With a folder, each layer trains in a subfolder of its own and resumes from it."""
    check_fit(settings, rows)
    rows = rows.reshape(len(rows), -1)
    full_scale = _full_scale(rows)
    shift, scale = (np.zeros(rows.shape[1]), full_scale) if full_scale else _centre_and_scale(rows)
    stack = Stack(shift, scale, [], rows.mean(axis=0, dtype=np.float64))

    def watch(params: Params, number: int) -> None:
        if after_round:
            after_round(stack._replace(layers=[*stack.layers, params]), number)

    for depth, width in enumerate(settings.hidden):
        own = settings
        if settings.reconstruction == "auto":
            choice = "cross_entropy" if full_scale or depth else "squared"
            own = settings.model_copy(update={"reconstruction": choice})
        key = jax.random.fold_in(jax.random.key(seed), depth)
        subfolder = folder and layer_folder(folder, depth)
        trainer = partial(train, folder=subfolder, progress=progress)
        origin = fingerprint(*jax.tree.leaves(stack.layers)) if depth else None
        params = _fit_layer(own, stack.transform(rows), origin, width, key, trainer, watch)
        watch(params, settings.rounds)
        stack.layers.append(jax.device_get(params))
    return stack


def layer_loss(settings: StackSettings) -> Loss:
    loss = BASELINES.get(settings.method, incremental_loss)(settings)
    return lambda params, batch, key: loss(cast(params, settings.dtype), batch, key)


def layer_folder(folder: Path, depth: int) -> Path:
    return folder / f"layer-{depth + 1}"


def _full_scale(rows: np.ndarray) -> float | None:
    """The value that stands for 1, if the rows look like intensities."""
    low, high = float(rows.min()), float(rows.max())
    # Scalers leave values a rounding error outside the range.
    if low >= -1e-6 and low + 0.1 <= high <= 1 + 1e-6:
        return 1.0
    if not (0 <= low < high / 2 and high <= 255):
        return None
    return None if rows.dtype.kind == "f" and (rows % 1).any() else high


def _centre_and_scale(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """One scale for all columns, since a scale for each would change who is whose neighbour."""
    centre = np.median(rows.astype(float_type(rows), copy=False), axis=0).astype(np.float64)
    distances = in_blocks(lambda block: np.sqrt(np.mean((block - centre) ** 2, axis=1)), rows)
    return centre, float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _fit_layer(
    settings: StackSettings,
    rows: np.ndarray,
    origin: str | None,
    width: int,
    key: jax.Array,
    trainer: Callable[..., TrainState],
    after_round: Callable[[Params, int], None],
) -> Params:
    init_key, train_key, copy_key, edge_key = jax.random.split(key, 4)
    data = training_data(settings, rows, copy_key)
    increments = Increments(settings, data, edge_key)

    def start_round(number: int, params: Params) -> Gather:
        if number:
            after_round(params, number - 1)
        if settings.method == "inae":
            return increments.start_round(number, params)
        return rows_of(data)

    round_steps = settings.round_steps(len(rows))
    steps = (1 + settings.rounds) * round_steps
    optimizer = adam(settings.learning_rate, None, steps if settings.schedule == "cosine" else None)
    params = init_layer(init_key, rows.shape[1], width, settings.inner_width())
    if settings.inner_width():
        # Or the units of a narrow layer would saturate to give the mean, and never recover.
        mean = rows.mean(axis=0)
        has_sigmoid = settings.reconstruction == "cross_entropy"
        params["decoder"]["bias"] = logit(mean.clip(0.01, 0.99)) if has_sigmoid else mean
    return trainer(
        ReusableLoss(layer_loss, settings.structure()),
        init_state(params, optimizer, train_key),
        optimizer,
        Rounds(rows, round_steps, start_round, origin),
        steps=steps,
        batch_size=settings.batch_size,
    ).params


def save_stack(folder: Path, stack: Stack) -> None:
    # As JSON the shift keeps its float64 digits.
    notes = {"shift": stack.shift.tolist(), "scale": stack.scale, "means": stack.means.tolist()}
    checkpoints.write_model(folder, {"layers": stack.layers}, notes)


def load_stack(folder: Path, settings: StackSettings) -> Stack:
    saved = checkpoints.read_checkpoint(folder)
    notes, hidden = saved.notes, settings.hidden
    shapes = zip((len(notes["shift"]), *hidden), hidden, strict=False)
    layer = partial(init_layer, jax.random.key(0), inner=settings.inner_width())
    like = jax.eval_shape(lambda: [layer(*shape) for shape in shapes])
    layers = jax.device_get(saved.item("layers", like))
    return Stack(np.array(notes["shift"]), notes["scale"], layers, np.array(notes["means"]))
