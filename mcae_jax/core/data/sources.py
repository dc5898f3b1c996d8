"""From the name or path in a config to checked arrays of samples."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

from mcae_jax.core.data.files import read_arrays
from mcae_jax.core.data.folders import read_folder
from mcae_jax.core.data.settings import DataSettings
from mcae_jax.core.data.tfds import read_tfds
from mcae_jax.core.errors import InputError
from mcae_jax.core.rows import check_rows


class Samples(NamedTuple):
    values: np.ndarray
    labels: np.ndarray | None = None

    def pick(self, indices: np.ndarray) -> "Samples":
        return Samples(self.values[indices], None if self.labels is None else self.labels[indices])


def read_source(settings: DataSettings) -> tuple[Samples, Samples | None]:
    """The samples, and the test samples where the source sets some apart."""
    arrays = _read(settings.source, settings.array, "data.array", settings)
    check_rows(arrays["train"], settings.source)
    if settings.action and not any(Path(settings.source).expanduser().glob("*.[sS][kK]*")):
        raise InputError("data.action needs data.source to be a folder of .skeleton files")
    samples, part = _labelled(arrays, "train", settings.labels), "test"
    if settings.test_source or settings.test_array:
        source = settings.test_source or settings.source
        arrays = _read(source, settings.test_array or settings.array, "data.test_array", settings)
        part = "test" if "test" in arrays else "train"
    if part not in arrays:
        return samples, None
    name = settings.test_source or f"the test part of {settings.source}"
    _check_test(arrays[part], samples.values, name)
    return samples, _labelled(arrays, part, settings.test_labels)


def _labelled(arrays: dict[str, np.ndarray], part: str, path: str | None) -> Samples:
    labels = arrays.get(f"{part}_labels")
    if path is not None:
        found = list(read_arrays(Path(path).expanduser()).values())
        if len(found) != 1:
            raise InputError(f"{path} must hold one array of labels, not {len(found)}")
        labels = found[0]
    rows, name = len(arrays[part]), path or f"{part}_labels"
    if labels is not None and labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} has shape {labels.shape}, not one label for each of {rows} rows")
    return Samples(arrays[part], None if labels is None else labels.ravel())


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
        digits = load_digits()
        return {"train": digits.images / 16, "train_labels": digits.target}
    if source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"), settings.tfds_dir, array)
    path = Path(source).expanduser()
    arrays = read_folder(path, settings.action) if path.is_dir() else read_arrays(path)
    if array in arrays:
        return {"train": arrays[array]}
    if array is None and "train" in arrays:
        return arrays
    if array is None and len(arrays) == 1:
        return {"train": arrays.popitem()[1]}
    raise InputError(f"{source} holds the arrays {list(arrays)}; set {key} to one of them")
