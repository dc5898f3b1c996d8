"""From the name or path in a config to checked arrays of samples."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits

from mcae_jax.arrays.rows import Stream, check_layout, check_rows, checked_finite, read_records
from mcae_jax.errors import MOST_VALUES_IN_MEMORY, InputError, check_limit, check_row_size
from mcae_jax.files.formats.folder import IMAGE_SUFFIXES
from mcae_jax.files.formats.skeletons import read_skeletons
from mcae_jax.files.registry import open_arrays
from mcae_jax.settings import DataSettings
from mcae_jax.storage.atomic import user_path

FILE_NAMES = {
    "train": r"train-images.idx3-ubyte(\.gz)?|data_batch_\d\.bin|train_32x32\.mat",
    "test": r"t10k-images.idx3-ubyte(\.gz)?|test_batch\.bin|test_32x32\.mat",
    "train_labels": r"train-labels.idx1-ubyte(\.gz)?",
    "test_labels": r"t10k-labels.idx1-ubyte(\.gz)?",
}
# A larger array is neither checked nor held as a whole.
STREAMED_ABOVE = 50_000_000
ROWS_COMPARED = 100

Arrays = Mapping[str, np.ndarray | Stream]


def read_folder(folder: Path, action: int | None) -> dict[str, np.ndarray]:
    # A file that lies there both packed and unpacked counts once.
    files = {
        path.name.lower().removesuffix(".gz").replace(".idx", "-idx"): path
        for path in sorted(folder.glob("[!.]*"), reverse=True)
        if path.is_file()
    }
    paths = [path for _, path in sorted(files.items())]
    if skeletons := [path for path in paths if path.suffix.lower() == ".skeleton"]:
        return {"train": read_skeletons(skeletons, action)}
    arrays = {}
    for part, pattern in FILE_NAMES.items():
        found = [open_arrays(path) for path in paths if re.fullmatch(pattern, path.name.lower())]
        if len({piece["train"].shape[1:] for piece in found}) > 1:
            raise InputError(f"{folder} holds several data sets; give each its own folder")
        for name in found[0] if found else ():
            arrays[name.replace("train", part)] = np.concatenate([piece[name] for piece in found])
    if "train" not in arrays and any(path.suffix.lower() in IMAGE_SUFFIXES for path in paths):
        return open_arrays(folder)
    if "train" not in arrays:
        raise InputError(
            f"{folder} is a folder without train-images-idx3-ubyte (MNIST and its kin), "
            "data_batch_1.bin (CIFAR-10's binary version), train_32x32.mat (SVHN) "
            "or .skeleton files (NTU RGB+D), and without images"
        )
    return arrays


def read_tfds(name: str, data_dir: str | None, feature: str | None) -> dict[str, Stream]:
    """One feature of the "train" and "test" splits, and their labels. Nothing is downloaded."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise InputError(
            f"tfds:{name} needs tensorflow-datasets; run pip install '.[tfds]' in the checkout, "
            "or set data.source to a file"
        ) from None
    try:
        builder = tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)
        sources = builder.as_data_source()
    except (tfds.core.DatasetNotFoundError, NotImplementedError, ValueError):
        raise InputError(
            f"tfds:{name} is not prepared as ArrayRecord in {data_dir or 'the TFDS folder'}; run "
            f"tfds build {name} --file_format=array_record (it needs TensorFlow and the "
            "internet), or set data.source to a file"
        ) from None
    feature, features = feature or "image", list(builder.info.features.keys())
    if feature not in features:
        raise InputError(
            f"tfds:{name} has no feature {feature!r}; set data.array to one of {features}"
        )
    if "train" not in sources:
        raise InputError(f"tfds:{name} has no train split, only {list(sources)}")
    if None in (builder.info.features[feature].shape or ()):
        raise InputError(f"the {feature!r} samples of tfds:{name} differ in shape")
    arrays = {}
    for split in {"train", "test"} & set(sources):
        arrays[split] = _feature_of(sources[split], feature)
        if "label" in features and None not in (builder.info.features["label"].shape or ()):
            arrays[f"{split}_labels"] = _feature_of(sources[split], "label")
    return arrays


