"""From the name or path in a config to checked arrays of samples."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from mcae_jax.core.data.files import read_arrays
from mcae_jax.core.data.rows import check_rows
from mcae_jax.core.data.settings import DataSettings
from mcae_jax.core.data.tfds import read_tfds
from mcae_jax.core.errors import InputError


def read_source(settings: DataSettings) -> tuple[np.ndarray, np.ndarray | None]:
    """The samples, and the test samples where the source sets some apart."""
    arrays = _read(settings.source, settings.array, "data.array", settings)
    samples, test = arrays["train"], arrays.get("test")
    if settings.test_source or settings.test_array:
        source = settings.test_source or settings.source
        others = _read(source, settings.test_array or settings.array, "data.test_array", settings)
        test = others.get("test", others["train"])
    check_rows(samples, settings.source)
    if test is not None:
        _check_test(test, samples, settings.test_source or f"the test part of {settings.source}")
    return samples, test


def _check_test(test: np.ndarray, samples: np.ndarray, name: str) -> None:
    check_rows(test, name)
    if test.shape[1:] != samples.shape[1:]:
        raise InputError(
            f"{name} has samples of shape {test.shape[1:]}, "
            f"but the training samples have shape {samples.shape[1:]}"
        )
    if (test.dtype == np.uint8) != (samples.dtype == np.uint8):
        raise InputError(
            f"{name} holds {test.dtype} and the training samples {samples.dtype}; only uint8 is "
            "scaled to [0, 1], so save both alike"
        )
    if np.array_equal(test, samples):
        raise InputError(f"{name} is the training data again; leave it out or set data.test_array")


def _read(
    source: str, array: str | None, key: str, settings: DataSettings
) -> dict[str, np.ndarray]:
    if source == "digits":
        return {"train": load_digits().images / 16}
    if source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"), settings.tfds_dir, array)
    arrays = read_arrays(Path(source).expanduser())
    if array in arrays:
        return {"train": arrays[array]}
    if array is None and "train" in arrays:
        return arrays
    if array is None and len(arrays) == 1:
        return {"train": arrays.popitem()[1]}
    raise InputError(f"{source} holds the arrays {list(arrays)}; set {key} to one of them")
