"""A fitted stack in a run folder."""

from functools import partial
from pathlib import Path

import jax
import numpy as np

from inae_jax.layer import init_layer
from inae_jax.settings import StackSettings
from inae_jax.stack import Stack
from mcae_jax.core.storage import checkpoints

KIND = "InAE model"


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
