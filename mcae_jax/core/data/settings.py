"""The `data` section of a config."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from mcae_jax.core.config import Section


class DataSettings(Section):
    source: str
    test_source: str | None = None
    array: str | None = None
    test_array: str | None = None
    tfds_dir: str | None = None
    train_rows: PositiveInt | None = None
    validation_rows: NonNegativeInt | None = None
    test_rows: PositiveInt | None = None
    noise: NonNegativeFloat = 0.0
