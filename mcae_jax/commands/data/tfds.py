"""Data sets that tensorflow-datasets has prepared on disk."""

from typing import Any

from mcae_jax.arrays.rows import Stream, read_records
from mcae_jax.errors import InputError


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