def _feature_of(source: Any, feature: str) -> Stream:
    return Stream(lambda ids: read_records(source, ids, feature), len(source))


class Samples(NamedTuple):
    values: np.ndarray
    labels: np.ndarray | None = None


class Source(NamedTuple):
    """Samples that may still be on disk."""

    values: np.ndarray | Stream
    labels: np.ndarray | Stream | None

    @property
    def row_size(self) -> int:
        return math.prod(self.values.shape[1:])

    def pick(self, ids: np.ndarray) -> Samples:
        check_held(len(ids), self.row_size)
        return Samples(self.values[ids], None if self.labels is None else self.labels[ids].ravel())


def check_held(rows: int, row_size: int) -> None:
    advice = "lower data.train_rows, data.validation_rows or data.test_rows"
    check_limit("{} values would be held in memory", rows * row_size, MOST_VALUES_IN_MEMORY, advice)


def read_source(settings: DataSettings) -> tuple[Source, Source | None]:
    """The samples, and the test samples where the source sets some apart."""
    arrays = _read(settings.source, settings.array, "data.array", settings)
    if settings.action and not any(user_path(settings.source).glob("*.[sS][kK]*")):
        raise InputError("data.action needs data.source to be a folder of .skeleton files")
    samples, part = _labelled(arrays, "train", settings.source, settings.labels), "test"
    if settings.test_source or settings.test_array:
        source = settings.test_source or settings.source
        arrays = _read(source, settings.test_array or settings.array, "data.test_array", settings)
        part = "test" if "test" in arrays else "train"
    if part not in arrays:
        return samples, None
    name = settings.test_source or f"the test part of {settings.source}"
    test = _labelled(arrays, part, name, settings.test_labels)
    _check_test(test.values, samples.values, name)
    return samples, test


def _checked(values: np.ndarray | Stream, name: str) -> np.ndarray | Stream:
    check_layout(values, name)
    check_row_size(values.shape[1:], name)
    if isinstance(values, Stream) or values.size > STREAMED_ABOVE:
        return Stream(lambda ids: checked_finite(values[ids], ids, name), len(values))
    check_rows(values, name)
    return values


def _labelled(arrays: Arrays, part: str, source: str, path: str | None) -> Source:
    values, labels = _checked(arrays[part], source), arrays.get(f"{part}_labels")
    if path is not None:
        found = list(open_arrays(user_path(path)).values())
        if len(found) != 1:
            raise InputError(f"{path} must hold one array of labels, not {len(found)}")
        labels = found[0]
    rows, name = len(arrays[part]), path or f"{part}_labels"
    if labels is not None and labels.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} has shape {labels.shape}, not one label for each of {rows} rows")
    return Source(values, labels)


def _check_test(test: np.ndarray | Stream, samples: np.ndarray | Stream, name: str) -> None:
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
    if len(test) == len(samples) and np.array_equal(test[:ROWS_COMPARED], samples[:ROWS_COMPARED]):
        raise InputError(f"{name} is the training data again; leave it out or set data.test_array")


def _read(source: str, array: str | None, key: str, settings: DataSettings) -> Arrays:
    if source == "digits":
        digits = load_digits()
        return {"train": digits.images / 16, "train_labels": digits.target}
    if source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"), settings.tfds_dir, array)
    path = user_path(source)
    arrays = read_folder(path, settings.action) if path.is_dir() else open_arrays(path, array)
    if array in arrays:
        return {"train": arrays[array]}
    if array is None and "train" in arrays:
        return arrays
    if array is None and len(arrays) == 1:
        return {"train": arrays.popitem()[1]}
    raise InputError(f"{source} holds the arrays {list(arrays)}; set {key} to one of them")
