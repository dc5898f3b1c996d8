"""The `train` section of a config."""

from functools import lru_cache
from typing import Literal

import optax
from pydantic import Field, PositiveFloat, PositiveInt

from mcae_jax.settings import Section
from mcae_jax.storage.checkpoints import CHECKPOINTS_KEPT


class TrainSettings(Section):
    epochs: PositiveInt = 200
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt = 100
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    clip_norm: PositiveFloat | None = None
    patience: PositiveInt | None = None
    report_every: PositiveInt = 100
    checkpoint_every: PositiveInt = 1000
    # It is left out of run.json, so a resumed run may change it.
    keep_checkpoints: PositiveInt | None = Field(default=CHECKPOINTS_KEPT, exclude=True)

    def steps(self, rows: int) -> int:
        steps = -(-self.epochs * rows // min(self.batch_size, rows))
        return min(steps, self.max_steps or steps)

    def optimizer(self, rows: int) -> optax.GradientTransformation:
        decay_steps = self.steps(rows) if self.schedule == "cosine" else None
        return adam(self.learning_rate, self.clip_norm, decay_steps)


@lru_cache  # The same object each time lets the trainer reuse what it compiled.
def adam(
    learning_rate: float, clip_norm: float | None = None, decay_steps: int | None = None
) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity()
    rate = optax.cosine_decay_schedule(learning_rate, decay_steps) if decay_steps else learning_rate
    return optax.chain(clip, optax.adam(rate))
