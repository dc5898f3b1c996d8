"""The `data` section of a config."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from mcae_jax.core.config import Section


class DataSettings(Section):
    source: str
    test_source: str | None = None
    array: str | None = None
    test_array: str | None = None
    labels: str | None = None
    test_labels: str | None = None
    tfds_dir: str | None = None
    train_rows: PositiveInt | None = None
    validation_rows: NonNegativeInt | None = None
    test_rows: PositiveInt | None = None
    dimension: int = Field(default=9, ge=2)
    noise: NonNegativeFloat = 0.0
