"""Reads the file of --repeat, and pairs its rows with the input's."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mcae_jax.core.errors import InputError
from mcae_jax.core.files.document import Document, ReadOptions
from mcae_jax.core.files.views import open_sources

SAME_THINGS = "it must measure the same things in the same order"


def read_repeat(path: Path, options: ReadOptions, document: Document, pictures: bool) -> Document:
    """It is read as the input was, and a table's columns are found by the input's names."""
    names = tuple(document.names or ())
    options = replace(options, columns=(), keep=(), pictures=pictures, model_columns=names)
    try:
        repeat = open_sources([path], options)
    except InputError as error:
        raise InputError(f"--repeat {path}: {error}") from None
    for name, ids in document.kept:
        others = dict(repeat.kept).get(name, ids)
        if ids != others and sorted(set(ids)) == sorted(others):
            raise InputError(f"--repeat has its {name} in another order; {SAME_THINGS}")
    return repeat


def paired(document: Document, repeat: Document) -> np.ndarray:
    """The repeat's values for the input's. An empty row may be a lost measurement or a spacer."""
    own, other = (_places(each) for each in (document, repeat))
    ways = [repeat.values] if repeat.values.shape == document.values.shape else []
    shape, others = ((len(p), *d.values.shape[1:]) for p, d in ((own, document), (other, repeat)))
    if shape == others and min(own.min(), other.min()) < 0:
        ways.append(repeat.values[places := other[own >= 0]].astype(float))
        ways[-1][places < 0] = np.nan
    if not ways:
        raise InputError(
            f"--repeat has values of shape {others}, but the input has {shape}; " + SAME_THINGS
        )
    if not np.array_equal(ways[0], ways[-1], equal_nan=True):
        raise InputError(
            "the input and --repeat have empty rows in different places, so their rows cannot be "
            "paired; delete the same rows from both"
        )
    return ways[0]


def _places(document: Document) -> np.ndarray:
    """For each row of the file, its place among the values, or -1 if it is empty."""
    _, places = document.all_rows(np.arange(len(document.values), dtype=float)[:, None])
    return np.nan_to_num(places[:, 0], nan=-1).astype(int)
