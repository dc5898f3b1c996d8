"""The `train` section of a config."""

import optax
from pydantic import PositiveFloat, PositiveInt

from mcae_jax.core.config import Section


class TrainSettings(Section):
    epochs: PositiveInt = 200
    batch_size: PositiveInt = 100
    learning_rate: PositiveFloat = 1e-3
    clip_norm: PositiveFloat | None = None
    patience: PositiveInt | None = None
    report_every: PositiveInt = 100
    checkpoint_every: PositiveInt = 1000

    def steps(self, rows: int) -> int:
        return -(-self.epochs * rows // min(self.batch_size, rows))

    def optimizer(self) -> optax.GradientTransformation:
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        return optax.chain(clip, optax.adam(self.learning_rate))
