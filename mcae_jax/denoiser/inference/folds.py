"""Cross-validation by contiguous blocks or the user's groups."""

from typing import NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

from mcae_jax.core.errors import InputError

FOLDS = 4
# Several blocks per fold, so that rows sorted by class still leave each class in every fold.
BLOCKS = 20


class Folds(NamedTuple):
    """For each row, its block and the fold that holds it out."""

    block: np.ndarray
    fold: np.ndarray

    def held_out(self) -> list[np.ndarray]:
        return [self.fold == number for number in np.unique(self.fold)]


def make_folds(count: int, groups: np.ndarray | None) -> Folds:
    if groups is None:
        block = np.arange(count) * min(BLOCKS, count) // count
        return Folds(block, block % FOLDS)
    names, block = np.unique(groups, return_inverse=True)
    if count - np.bincount(block).max() < 2:
        raise InputError("groups must leave at least two rows outside the largest group")
    fold = np.zeros(count, int)
    for number, (_, held) in enumerate(
        GroupKFold(min(FOLDS, len(names))).split(fold, groups=block)
    ):
        fold[held] = number
    return Folds(block, fold)
